"""The times of a dataset, in whichever calendar it has."""

import re
from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.grids.coordinates import require_regular
from isotach.data.times import DAY, month_seconds, parse_date, to_seconds
from isotach.errors import InputError, listing


def record_times(fields: xr.Dataset) -> np.ndarray:
    """A climate model's dates are spread over the real year, which leaves a few days as gaps.

    Months are given one length, so that monthly data has a regular step.
    """
    if "time" not in fields.coords or not fields.time.size:
        require_regular(fields)
        raise InputError(f"The data has no times; it has {listing(fields.dims)}.")
    times = fields.time.values
    if (months := _months(fields)) is not None:
        return month_seconds(months)
    if times.dtype.kind == "M":
        return to_seconds(times)
    calendar = getattr(times[0], "calendar", None)
    if calendar not in ("noleap", "360_day") or not 1678 < times[0].year <= times[-1].year < 2262:
        raise InputError(
            "Times must be dates from 1679 to 2261, of the standard, no-leap or 360-day calendar; "
            f"the first is {times[0]!r}."
        )
    return _real_seconds(fields.indexes["time"])


def parse_date_in(fields: xr.Dataset | None, name: str, value: object) -> int:
    """A date that a user typed, in the calendar of `fields`, on the scale of `record_times`.

    A `numpy.datetime64` is on that scale already, as the dates that a checkpoint stores are.
    """
    if fields is not None and _months(fields) is not None:
        month = re.sub(r"^(\d{4})-?(\d\d).*", r"\1-\2", str(value))
        return month_seconds(
            int(np.datetime64(parse_date(name, month), "s").astype("M8[M]").view(int))
        )
    clock = None if fields is None else fields.indexes.get("time")
    if not isinstance(clock, xr.CFTimeIndex) or isinstance(value, np.datetime64):
        return parse_date(name, value)
    # 30 February is a date here, so the day of the month is read apart from the rest.
    found = re.fullmatch(r"(\d{4}-?\d\d-?)(\d\d)(.*)", str(value).strip())
    month, day, rest = found.groups() if found else (str(value), "", "")
    try:
        first = parse_date(name, month + "01" if day else month)
        within = parse_date(name, f"{month}01{rest}") - first if day else 0
        year, number = divmod(int(np.datetime64(first, "s").astype("datetime64[M]").view(int)), 12)
        date = clock.date_type(1970 + year, number + 1, int(day or 1))
    except ValueError:
        raise InputError(
            f"{name}={value} is not a date of the data's {clock.calendar} calendar. "
            "Write it as 2026-02-14 or 2026-02-14T12."
        ) from None
    return int(_real_seconds(xr.CFTimeIndex([date + timedelta(seconds=within)]))[0])


def _months(fields: xr.Dataset) -> np.ndarray | None:
    """Since January 1970, if each time stands for a month by its first, middle or last day."""
    clock = fields.indexes.get("time")
    if not isinstance(clock, pd.DatetimeIndex | xr.CFTimeIndex) or len(clock) < 2:
        return None
    if (clock[1] - clock[0]).total_seconds() < 28 * DAY or np.ptp(np.asarray(clock.day)) > 3:
        return None
    months = 12 * (np.asarray(clock.year, np.int64) - 1970) + np.asarray(clock.month) - 1
    return (
        months
        if (np.diff(months) > 0).all() and 1678 < clock[0].year <= clock[-1].year < 2262
        else None
    )


def _real_seconds(clock: xr.CFTimeIndex) -> np.ndarray:
    years, day = (clock.year - 1970).astype("datetime64[Y]"), clock.dayofyear - 1
    if clock.calendar == "noleap":
        months = years + (clock.month - 1).astype("timedelta64[M]")
        days = months + (clock.day - 1).astype("timedelta64[D]")
    else:
        days = years + (day * 365 // 360).astype("timedelta64[D]")
    return to_seconds(days) + 3600 * clock.hour + 60 * clock.minute + clock.second
