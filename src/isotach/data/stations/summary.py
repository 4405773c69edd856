"""What a map-typing model remembers of its stations and events."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from isotach.data.stations.events import Event, Phenomenon, define
from isotach.data.stations.latest import latest_reports
from isotach.data.stations.weather import DERIVED, weather_at
from isotach.data.summary import DataSummary
from isotach.data.tables.reports import open_observations
from isotach.paths import Source


@dataclass(frozen=True, kw_only=True)
class StationSummary(DataSummary):
    domain: str
    stations: dict[str, list[Any]]  # the columns station, name, lat and lon
    precip_hours: float
    phenomena: list[str]  # those that were reported
    events: dict[str, Any] = field(default_factory=dict)  # the user's own, as they were given
    by_value: list[str] = field(default_factory=list)  # labels of channels
    report_ages: list[float] = field(default_factory=list)
    report_columns: list[str] = field(default_factory=list)  # predictors beside the phenomena
    day_ends: int | None = None  # the time of day at which daily totals end, in seconds

    @property
    def definitions(self) -> tuple[list[Phenomenon], list[Event]]:
        return define(self.events, self.precip_hours)

    @property
    def predictors(self) -> list[Phenomenon]:
        return [*self.definitions[0], *(Phenomenon(x, x, x) for x in self.report_columns)]

    def continued_on(self, other: DataSummary) -> Self:
        own = vars(other).keys() - DataSummary.__annotations__.keys()
        return replace(super().continued_on(other), **{name: getattr(other, name) for name in own})

    def fits(self, other: DataSummary) -> bool:
        assert isinstance(other, StationSummary)
        own, theirs = ((x.stations, x.report_columns, not x.report_ages) for x in (self, other))
        return super().fits(other) and own == theirs

    def require_unseen(self, times: np.ndarray, simulated: bool, period: str = "test") -> None:
        """Map types are fitted on their validation period too."""
        for used in [*self.earlier, vars(self)]:
            train, val = used["periods"]["train"], used["periods"]["val"]
            periods = {"train": [train[0], val[1]], "val": val}
            fitted = replace(self, periods=periods, simulated=used["simulated"], earlier=[])
            DataSummary.require_unseen(fitted, times, simulated, period)

    def weather(self, reports: pd.DataFrame, times: np.ndarray) -> Tensor:
        """What was observed, (*times.shape, station, phenomenon)."""
        stations, phenomena = self.stations["station"], self.definitions[0]
        weather = weather_at(reports, stations, times.ravel(), self.precip_hours, phenomena)
        return weather.unflatten(0, times.shape)

    def latest(self, reports: pd.DataFrame, times: np.ndarray, known_until: np.ndarray) -> Tensor:
        stations = self.stations["station"]
        return latest_reports(reports, stations, self.predictors, times, known_until)


def open_reports(
    source: Source | pd.DataFrame,
    phenomena: Iterable[Phenomenon],
    stations: Source | None = None,
    utc_offset: float | None = None,
) -> pd.DataFrame:
    """Station reports, with every column that `phenomena` need."""
    columns = [one.column for one in phenomena if one.column not in DERIVED]
    if not isinstance(source, pd.DataFrame):
        return open_observations(source, stations, utc_offset, columns=columns)
    with TemporaryDirectory() as folder:  # so that a table gets every check that a file does
        table = source.reset_index(drop=not any(source.index.names))
        table.attrs = {}
        table.to_parquet(file := Path(folder, "observations.parquet"))
        reports = open_observations(file, stations, utc_offset, columns=columns)
    reports.attrs = {k: source.attrs.get(k, {}) | own for k, own in reports.attrs.items()}
    return reports
