"""The four phenomena at the times of the fields, and the events that are defined on them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.times import DAY, HOUR, to_seconds

MILE = 1609.344
PHENOMENA = {
    "precip": ("Precipitation", "mm"),
    "visibility": ("Visibility", "m"),
    "dry_visibility": ("Visibility without precipitation", "m"),
    "freezing_drizzle": ("Freezing drizzle", ""),
}
NEAR_ENOUGH = 20 * 60  # seconds between a report and the time that it stands for


class Event(NamedTuple):
    """A phenomenon reaches a threshold: from below, or for visibility from above."""

    name: str
    phenomenon: str
    threshold: float
    title: str
    flag: str = ""


EVENTS = (
    Event("precip_wet", "precip", 1, "≥ 1 mm"),
    Event("precip_subsevere", "precip", 10, "≥ 10 mm", "yellow"),
    Event("precip_severe", "precip", 20, "≥ 20 mm", "red"),
    Event("visibility_subsevere", "visibility", MILE, "≤ 1 mi", "yellow"),
    Event("visibility_severe", "visibility", MILE / 2, "≤ 0.5 mi", "red"),
    Event("dry_visibility_subsevere", "dry_visibility", MILE, "dry, ≤ 1 mi", "yellow"),
    Event("dry_visibility_severe", "dry_visibility", MILE / 2, "dry, ≤ 0.5 mi", "red"),
    Event("freezing_drizzle", "freezing_drizzle", 1, "freezing drizzle", "yellow"),
)


def phenomenon_of(events: tuple[Event, ...] = EVENTS) -> list[int]:
    return [list(PHENOMENA).index(event.phenomenon) for event in events]


def outcomes(weather: Tensor, events: tuple[Event, ...] = EVENTS) -> Tensor:
    """(..., phenomenon) → (..., event), as 1, 0 or NaN."""
    values = weather[..., phenomenon_of(events)]
    thresholds = weather.new_tensor([event.threshold for event in events])
    signs = weather.new_tensor([-1 if "visibility" in event.phenomenon else 1 for event in events])
    return torch.where(values.isnan(), values, signs * values >= signs * thresholds)


def weather_at(
    reports: pd.DataFrame, stations: list[str], times: np.ndarray, precip_hours: float
) -> Tensor:
    """(time, station, phenomenon), with NaN where it is not known."""
    weather = np.full((len(times), len(stations), len(PHENOMENA)), np.nan)
    rows = reports.groupby("station").indices
    seconds = to_seconds(reports.time.to_numpy())
    names = ("precip_mm", "precip_hours", "visibility_m", "precipitating", "freezing_drizzle")
    columns = np.stack([reports[name].to_numpy(float, na_value=np.nan) for name in names])
    for k, station in enumerate(stations):
        if station in rows:
            own = rows[station][np.argsort(seconds[rows[station]])]
            amounts, hours, visibility, precipitating, drizzle = columns[:, own]
            dry = np.where(precipitating == 0, visibility, np.nan)
            weather[:, k, 0] = _totals(seconds[own], amounts, hours, times, precip_hours)
            nearest = _nearest(seconds[own], times, NEAR_ENOUGH)
            for p, values in enumerate((visibility, dry, drizzle), 1):
                weather[:, k, p] = np.append(values, np.nan)[nearest]
    return torch.from_numpy(weather).float()


def _totals(
    ends: np.ndarray, amounts: np.ndarray, hours: np.ndarray, times: np.ndarray, window: float
) -> np.ndarray:
    """Sum the reports that tile the window centred on each time, walking back from its end."""
    known = ~np.isnan(amounts)
    ends, amounts = ends[known], np.append(amounts[known], np.nan)
    periods = np.append(hours[known] * HOUR, np.nan)
    cursor, left = times + window * HOUR / 2, np.full(len(times), float(window * HOUR))
    if known.any() and (periods[:-1] == DAY).all():
        # Daily totals cannot be centred on any hour; take the day that holds the field's time.
        cursor = np.append(ends, np.nan)[_nearest(ends, cursor + 1, DAY / 2)]
    totals = np.zeros(len(times))
    while (active := left > 0).any():
        found = _nearest(ends, cursor[active], np.nanmin([NEAR_ENOUGH, *np.unique(periods) / 3]))
        totals[active] += amounts[found]
        left[active] -= periods[found].round()
        cursor[active] -= periods[found].round()
    return np.where(left == 0, totals.round(6), np.nan)  # 0.1 mm steps must add up to 10 exactly


def _nearest(ordered: np.ndarray, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """The position of the nearest value, or -1 if none is within `tolerance`."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    index = np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)
    return np.where(abs(ordered[index] - wanted) <= tolerance, index, -1)
