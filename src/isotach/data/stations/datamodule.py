"""Fields through time, with the weather at stations."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.datamodule import FieldsDataModule
from isotach.data.fingerprint import fingerprint
from isotach.data.grids.coordinates import box_edges
from isotach.data.meaning import quantity
from isotach.data.simulated import stations as simulated
from isotach.data.simulated.atmosphere import cached_atmosphere
from isotach.data.stations.events import Event, Phenomenon, define
from isotach.data.stations.latest import FURTHER_COLUMNS, OLDEST_HOURS
from isotach.data.stations.summary import StationSummary, open_reports
from isotach.data.stations.weather import Series, weather_at
from isotach.data.times import DAY, HOUR, span_text, to_datetimes, to_seconds
from isotach.data.windows import Batches
from isotach.errors import InputError, listing, require_between, require_choice, require_positive
from isotach.geo.filling import fill_holes
from isotach.paths import Source

SIMULATED_DAYS = 1461
OLDER_AGES = (12, 24, 48)  # also trained, since a forecast's later leads have only old reports
CASES_AT_ONCE = 512


class Cases(NamedTuple):
    fields: Tensor  # (case, channel, lat, lon)
    times: Tensor  # (case,)
    weather: Tensor  # (case, station, phenomenon)
    latest: Tensor  # (case, age, station, …), as `latest_reports` gives them


class CaseSet(Batches[Cases]):
    def __init__(self, cases: Cases) -> None:
        self.cases = cases

    def __len__(self) -> int:
        return len(self.cases.times)

    def __getitems__(self, chosen: Sequence[int]) -> Cases:
        index = torch.tensor(chosen)
        return Cases(*(part[index] for part in self.cases))


class StationsDataModule(FieldsDataModule):
    """
    Args:
        observations, stations, utc_offset: As for `open_observations`, or a DataFrame of reports.
            With a `path` but no observations, there are no stations.
        precip_hours: The window of precipitation that is centred on each field's time. By
            default 6, or 24 if all the totals are daily.
        events: The user's own, such as {"frost": {"column": "temperature_k", "below": 273.15}}.
        report_ages: Also learn from reports that are so many hours older than the field.
        by_value: The variables that count by their values, and not only by their gradients. By
            default, all but pressure and height.
        refit: Fit on the validation period too.
        domain: A name for the area, for the site.
    """

    def __init__(
        self,
        path: Any = None,
        *,
        observations: Source | pd.DataFrame | None = None,
        stations: Source | None = None,
        utc_offset: float | None = None,
        precip_hours: float | None = None,
        events: Mapping[str, Any] | None = None,
        report_ages: Sequence[float] | None = None,
        by_value: Sequence[str] | None = None,
        refit: bool = True,
        domain: str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(path, **fields)
        self.has_stations = path is None or observations is not None
        if path is None and observations is not None:
            raise InputError("data.observations needs data.path, the fields that go with them.")
        if not self.has_stations and (stations or events or report_ages):
            raise InputError("data.stations, events and report_ages need data.observations.")
        if precip_hours is not None:
            require_positive("data.precip_hours", precip_hours)
        self._ages = [] if report_ages is None else np.ravel(np.array(report_ages, object)).tolist()
        for age in self._ages:
            require_between("Each of data.report_ages", age, 1, OLDEST_HOURS)
        define(events or {}, 6)  # a mistake fails before the long read
        if path is None:
            domain = domain or "Simulated Europe"
            self.box, self.variables = self.box or simulated.BOX, self.variables or ["msl", "gh"]
        self.observations, self.station_list, self.utc_offset = observations, stations, utc_offset
        self._precip_hours, self.domain, self.refit = precip_hours, domain, refit
        self._events = {name: x and dict(x) for name, x in (events or {}).items()}
        self._by_value = by_value

    def default_source(self) -> Path:
        return cached_atmosphere(SIMULATED_DAYS)

    @property
    def sources(self) -> list[Any]:
        return [*super().sources, self.observations, self.station_list]

    def _setting(self, name: str, given: Any) -> Any:
        """A trained model's, which data that is conformed to it may repeat but not change."""
        if self.trained_on is None:
            return given
        own = getattr(self.trained_on, name)
        if given and given != own:
            raise InputError(f"The model has data.{name}={own}; leave that setting out.")
        return own

    @cached_property
    def events(self) -> dict[str, Any]:
        return self._setting("events", self._events)

    @cached_property
    def report_ages(self) -> list[float]:
        """Those that are scored. A trained model takes any from its youngest on."""
        asked = sorted(set(self._ages))
        if not isinstance(self.trained_on, StationSummary):
            return asked
        own = self.trained_on.report_ages
        if asked and not self.fine_tunes and asked[0] < min(own, default=np.inf):
            raise InputError(f"The model was trained with data.report_ages={own}, none so young.")
        return asked or own

    @cached_property
    def ages(self) -> list[float]:
        """Those of `Cases.latest`: the scored ones, and then older ones."""
        scored = self.report_ages
        return scored and scored + [x for x in OLDER_AGES if x > scored[0] and x not in scored]

    @cached_property
    def reports(self) -> pd.DataFrame:
        if self.path is None:
            return simulated.simulate_reports(self.opened)
        if self.observations is None:
            return pd.DataFrame(columns=["station", "time", "lat", "lon", "precip_hours"])
        phenomena, _ = define(self.events, 6)
        return open_reports(self.observations, phenomena, self.station_list, self.utc_offset)

    @cached_property
    def stations(self) -> pd.DataFrame:
        """Those in the domain: station, name, lat and lon."""
        if isinstance(self.trained_on, StationSummary) and not self.fine_tunes:
            return pd.DataFrame(self.trained_on.stations)
        table = self.reports.groupby("station")[["lat", "lon"]].last().reset_index()
        if (unplaced := table.station[table.lat.isna() | table.lon.isna()]).size:
            raise InputError(f"No position for {listing(unplaced, 5)}. List them in data.stations.")
        lat, lon, grid = table.lat.to_numpy(float), table.lon.to_numpy(float), self.grid
        inside = ~np.isnan(sum(grid.widened().locate(lat, lon)))
        if self.box is not None:
            south, north, west, width = box_edges(self.box)
            inside &= (lat >= south) & (lat <= north) & ((lon - west) % 360 <= width)
        if self.has_stations and not inside.any():
            raise InputError(f"None of the {len(table)} stations lies in the domain ({grid}).")
        names = self.reports.attrs.get("names", {})
        table.insert(1, "name", [names.get(station, station) for station in table.station])
        return table[inside].reset_index(drop=True)

    @cached_property
    def _daily(self) -> bool:
        return set(self.reports.precip_hours.dropna().unique()) == {24}

    @cached_property
    def precip_hours(self) -> float:
        return self._setting("precip_hours", self._precip_hours) or (24 if self._daily else 6)

    @cached_property
    def definitions(self) -> tuple[list[Phenomenon], list[Event]]:
        return define(self.events, self.precip_hours)

    @cached_property
    def weather(self) -> Tensor:
        """(time, station, phenomenon) for the whole record."""
        stations, phenomena = self.stations.station.tolist(), self.definitions[0]
        return weather_at(self.reports, stations, self.record.times, self.precip_hours, phenomena)

    @cached_property
    def latest(self) -> Tensor:
        times = self.record.times[:, None]
        if not self.ages:
            return torch.empty(len(times), 0, len(self.stations), 0)
        return self.summary.latest(self.reports, times, times - HOUR * np.array(self.ages))

    @property
    def fitted_periods(self) -> tuple[str, ...]:
        """With no stations nothing is forecast, and so nothing is held back."""
        return ("train", "val", "test")[: 1 + self.refit if self.has_stations else 3]

    def cases(self, *periods: str) -> Cases:
        index = np.concatenate([self.periods[name] for name in periods])
        times = torch.from_numpy(self.record.times[index])
        return Cases(fill_holes(self.record[index]), times, self.weather[index], self.latest[index])

    def train_dataloader(self) -> DataLoader[Any]:
        cases = CaseSet(self.served.cases(*self.fitted_periods))
        return cases.shuffled(self.batch_size, self.epoch_batches, **self.loader_options(True))

    def val_dataloader(self) -> DataLoader[Any]:
        return CaseSet(self.served.cases("val")).loader(batch_size=CASES_AT_ONCE)

    def test_dataloader(self) -> DataLoader[Any]:
        return CaseSet(self.served.cases("test")).loader(batch_size=CASES_AT_ONCE)

    predict_dataloader = test_dataloader

    def fingerprints(self, period: str, task: object) -> dict[str, str]:
        """What is scored is the weather, so models of other fields are ranked together."""
        scored, fields = self.periods[period], super().fingerprints(period, task)["data"]
        observed = self.record.times[scored], self.weather[scored].numpy()
        task = (task, self.definitions[1]) if self.events else task
        return {
            "data": fingerprint(fields, self.weather.numpy(), *self.latest.numpy().swapaxes(0, 1)),
            "scored": fingerprint(
                task, self.stations.station.tolist(), *observed, simulated=self.simulated
            ),
        }

    @cached_property
    def summary(self) -> StationSummary:
        reported = self.weather[: self.periods["test"][0]].isfinite().flatten(0, 1).any(0)
        names = [
            one.name for one, known in zip(self.definitions[0], reported, strict=True) if known
        ]
        ends = self.reports.time[self.reports.precip_hours.notna()].to_numpy()
        return StationSummary(
            **vars(self.summarize()),
            domain=str(self.domain or self.grid.area_text),
            stations=self.stations.to_dict("list"),
            precip_hours=self.precip_hours,
            phenomena=names,
            events=self.events,
            by_value=self._setting("by_value", self._labels_by_value()),
            report_ages=self.report_ages,
            report_columns=self._report_columns(),
            day_ends=int(pd.Series(to_seconds(ends) % DAY).mode()[0]) if self._daily else None,
        )

    def _labels_by_value(self) -> list[str]:
        channels = self.layout.channels
        if self._by_value is None and self.trained_on is None:
            heights = [x for x in channels if quantity(x.variable, x.attrs, True) == "height"]
            return [x.label for x in channels if x.units not in ("Pa", "hPa") and x not in heights]
        names = np.ravel(self._by_value or []).tolist()
        for name in names:
            require_choice("variable for data.by_value", name, self.layout.variables)
        return [channel.label for channel in channels if channel.variable in names]

    def _report_columns(self) -> list[str]:
        if getattr(self.trained_on, "report_ages", None) or not self.report_ages:
            return getattr(self.trained_on, "report_columns", [])
        own = Series(self.reports_in(self.times("train")))
        return [name for name in FURTHER_COLUMNS if np.isfinite(own.column(name)).any()]

    def reports_in(self, times: np.ndarray) -> pd.DataFrame:
        """Those of the domain's stations, from the first of `times` to the last."""
        first, last = to_datetimes(times[[0, -1]])
        own = self.reports.station.isin(self.stations.station)
        return self.reports[own & self.reports.time.between(first, last)]

    def describe(self) -> dict[str, str]:
        if not self.has_stations:
            facts = {k: v for k, v in super().describe().items() if k in ("Variables", "Grid")}
            return facts | {"Period": span_text(self.record.times), "Stations": "none"}
        set_aside = self.reports.attrs.get("set_aside", {})
        return super().describe() | {
            "Stations": f"{len(self.stations)} in the domain, of {self.reports.station.nunique()}",
            "Precipitation window": f"{self.precip_hours:g} h",
            "Values set aside": listing(f"{n} of {k}" for k, n in set_aside.items()),
        }
