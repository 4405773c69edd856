"""The default transition model: a U-Net that predicts the change of all variables together."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn

from isotach.data.summary import DataSummary
from isotach.errors import require_between
from isotach.forecast.format1 import PLAIN_UNET
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.sizing import Size
from isotach.nn.gated_unet import GatedUNet
from isotach.nn.padding import Edges
from isotach.nn.training import require_widths
from isotach.nn.unet import UNet


class UNetForecaster(NetworkForecaster):
    """For the settings that are not listed here, see `NetworkForecaster`.

    Args:
        widths, dropout: The channels at each resolution, and the share that training drops. By
            default they follow the size of the record, and whether there is a GPU.
        rollout_steps, rollout_share: By default they too follow the size of the record.
        gated: Blocks that multiply two convolutions, in place of plain residual ones.
    """

    name = "unet"

    def __init__(
        self,
        summary: DataSummary,
        *,
        widths: Sequence[int] | None = None,
        dropout: float | None = None,
        gated: bool = True,
        history: int = 3,
        noise: int | None = 8,
        spread_reward: float | None = 1.06,
        anomalies: bool = True,
        relaxation_days: float | None = 2,
        rollout_steps: int | None = None,
        rollout_share: float | None = None,
        mirror: bool = True,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = True,
    ) -> None:
        size = Size.of(summary, "cuda" if torch.cuda.is_available() else "cpu")
        widths = size.widths if widths is None else widths
        dropout = size.dropout if dropout is None else dropout
        rollout_steps = size.rollout_steps if rollout_steps is None else rollout_steps
        rollout_share = size.rollout_share if rollout_share is None else rollout_share
        require_widths("model.widths", widths)
        require_between("model.dropout", dropout, 0, 0.9)
        shared = widths, Edges.of(summary.layout.grid), dropout

        def network(inputs: int, outputs: int, _: object) -> nn.Module:
            if gated:
                return GatedUNet(inputs, outputs, *shared, noise or 0)
            return UNet(inputs, outputs, *shared)

        super().__init__(
            summary,
            network=network,
            history=history,
            noise=noise,
            spread_reward=spread_reward,
            anomalies=anomalies,
            relaxation_days=relaxation_days,
            rollout_steps=rollout_steps,
            rollout_share=rollout_share,
            mirror=mirror,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            bfloat16=bfloat16,
        )
        self.save_hyperparameters(ignore="summary", logger=False)
        self.hparams.update(widths=widths, dropout=dropout)
        self.hparams.update(rollout_steps=rollout_steps, rollout_share=rollout_share)

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any], strict: bool = True, **settings: Any) -> Self:
        if "gated" not in (stored := content["settings"]) and "rollout_share" in stored:
            content = content | {"settings": PLAIN_UNET | stored}
        return super().from_checkpoint(content, strict, **settings)
