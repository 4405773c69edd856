"""What every model of station events has in common: its climatology, and its Lightning steps."""

from calendar import month_name
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from isotach.data.stations.checks import require_usable
from isotach.data.stations.datamodule import CASES_AT_ONCE, Cases, StationsDataModule
from isotach.data.stations.events import Event, milder, outcomes
from isotach.data.stations.summary import StationSummary
from isotach.data.times import month_of
from isotach.errors import InputError
from isotach.nn.model import Model
from isotach.precision import exact_float32

# Milder thresholds are common, and teach a network where the rare ones lie.
MILDER_EVENTS = (
    *(Event("", 0, "≥", mm) for mm in (0.2, 3, 6)),
    *(Event("", 1, "≤", metres) for metres in (3000, 6000, 12000)),
)
PRIOR_EVENTS = 2  # shrink a station's base rate towards that of all stations


class EventModel(Model):
    """Fields, (batch, channel, lat, lon), and times → probabilities, (batch, station, event).

    A subclass gives `estimate`. A probability is NaN where the station never reported the
    phenomenon.
    """

    family, summary_type = "maptyping", StationSummary
    summary: StationSummary
    keeps_best_weights, decay_share = False, 1.0
    chooses_flags = False
    climatology: Tensor  # (month, station, event)
    months: Tensor  # which have cases
    milder: Tensor

    def __init__(self, summary: StationSummary) -> None:
        super().__init__(summary)
        self.station_count = len(summary.stations["station"])
        self.phenomena, self.events = summary.definitions
        self.targets = [*self.events, *MILDER_EVENTS]
        self.register_buffer("climatology", torch.zeros(12, self.station_count, len(self.events)))
        self.register_buffer("months", torch.zeros(12, dtype=torch.bool))
        self.register_buffer("milder", milder(self.phenomena, self.events), persistent=False)

    @property
    def learns_by_gradient(self) -> bool:
        return any(True for _ in self.parameters())

    def begin(self, data: StationsDataModule) -> None:
        """All of fitting that comes before the gradient steps."""
        self.prepare(self.placed(data.cases(*data.fitted_periods)))

    def conclude(self, data: StationsDataModule) -> None:
        """All of fitting that comes after them."""

    def prepare(self, cases: Cases) -> None:
        """Learn what needs no gradient."""
        observed, months = outcomes(cases.weather, self.events), month_of(cases.times)
        in_month = nn.functional.one_hot(months, 12).T
        self.climatology = frequencies(in_month, observed, observed.nanmean(0))
        self.months = in_month.any(1)

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        """From the fields alone."""
        raise NotImplementedError

    def climatology_at(self, times: Tensor) -> Tensor:
        return self.climatology[month_of(times)]

    @exact_float32()
    def forward(self, fields: Tensor, times: Tensor) -> Tensor:
        self.require_trained_on(times)
        estimates = in_parts(self.estimate, fields, times)
        return torch.where(self.climatology_at(times).isnan(), torch.nan, estimates)

    def require_trained_on(self, times: Tensor) -> None:
        months = month_of(times)
        if not self.months.any():
            raise InputError("The model has not been fitted.")
        if not self.months[months].all():
            missing = month_name[int(months[~self.months[months]][0]) + 1]
            raise InputError(f"The model was trained on no field of {missing}.")

    def ordered(self, probabilities: Tensor) -> Tensor:
        """An event is never more likely than a milder one."""
        return torch.where(self.milder, probabilities[..., None, :], 1).amin(-1)

    def placed(self, cases: Cases) -> Cases:
        own = self.climatology  # during `setup`, self.device is where the model has yet to go
        return Cases(*(x.to(own if x.is_floating_point() else own.device) for x in cases))

    def loss(self, batch: Cases) -> Tensor | float:
        """Of all that it learns by gradient."""
        return 0.0

    def setup(self, stage: str) -> None:
        if stage == "fit":
            require_usable(self._data())
            self.begin(self._data())
        super().setup(stage)

    def _data(self) -> StationsDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, StationsDataModule):
            raise InputError("Fit map types with datamodule=, which is a StationsDataModule.")
        return data.served

    def training_step(self, batch: Cases, _: int) -> Tensor | None:
        if not self.learns_by_gradient:
            return None
        loss = torch.as_tensor(self.loss(batch))
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.times))
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.learns_by_gradient:  # `setup` has done it all
            self.trainer.should_stop = True

    def validation_step(self, batch: Cases, _: int) -> None:
        self.log_score_of(self, batch, "val_loss")

    def test_step(self, batch: Cases, _: int) -> None:
        self.log_score_of(self, batch, "test_loss")

    def predict_step(self, batch: Cases, _: int) -> Tensor:
        return self(batch.fields, batch.times)

    def log_score_of(self, model: EventModel, batch: Cases, name: str) -> None:
        forecast = model(batch.fields, batch.times)
        observed = torch.where(forecast.isnan(), forecast, outcomes(batch.weather, self.events))
        if known := int(observed.isfinite().sum()):
            self.log(name, log_score(forecast.logit(1e-6), observed), batch_size=known)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return []

    def own_optimizer(self) -> torch.optim.Optimizer:
        models = [model for model in self.modules() if isinstance(model, EventModel)]
        groups = [group for model in models for group in model.parameter_groups()]
        # In mixed precision, Lightning cannot clip the gradients of a fused optimizer.
        return torch.optim.AdamW(
            groups or [{"params": []}], fused=not self.trainer.gradient_clip_val
        )

    def finish_training(self) -> None:
        self.conclude(self._data())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn == "fit" and not self.finished:
            self.conclude(self._data())  # a checkpoint from the middle is a whole model too
        super().on_save_checkpoint(checkpoint)


def in_parts(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """A function of many cases, for so few at a time that they fit in memory."""
    return torch.cat(list(map(function, *(x.split(CASES_AT_ONCE) for x in arguments), strict=True)))


def base_rates(observed: Tensor) -> Tensor:
    """(case, station, event) → each station's log odds."""
    events, known = observed.nansum(0), observed.isfinite().sum(0)
    overall = (events.sum(0) + 0.5) / (known.sum(0) + 1)
    return ((events + PRIOR_EVENTS) / (known + PRIOR_EVENTS / overall)).logit(1e-6)


def log_score(odds: Tensor, observed: Tensor) -> Tensor:
    """The mean negative log-likelihood of the outcomes that are known."""
    known = observed.isfinite()
    scores = functional.binary_cross_entropy_with_logits(
        odds.masked_fill(~known, 0), observed.nan_to_num(), reduction="none"
    )
    return (scores * known).sum() / known.sum().clamp(min=1)


def frequencies(weights: Tensor, observed: Tensor, otherwise: Tensor) -> Tensor:
    """The mean of `observed`, (case, ...), under each row of `weights`, where any is known."""
    weights = weights.to(observed)
    known = torch.tensordot(weights, observed.isfinite().to(observed), 1)
    return torch.where(
        known > 0, torch.tensordot(weights, observed.nan_to_num(), 1) / known, otherwise
    )
