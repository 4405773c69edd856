"""The weather at the stations, matched to the times of the fields."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.stations.events import PHENOMENA, Phenomenon
from isotach.data.tables.providers import wind_components
from isotach.data.times import DAY, HOUR, to_seconds

NEAR_ENOUGH = 20 * 60  # seconds between a report and the time that it stands for
DERIVED = ("dry_visibility_m", "hourly_precip_mm", "eastward_wind_ms", "northward_wind_ms")


class Series:
    """One station's reports, in time order."""

    def __init__(self, reports: pd.DataFrame) -> None:
        self.reports = reports.sort_values("time", kind="stable")
        self.times = to_seconds(self.reports.time.to_numpy())

    @classmethod
    def of(cls, reports: pd.DataFrame, stations: list[str]) -> Iterator[tuple[int, Series]]:
        """Each station that has reports, with its place in `stations`."""
        rows = reports.groupby("station").indices
        return ((k, cls(reports.iloc[rows[x]])) for k, x in enumerate(stations) if x in rows)

    def column(self, name: str) -> np.ndarray:
        if name in self.reports:
            return self.reports[name].to_numpy(float, na_value=np.nan)
        if name == "dry_visibility_m":
            return np.where(self.column("precipitating") == 0, self.column("visibility_m"), np.nan)
        if name == "hourly_precip_mm":
            return self.column("precip_mm") / self.column("precip_hours")
        if name in ("eastward_wind_ms", "northward_wind_ms"):
            east, north = wind_components(
                self.column("wind_speed_ms"), self.column("wind_direction_deg")
            )
            return east if name == "eastward_wind_ms" else north
        return np.full(len(self.times), np.nan)

    def around(self, phenomenon: Phenomenon, times: np.ndarray) -> np.ndarray:
        """At each time, or over the window that is centred on it."""
        ends = times + phenomenon.hours * HOUR / 2
        if phenomenon.statistic == "total":
            known = ~np.isnan(self.column("precip_mm"))
            if known.any() and (self.column("precip_hours")[known] == 24).all():
                # Daily totals cannot be centred on any hour; take the day that holds the time.
                days = self.times[known]
                ends = np.append(days, np.nan)[_nearest(days, ends + 1, DAY / 2)]
        return self.until(phenomenon, ends)

    def until(self, phenomenon: Phenomenon, ends: np.ndarray) -> np.ndarray:
        """At each of `ends`, or over the window that ends there."""
        values, window = self.column(phenomenon.column), phenomenon.hours * HOUR
        if not window:
            return np.append(values, np.nan)[_nearest(self.times, ends, NEAR_ENOUGH)]
        if not (known := ~np.isnan(values)).any():
            return np.full(len(ends), np.nan)
        if phenomenon.statistic == "total":
            periods = self.column("precip_hours")[known] * HOUR
            return _totals(self.times[known], values[known], periods, ends, window)
        extreme = np.maximum if phenomenon.statistic == "max" else np.minimum
        return _extremes(extreme, self.times[known], values[known], ends, window)


def weather_at(
    reports: pd.DataFrame,
    stations: list[str],
    times: np.ndarray,
    precip_hours: float,
    phenomena: Sequence[Phenomenon] = PHENOMENA,
) -> Tensor:
    """(time, station, phenomenon), with NaN where it is not known."""
    phenomena = [x._replace(hours=precip_hours) if x.name == "precip" else x for x in phenomena]
    weather = np.full((len(times), len(stations), len(phenomena)), np.nan, np.float32)
    for k, series in Series.of(reports, stations):
        weather[:, k] = np.stack([series.around(one, times) for one in phenomena], 1)
    return torch.from_numpy(weather)


def _totals(
    times: np.ndarray, amounts: np.ndarray, periods: np.ndarray, ends: np.ndarray, window: float
) -> np.ndarray:
    """Sum the reports that tile each window, walking back from its end."""
    tolerance = np.nanmin([NEAR_ENOUGH, *np.unique(periods) / 3])
    amounts, periods = np.append(amounts, np.nan), np.append(periods.round(), np.nan)
    cursor, left, totals = (
        ends.astype(float),
        np.full(len(ends), float(window)),
        np.zeros(len(ends)),
    )
    while (active := left > 0).any():
        found = _nearest(times, cursor[active], tolerance)
        totals[active] += amounts[found]
        left[active] -= periods[found]
        cursor[active] -= periods[found]
    return np.where(left == 0, totals.round(6), np.nan)  # 0.1 mm steps must add up to 10 exactly


def _extremes(
    extreme: np.ufunc, times: np.ndarray, values: np.ndarray, ends: np.ndarray, window: float
) -> np.ndarray:
    """Over the reports after each window's start and up to its end, unless one is missing."""
    first, stop = (np.searchsorted(times, edge, "right") for edge in (ends - window, ends))
    found = extreme.reduceat(np.append(values, np.nan), np.stack([first, stop], 1).ravel())[::2]
    # Special reports come between the routine ones, so those have the longer intervals.
    gaps = np.diff(times, prepend=times[0])
    routine = np.quantile(gaps, 0.8, method="lower")
    breaks = np.cumsum(gaps > routine + NEAR_ENOUGH)
    first, last = first.clip(max=len(times) - 1), stop - 1
    whole = (times[first] <= ends) & (first <= last) & (breaks[first] == breaks[last])
    whole &= (times[first] - (ends - window) <= routine) & (ends - times[last] < routine)
    return np.where(whole, found, np.nan)


def _nearest(ordered: np.ndarray, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """The position of the nearest value, or -1 if none is within `tolerance`."""
    index = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)
    return np.where(abs(ordered[index] - wanted) <= tolerance, index, -1)
