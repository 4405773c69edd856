"""What models with map types add: past cases for each type, and flags."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from isotach.data.stations.datamodule import Cases, StationsDataModule
from isotach.data.stations.events import outcomes
from isotach.data.stations.latest import ages_and_values
from isotach.data.stations.summary import StationSummary
from isotach.errors import InputError, require_between, require_positive
from isotach.maptyping.archive import Archive
from isotach.maptyping.event_model import EventModel, in_parts
from isotach.maptyping.report_network import ReportNetwork
from isotach.maptyping.verification import flag_record, flag_thresholds
from isotach.nn.lattice import Lattice
from isotach.precision import exact_float32

MATCHES = 3
OF_STATIONS = "heads", "encoder.output", "som", "reports.station"  # or of their regions


class TypeMap(NamedTuple):
    """One trained map, for the atlas."""

    title: str
    slot: int
    lattice: Lattice
    prototypes: Tensor  # (neuron, feature)
    types: Tensor  # (neuron,)
    hits: Tensor  # (neuron,)


class TypingModel(EventModel):
    """Its probabilities come from map types, each of which has its own past cases.

    A model that is fitted on the validation period too cannot be validated there. So it carries
    a `trial`, a copy that learns beside it from the training period alone. That copy gives
    `val_loss`, and the probabilities from which the flags' thresholds are chosen.

    With `summary.report_ages`, the types' probability p becomes p + w (r − p), where r is that of
    a `ReportNetwork`, and w = report_weight · exp(−age / report_hours). Both were chosen on the
    French years 2005 to 2007.
    """

    chooses_flags = True
    explanation = ""  # of how the types give a chance, for the site
    season_months: int  # how far from the valid month a past case may lie
    type_count: int  # in each slot
    slot_of: Tensor  # (station, phenomenon): which slot serves it
    thresholds: Tensor  # (event,): the probability from which an event is flagged
    record: Tensor  # (event, 2): in validation, how many flags were raised, and how many right

    def __init__(
        self, summary: StationSummary, *, report_weight: float = 0.9, report_hours: float = 48
    ) -> None:
        super().__init__(summary)
        require_between("model.report_weight", report_weight, 0, 1)
        require_positive("model.report_hours", report_hours)
        self.report_weight, self.report_hours = report_weight, report_hours
        self.reports = ReportNetwork(summary, self.targets) if summary.report_ages else None
        self.archive = Archive()
        self.trial: TypingModel | None = None
        self.register_buffer("thresholds", torch.full((len(self.events),), torch.inf))
        self.register_buffer("record", torch.zeros(len(self.events), 2).long())
        self.register_buffer("slot_of", torch.zeros(self.station_count, len(self.phenomena)).long())

    def distances(self, fields: Tensor, times: Tensor) -> Tensor:
        """From each field to each type, (batch, slot, type); infinite if it is out of season."""
        raise NotImplementedError

    def maps(self) -> Iterator[TypeMap]:
        raise NotImplementedError

    def type_name(self, slot: int, number: int) -> str:
        raise NotImplementedError

    def slot_title(self, slot: int) -> str:
        return "All stations" if self.station_count else "The region"

    @property
    def shown_channels(self) -> list[int]:
        """What a type's weather map shows: a surface field, then a height or the last channel."""
        channels = self.summary.layout.channels
        pressures = [k for k, channel in enumerate(channels) if channel.units in ("Pa", "hPa")]
        first = pressures[0] if pressures else 0
        others = [k for k in range(len(channels)) if k != first]
        heights = [k for k in others if channels[k].label not in self.summary.by_value]
        return [first, *(heights or others)[-1:]]

    def forward(self, fields: Tensor, times: Tensor, latest: Tensor | None = None) -> Tensor:
        """`latest`, (batch, station, …), is what `summary.latest` makes of the reports."""
        alone = super().forward(fields, times)
        if latest is None:
            return alone
        return self.blended(alone, self.from_reports(fields, times, latest), latest)

    @exact_float32()
    def from_reports(self, fields: Tensor, times: Tensor, latest: Tensor) -> Tensor:
        if self.reports is None:
            raise InputError("The model takes no reports. Train it with 'data.report_ages=[6]'.")
        odds = in_parts(self.reports, fields, times, latest)
        return self.ordered(odds[..., : len(self.events)].sigmoid())

    def blended(self, alone: Tensor, from_reports: Tensor, latest: Tensor) -> Tensor:
        weight = self.report_weight * (-ages_and_values(latest)[0] / self.report_hours).exp()
        return alone + weight.nan_to_num()[..., None] * (from_reports - alone)

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        if self.reports is not None:
            self.reports.prepare(cases)

    def begin(self, data: StationsDataModule) -> None:
        self._keep_trial(self.chooses_flags and data.has_stations and data.refit)
        super().begin(data)
        self.trial_ends = int(data.times("train")[-1])
        if self.trial is not None:
            self.trial.prepare(self.placed(data.cases("train")))

    def _keep_trial(self, needed: bool) -> None:
        if not needed:
            self.trial = None
        elif self.trial is None:
            with torch.random.fork_rng([]):
                trial = type(self)(replace(self.summary, report_ages=[]), **self.settings)
            trial.load_state_dict(self.state_dict(), strict=False)
            self.trial = trial.to(self.climatology)

    def weights_for(self, other: Self) -> dict[str, Any]:
        """Only what was learned by gradient, and of that nothing that is of other stations."""
        same = self.summary.stations["station"] == other.summary.stations["station"]
        names = dict(other.named_parameters()).keys() & dict(self.named_parameters()).keys()
        return {
            k: x
            for k, x in self.state_dict().items()
            if k in names and (same or not k.startswith(OF_STATIONS))
        }

    def continued_on(self, summary: StationSummary, **settings: Any) -> Self:
        model = super().continued_on(summary, **settings)
        if self.trial is not None:
            model.trial = self.trial.continued_on(replace(summary, report_ages=[]), **settings)
        return model

    @classmethod
    def from_format_1(cls, content: dict[str, Any]) -> dict[str, Any]:
        """It kept no record of its flags. Its summary lacks only what has a default."""
        state = content["state_dict"]
        return content | {
            "state_dict": state | {"record": torch.zeros(len(state["thresholds"]), 2).long()}
        }

    @torch.no_grad()
    def conclude(self, data: StationsDataModule) -> None:
        self.remember(self.placed(data.cases(*data.fitted_periods)))
        if self.chooses_flags and data.has_stations:
            cases = self.placed(data.cases("val"))
            forecast = (self.trial or self)(cases.fields, cases.times).cpu().numpy()
            observed = outcomes(cases.weather, self.events).cpu().numpy()
            self.thresholds = self.thresholds.new_tensor(flag_thresholds(forecast, observed))
            record = flag_record(forecast, observed, self.thresholds.cpu().numpy())
            self.record = self.record.new_tensor(record)

    def loss(self, batch: Cases) -> Tensor | float:
        return 0.0 if self.reports is None else self.reports.loss(batch)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [] if self.reports is None else [self.reports.parameter_group()]

    def training_step(self, batch: Cases, index: int) -> Tensor | None:
        loss = super().training_step(batch, index)
        if loss is None or self.trial is None or not (own := batch.times <= self.trial_ends).any():
            return loss
        return loss + self.trial.loss(Cases(*(part[own] for part in batch)))

    def validation_step(self, batch: Cases, _: int) -> None:
        self.log_score_of(self.trial or self, batch, "val_loss")

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        state, prefix = arguments[:2]
        self._keep_trial(f"{prefix}trial.months" in state)
        super()._load_from_state_dict(*arguments, **options)

    @torch.no_grad()
    def remember(self, cases: Cases) -> None:
        types = self.types_of(cases.fields, cases.times)
        shown = cases.fields[:, self.shown_channels]
        self.archive.fill(cases.times, types, cases.weather, shown, self.type_count)

    def types_of(self, fields: Tensor, times: Tensor) -> Tensor:
        """(batch, slot)."""
        return in_parts(lambda *part: self.distances(*part).argmin(-1), fields, times)

    def nearest(self, fields: Tensor, times: Tensor) -> Tensor:
        """The nearest types that have past cases, (batch, slot, 3); -1 if there are fewer."""
        empty = self.archive.hits(self.type_count) == 0
        distances = self.distances(fields, times).masked_fill(empty, torch.inf)
        found = distances.topk(min(MATCHES, self.type_count), largest=False)
        return torch.where(found.values.isfinite(), found.indices, -1)

    def past_cases(self, types: Tensor, times: Tensor) -> Tensor:
        """(batch, slot, case): which cases are of `types`, and of the season and hour."""
        matching = (self.archive.types.T[:, None] == types[..., None]).any(2)
        return matching & self.archive.in_season(times, self.season_months)[:, None]
