"""The default transition model: a U-Net that predicts the change of all variables together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from isotach.data.summary import DataSummary
from isotach.data.windows import Batch
from isotach.errors import require_between, require_count, require_positive
from isotach.forecast.forcing import Forcing
from isotach.forecast.transition import TransitionModel
from isotach.nn.muon import Muon
from isotach.nn.padding import Edges
from isotach.nn.training import Scheduled, in_bfloat16, require_widths, share_done
from isotach.nn.unet import UNet

SHORT_HISTORY_SHARE = 0.05  # samples shown without their past, so that one field can start a run
PLACE_CHANNELS = 4


class UNetForecaster(TransitionModel, Scheduled):
    """
    Args:
        widths: Channels at each resolution.
        history: Times in the state.
        rollout_steps, rollout_share: The last share of training scores this many steps ahead.
        mirror: On a grid that spans the equator, also train on its north-south mirror image.
        bfloat16: Run the network in bfloat16 where the hardware has it. States stay in float32.
    """

    name = "unet"
    area_weights: Tensor

    def __init__(
        self,
        summary: DataSummary,
        *,
        widths: Sequence[int] = (32, 48, 64, 96),
        history: int = 2,
        dropout: float = 0.1,
        rollout_steps: int = 2,
        rollout_share: float = 0.3,
        mirror: bool = True,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        require_widths("model.widths", widths)
        require_count("model.history", history)
        require_count("model.rollout_steps", rollout_steps)
        require_between("model.rollout_share", rollout_share, 0, 1)
        require_between("model.dropout", dropout, 0, 0.9)
        require_between("model.weight_decay", weight_decay, 0, 10)
        require_positive("model.learning_rate", learning_rate)
        grid = summary.layout.grid
        self.history, self.window = history, history + rollout_steps
        self.mirrors = mirror and abs(grid.lat[0] + grid.lat[-1]) < 1
        self.forcing = Forcing(summary)
        # Learned maps stand in for terrain and coasts, which the user's file need not have.
        self.place = nn.Parameter(torch.zeros(1, PLACE_CHANNELS, *grid.shape))
        inputs = history * self.channels + self.forcing.channels + PLACE_CHANNELS
        self.network = UNet(inputs, self.channels, widths, Edges.of(grid), dropout)
        self.register_buffer("area_weights", grid.area_weights(), persistent=False)

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        levels = state.unflatten(1, (self.history, self.channels))
        inputs = [
            (levels[:, 0] - self.mean) / self.std,
            (-levels.diff(dim=1) / self.change).flatten(1, 2),
            self.forcing(time),
            3 * self.place.expand(len(state), -1, -1, -1),  # the factor speeds their learning
        ]
        mirrored = self.training and self.mirrors and self.global_step % 2
        flip = [-2] if mirrored else []
        with in_bfloat16(state.device, self.hparams["bfloat16"]):
            tendency = self.network(torch.cat(inputs, 1).flip(flip)).flip(flip)
        return levels[:, 0] + tendency * self.change

    def loss(self, state: Tensor, batch: Batch, steps: int) -> Tensor:
        """Area-weighted RMSE in units of the typical change, averaged over the variables."""
        forecasts = self.rollout(state, batch.times[:, self.history - 1], steps)
        truth = batch.fields[:, self.history : self.history + steps]
        errors = (torch.stack(list(forecasts), 1) - truth) / self.change
        squares = (errors.square() * self.area_weights).mean((0, 3, 4))  # (lead, channel)
        leads = torch.arange(1, steps + 1, device=state.device)[:, None]
        return ((squares / leads**1.5).mean(0) + 1e-8).sqrt().mean()  # errors grow with lead

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Muon(self, self.hparams["learning_rate"], self.hparams["weight_decay"])

    def training_step(self, batch: Batch, _: int) -> Tensor:
        past = batch.fields[:, : self.history].flip(1)
        forgets = torch.rand(len(past), 1, 1, 1, 1, device=past.device) < SHORT_HISTORY_SHARE
        state = torch.where(forgets, past[:, :1], past).flatten(1, 2)
        late = share_done(self.trainer) >= 1 - self.hparams["rollout_share"]
        loss = self.loss(state, batch, self.hparams["rollout_steps"] if late else 1)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(state))
        return loss

    def validation_step(self, batch: Batch, _: int) -> None:
        state = batch.fields[:, : self.history].flip(1).flatten(1, 2)
        loss = self.loss(state, batch, self.hparams["rollout_steps"])
        self.log("val_loss", loss, batch_size=len(state), sync_dist=True)
