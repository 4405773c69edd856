"""Inside Isotach a time is whole seconds since 1970, UTC."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.errors import InputError

HOUR = 3600
DAY = 24 * HOUR
YEAR = round(365.2425 * DAY)
MONTH = YEAR // 12


def to_seconds(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[s]").astype(np.int64)


def to_datetimes(seconds: np.ndarray) -> np.ndarray:
    """A month, as `month_seconds` counts it, gets the date of its first day."""
    seconds = np.asarray(seconds).astype(np.int64)
    months = (seconds // MONTH).astype("datetime64[M]")
    return np.where(_is_month(seconds), months, seconds.astype("datetime64[s]")).astype("M8[ns]")


def month_seconds(months: Any) -> Any:
    """For monthly data: the middles of months of equal length, counted from January 1970."""
    return months * MONTH + MONTH // 2


def _is_month(seconds: Any) -> Any:
    """These times never fall on a whole minute, so no other is mistaken for one."""
    return seconds % MONTH == MONTH // 2


def time_of_day(seconds: Any) -> Any:
    """Seconds since midnight, and 0 for a month; for arrays or tensors."""
    return seconds % DAY * (_is_month(seconds) == 0)


def parse_date(name: str, value: object) -> int:
    try:
        return int(pd.to_datetime(str(value), format="ISO8601", utc=True).timestamp())
    except ValueError:
        raise InputError(
            f"{name}={value} is not a date. Write it as 2026-02-14 or 2026-02-14T12."
        ) from None


def date_text(seconds: int | np.integer) -> str:
    date = np.datetime64(int(seconds), "s")
    return str(date.astype("datetime64[M]" if _is_month(seconds) else "datetime64[m]"))


def span_text(times: np.ndarray) -> str:
    return f"{date_text(times[0])} to {date_text(times[-1])}"


def time_step(times: np.ndarray) -> int:
    """The usual interval. Longer ones are gaps, and must be multiples of it."""
    if len(times) < 2:
        raise InputError("The data has a single time; a series of fields is needed.")
    intervals = np.diff(times)
    values, counts = np.unique(intervals, return_counts=True)
    step = int(values[counts.argmax()])
    if (odd := np.flatnonzero(intervals % step)).size:
        raise InputError(
            f"The time step is not regular: it is mostly {step / HOUR:g} h, "
            f"but {intervals[odd[0]] / HOUR:g} h after {date_text(times[odd[0]])}."
        )
    return step


def spans_a_year(times: np.ndarray) -> bool:
    """Whether every month is present, so that a seasonal cycle can be fitted."""
    return len(np.unique(pd.DatetimeIndex(to_datetimes(times)).month)) == 12


def month_of(times: Tensor) -> Tensor:
    """The calendar month, from 0 for January."""
    months = to_datetimes(times.cpu().numpy()).astype("datetime64[M]").astype(np.int64) % 12
    return torch.from_numpy(months).to(times.device)


def apart_in_day(first: Any, second: Any) -> Any:
    """Seconds between two times of day, the short way round; for arrays or tensors."""
    return abs((first - second + DAY // 2) % DAY - DAY // 2)


def days_apart_in_year(first: Any, second: Any) -> Any:
    """Between two dates of any years, the short way round."""
    return abs((first - second + YEAR // 2) % YEAR - YEAR // 2) / DAY
