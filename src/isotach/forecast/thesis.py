"""The thesis's transition model: one autoencoder for each variable and start hour."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from isotach.data.state import PROGNOSTIC
from isotach.data.summary import DataSummary
from isotach.data.times import HOUR, time_of_day
from isotach.data.windows import Batch
from isotach.errors import InputError, listing, require_between, require_count, require_positive
from isotach.forecast.transition import TransitionModel
from isotach.geo.filling import fill_holes
from isotach.nn.autoencoder import Autoencoder
from isotach.nn.training import BestWeights
from isotach.precision import without_tf32


class ThesisForecaster(TransitionModel):
    """The networks share a training loop and nothing else: each stops early by its own loss."""

    name = "thesis"
    keeps_best_weights, decay_share = False, None  # each network keeps its own

    def __init__(
        self,
        summary: DataSummary,
        *,
        kernel_height: int = 4,
        kernel_width: int = 4,
        slope: float = 0.1,
        learning_rate: float = 2e-4,
        patience: int = 5,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        for name in ("kernel_height", "kernel_width", "patience"):
            require_count(f"model.{name}", self.hparams[name])
        require_between("model.slope", slope, 0, 1)
        require_positive("model.learning_rate", learning_rate)
        if set(summary.state.roles) != {PROGNOSTIC}:
            raise InputError("Each of the thesis's networks sees one variable, so none has a role.")
        self.networks = nn.ModuleList(  # hour by hour, then channel by channel
            Autoencoder((kernel_height, kernel_width), slope)
            for _ in range(len(summary.times_of_day) * self.channels)
        ).to(memory_format=torch.channels_last)

    def assignments(self, time: Tensor) -> Iterator[tuple[int, Tensor, slice]]:
        """Each network that the batch needs, with its samples and its channel."""
        hours: Sequence[int] = self.summary.times_of_day
        for hour in time_of_day(time).unique().tolist():
            if hour not in hours:
                raise InputError(
                    f"No network starts at {hour / HOUR:g} UTC. "
                    f"Available: {listing(f'{known / HOUR:g}' for known in hours)}."
                )
            for channel in range(self.channels):
                number = hours.index(hour) * self.channels + channel
                yield number, time_of_day(time) == hour, slice(channel, channel + 1)

    @without_tf32()
    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        scaled = (state - self.mean) / self.std
        result = torch.empty_like(scaled)
        for number, samples, channel in self.assignments(time):
            result[samples, channel] = self.networks[number](scaled[samples, channel]).float()
        return result * self.std + self.mean

    def is_learning(self, number: int) -> bool:
        return self.bests[number].checks_since < self.hparams["patience"]

    def errors(self, batch: Batch) -> Iterator[tuple[int, Tensor]]:
        """The mean squared error of each sample, for each network that is still learning."""
        now, then = ((batch.fields[:, :2] - self.mean) / self.std).unbind(1)
        now, scored = fill_holes(now), (self.constraints.loss_weights > 0) & then.isfinite()
        for number, samples, channel in self.assignments(batch.times[:, 0]):
            if self.is_learning(number):
                with without_tf32():
                    error = self.networks[number](now[samples, channel]) - then[samples, channel]
                own = scored[samples, channel]
                yield number, error.where(own, 0).square().sum((1, 2, 3)) / own.sum((1, 2, 3))

    def training_step(self, batch: Batch, _: int) -> Tensor | None:
        losses = [errors.mean() for _, errors in self.errors(batch)]
        if not losses:
            return None
        total = torch.stack(losses).sum()
        size = len(batch.fields) * len(losses)
        self.log("train_loss", total / len(losses), on_step=False, on_epoch=True, batch_size=size)
        return total

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.bests = [BestWeights() for _ in self.networks]
        self.val_losses: dict[int, float] = {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "best" in checkpoint:
            checkpoint["best"] = [vars(best) for best in self.bests], self.val_losses

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "best" in checkpoint and self.trainer.state.fn == "fit":
            states, self.val_losses = checkpoint.pop("best")
            self.bests = [BestWeights(**state) for state in states]
        super().on_load_checkpoint(checkpoint)

    def on_validation_epoch_start(self) -> None:
        self.validation_errors: dict[int, list[Tensor]] = {}

    def validation_step(self, batch: Batch, _: int) -> None:
        for number, errors in self.errors(batch):
            self.validation_errors.setdefault(number, []).append(errors)

    def on_validation_epoch_end(self) -> None:
        is_training = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        for number, errors in self.validation_errors.items():
            self.val_losses[number] = float(torch.cat(errors).mean())
            if is_training:
                self.bests[number].check(self.networks[number], self.val_losses[number])
        self.log("val_loss", sum(self.val_losses.values()) / len(self.val_losses))
        if is_training and not any(map(self.is_learning, self.val_losses)):
            self.trainer.should_stop = True

    def finish_training(self) -> None:
        for best, network in zip(self.bests, self.networks, strict=True):
            best.restore(network)

    def own_optimizer(self) -> torch.optim.Optimizer:
        # Adam passes over parameters with no gradient, so this is one optimizer per network.
        return torch.optim.Adam(self.parameters(), self.hparams["learning_rate"])
