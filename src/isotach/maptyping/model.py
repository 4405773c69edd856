"""What every model of station events has in common, and what those with map types add."""

from calendar import month_name
from collections.abc import Iterator
from typing import NamedTuple

import torch
from lightning import LightningModule
from torch import Tensor, nn

from isotach.data.stations.datamodule import Cases, StationSummary
from isotach.data.stations.weather import EVENTS, PHENOMENA, outcomes
from isotach.data.times import month_of
from isotach.errors import InputError
from isotach.maptyping.archive import Archive
from isotach.nn.lattice import Lattice

MATCHES = 3
CASES_AT_ONCE = 512


class EventModel(LightningModule):
    """Fields, (batch, channel, lat, lon), and times → probabilities, (batch, station, event).

    As it stands, it gives each station's monthly climatology. A probability is NaN where the
    station never reported the phenomenon.
    """

    name = "climatology"
    learns_by_gradient = False
    summary_type = StationSummary
    climatology: Tensor  # (month, station, event)
    months: Tensor  # which have cases

    def __init__(self, summary: StationSummary) -> None:
        super().__init__()
        self.summary, self.station_count = summary, len(summary.stations["station"])
        self.register_buffer("climatology", torch.zeros(12, self.station_count, len(EVENTS)))
        self.register_buffer("months", torch.zeros(12, dtype=torch.bool))

    def prepare(self, cases: Cases) -> None:
        """Learn all that needs no gradient."""
        happened, months = outcomes(cases.weather), nn.functional.one_hot(month_of(cases.times), 12)
        self.climatology = frequencies(months.T, happened, happened.nanmean(0))
        self.months = months.any(0)

    def remember(self, cases: Cases) -> None:
        """Keep what operations need of the cases, once training is over."""

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        return self.climatology[month_of(times)]

    def forward(self, fields: Tensor, times: Tensor) -> Tensor:
        months = month_of(times)
        if not self.months[months].all():
            missing = month_name[int(months[~self.months[months]][0]) + 1]
            raise InputError(f"The model was trained on no field of {missing}.")
        parts = zip(fields.split(CASES_AT_ONCE), times.split(CASES_AT_ONCE), strict=True)
        estimates = torch.cat([self.estimate(*part) for part in parts])
        return torch.where(self.climatology[months].isnan(), torch.nan, estimates)


def frequencies(weights: Tensor, happened: Tensor, otherwise: Tensor) -> Tensor:
    """The mean of `happened`, (case, ...), under each row of `weights`, where any is known."""
    weights = weights.to(happened)
    known = torch.tensordot(weights, happened.isfinite().to(happened), 1)
    return torch.where(
        known > 0, torch.tensordot(weights, happened.nan_to_num(), 1) / known, otherwise
    )


class TypeMap(NamedTuple):
    """One trained map, for the atlas."""

    title: str
    slot: int
    lattice: Lattice
    prototypes: Tensor  # (neuron, feature)
    types: Tensor  # (neuron,)
    hits: Tensor  # (neuron,)


class TypingModel(EventModel):
    """Its probabilities come from map types, each of which has its own past cases."""

    season_months: int  # how far from the valid month a past case may lie
    type_count: int  # in each slot
    slot_of: Tensor  # (station, phenomenon): which slot serves it
    thresholds: Tensor  # (event,): the probability from which an event is flagged

    def __init__(self, summary: StationSummary) -> None:
        super().__init__(summary)
        self.archive = Archive()
        self.register_buffer("thresholds", torch.full((len(EVENTS),), torch.inf))
        self.register_buffer("slot_of", torch.zeros(self.station_count, len(PHENOMENA)).long())

    def distances(self, fields: Tensor, times: Tensor) -> Tensor:
        """From each field to each type, (batch, slot, type); infinite if it is out of season."""
        raise NotImplementedError

    def maps(self) -> Iterator[TypeMap]:
        raise NotImplementedError

    def type_name(self, slot: int, number: int) -> str:
        raise NotImplementedError

    def slot_title(self, slot: int) -> str:
        return "All stations"

    @property
    def shown_channels(self) -> list[int]:
        """What a type's weather map shows: a surface field, then the last other channel."""
        channels = self.summary.layout.channels
        pressures = [k for k, channel in enumerate(channels) if channel.units in ("Pa", "hPa")]
        first = pressures[0] if pressures else 0
        return [first, *[k for k in range(len(channels)) if k != first][-1:]]

    @torch.no_grad()
    def remember(self, cases: Cases) -> None:
        parts = zip(
            cases.fields.split(CASES_AT_ONCE), cases.times.split(CASES_AT_ONCE), strict=True
        )
        types = torch.cat([self.distances(*part).argmin(-1) for part in parts])
        shown = cases.fields[:, self.shown_channels]
        self.archive.fill(cases.times, types, cases.weather, shown, self.type_count)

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
