"""Fields through time, with the weather at stations."""

from calendar import month_name
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.fingerprint import fingerprint
from isotach.data.simulated import stations as simulated
from isotach.data.simulated.atmosphere import cached_atmosphere
from isotach.data.stations.weather import PHENOMENA, weather_at
from isotach.data.summary import DataSummary
from isotach.data.tables.reports import open_observations
from isotach.data.times import month_of, span_text, to_datetimes, to_seconds
from isotach.data.windows import Batches
from isotach.errors import InputError, listing, require_positive
from isotach.files import Source
from isotach.memory import require_memory

SIMULATED_DAYS = 1461


class Cases(NamedTuple):
    fields: Tensor  # (case, channel, lat, lon)
    times: Tensor  # (case,)
    weather: Tensor  # (case, station, phenomenon)


class CaseSet(Batches[Cases]):
    def __init__(self, cases: Cases) -> None:
        self.cases = cases

    def __len__(self) -> int:
        return len(self.cases.times)

    def __getitems__(self, chosen: Sequence[int]) -> Cases:
        index = torch.tensor(chosen)
        return Cases(*(part[index] for part in self.cases))


@dataclass(frozen=True)
class StationSummary(DataSummary):
    domain: str
    stations: dict[str, list[Any]]  # the columns station, name, lat and lon
    precip_hours: float
    phenomena: list[str]  # those that were reported


class StationsDataModule(FieldsDataModule):
    """
    Args:
        observations, stations, utc_offset: As for `open_observations`; or a table that it gave.
        precip_hours: The window of precipitation that is centred on each field's time. By
            default 6, or 24 if all the totals are daily.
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
        domain: str | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(path, **fields)
        if (path is None) != (observations is None):
            raise InputError("Map typing needs both data.path and data.observations, or neither.")
        if precip_hours is not None:
            require_positive("data.precip_hours", precip_hours)
        if path is None:
            domain = domain or "Simulated Europe"
            self.box, self.variables = self.box or simulated.BOX, self.variables or ["msl", "gh"]
        self.observations, self.station_list, self.utc_offset = observations, stations, utc_offset
        self._precip_hours, self.domain = precip_hours, domain

    def default_source(self) -> Path:
        return cached_atmosphere(SIMULATED_DAYS)

    @cached_property
    def reports(self) -> pd.DataFrame:
        if self.observations is None:
            return simulated.simulate_reports(self.open())
        if isinstance(self.observations, pd.DataFrame):
            return self.observations
        return open_observations(self.observations, self.station_list, self.utc_offset)

    @cached_property
    def stations(self) -> pd.DataFrame:
        """Those in the domain: station, name, lat and lon."""
        if isinstance(self.trained_on, StationSummary):
            return pd.DataFrame(self.trained_on.stations)
        table = self.reports.groupby("station")[["lat", "lon"]].last().reset_index()
        if (unplaced := table.station[table.lat.isna() | table.lon.isna()]).size:
            raise InputError(f"No position for {listing(unplaced, 5)}. List them in data.stations.")
        lat, lon, grid = table.lat.to_numpy(), table.lon.to_numpy(), self.grid
        inside = ~np.isnan(sum(grid.widened().locate(lat, lon)))
        if self.box is not None:
            south, north, west, east = self.box
            width = 360 if east - west >= 360 else (east - west) % 360
            inside &= (lat >= south) & (lat <= north) & ((lon - west) % 360 <= width)
        if not inside.any():
            raise InputError(f"None of the {len(table)} stations lies in the domain ({grid}).")
        names = self.reports.attrs.get("names", {})
        table.insert(1, "name", [names.get(station, station) for station in table.station])
        return table[inside].reset_index(drop=True)

    @cached_property
    def precip_hours(self) -> float:
        if isinstance(self.trained_on, StationSummary):
            return self.trained_on.precip_hours
        periods = set(self.reports.precip_hours.dropna().unique())
        return self._precip_hours or (24 if periods == {24} else 6)

    @cached_property
    def weather(self) -> Tensor:
        """(time, station, phenomenon) for the whole record."""
        stations = self.stations.station.tolist()
        return weather_at(self.reports, stations, self.record.times, self.precip_hours)

    def cases(self, *periods: str) -> Cases:
        index = np.concatenate([self.periods[name] for name in periods])
        times = torch.from_numpy(self.record.times[index])
        return Cases(self.record[index], times, self.weather[index])

    def case_loader(self, cases: Cases) -> DataLoader[Cases]:
        return CaseSet(cases).shuffled(self.batch_size, self.epoch_batches)

    def fingerprints(self, period: str, task: object) -> dict[str, str]:
        """What is scored is the weather, so models of other fields are ranked together."""
        scored, fields = self.periods[period], super().fingerprints(period, task)["data"]
        seen = (
            self.stations.station.tolist(),
            self.record.times[scored],
            self.weather[scored].numpy(),
        )
        return {
            "data": fingerprint(fields, self.weather.numpy()),
            "scored": fingerprint(task, *seen, simulated=self.simulated),
        }

    def require_usable(self) -> None:
        """Each period needs reports, and no later one may have a month that training lacks."""
        needed = 6 * len(self.record.times) * self.record.bytes_per_time  # with their gradients
        require_memory("Map typing", needed, "Cut the domain with data.box.")
        weather = self.weather
        if weather[..., 0].isnan().all() and self._reports_precip():
            periods = listing(f"{hours:g}" for hours in self.reports.precip_hours.dropna().unique())
            raise InputError(
                f"Totals of {periods} h do not add up to the {self.precip_hours:g} h centred on "
                "any field. Set data.precip_hours."
            )
        for name, period in self.periods.items():
            if weather[period].isnan().all():
                reported = np.sort(to_seconds(self.reports.time.to_numpy()))
                raise InputError(
                    f"No report of the domain's stations matches a field of the "
                    f"{PERIOD_NAMES[name]} period, {span_text(self.times(name))}. "
                    f"The reports run from {span_text(reported)}."
                )
        months = month_of(torch.from_numpy(self.record.times)).numpy()
        if missing := set(months) - set(months[self.periods["train"]]):
            names = listing(month_name[month + 1] for month in sorted(missing))
            raise InputError(
                f"Map types are learned by month, and the training period, "
                f"{span_text(self.times('train'))}, has no {names}."
            )

    def _reports_precip(self) -> bool:
        own = self.reports[self.reports.station.isin(self.stations.station)]
        first, last = to_datetimes(self.record.times[[0, -1]])
        return bool(own.precip_mm[own.time.between(first, last)].notna().any())

    @cached_property
    def summary(self) -> StationSummary:
        reported = self.weather[: self.periods["test"][0]].isfinite().flatten(0, 1).any(0)
        return StationSummary(
            **vars(self.summarize()),
            domain=str(self.domain or self.grid.area_text),
            stations=self.stations.to_dict("list"),
            precip_hours=self.precip_hours,
            phenomena=[name for name, seen in zip(PHENOMENA, reported, strict=True) if seen],
        )

    def describe(self) -> dict[str, str]:
        set_aside = self.reports.attrs.get("set_aside", {})
        return super().describe() | {
            "Stations": f"{len(self.stations)} in the domain, of {self.reports.station.nunique()}",
            "Precipitation window": f"{self.precip_hours:g} h",
            "Impossible values set aside": listing(f"{n} of {k}" for k, n in set_aside.items()),
        }
