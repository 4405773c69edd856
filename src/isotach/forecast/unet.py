"""The default transition model: a U-Net that predicts the change of all variables together."""

from collections.abc import Sequence

from isotach.data.summary import DataSummary
from isotach.errors import require_between
from isotach.forecast.network import NetworkForecaster
from isotach.nn.padding import Edges
from isotach.nn.training import require_widths
from isotach.nn.unet import UNet


class UNetForecaster(NetworkForecaster):
    """`widths` are the channels at each resolution. For the rest, see `NetworkForecaster`."""

    name = "unet"

    def __init__(
        self,
        summary: DataSummary,
        *,
        widths: Sequence[int] = (32, 48, 64, 96),
        history: int = 2,
        noise: int | None = None,
        dropout: float = 0.1,
        rollout_steps: int = 2,
        rollout_share: float = 0.3,
        mirror: bool = True,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = True,
    ) -> None:
        require_widths("model.widths", widths)
        require_between("model.dropout", dropout, 0, 0.9)
        edges = Edges.of(summary.layout.grid)
        super().__init__(
            summary,
            network=lambda inputs, outputs, _: UNet(
                inputs, outputs, widths, edges, dropout, noise or 0
            ),
            history=history,
            noise=noise,
            rollout_steps=rollout_steps,
            rollout_share=rollout_share,
            mirror=mirror,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            bfloat16=bfloat16,
        )
        self.save_hyperparameters(ignore="summary", logger=False)
