"""The times of a dataset, in whichever calendar it has."""

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import require_regular
from isotach.data.times import to_seconds
from isotach.errors import InputError, listing


def record_times(fields: xr.Dataset) -> np.ndarray:
    """A climate model's dates are spread over the real year, which leaves a few days as gaps."""
    if "time" not in fields.coords or not fields.time.size:
        require_regular(fields)
        raise InputError(f"The data has no times; it has {listing(fields.dims)}.")
    times = fields.time.values
    if times.dtype.kind == "M":
        return to_seconds(times)
    calendar, clock = getattr(times[0], "calendar", None), fields.indexes["time"]
    if calendar not in ("noleap", "360_day") or not 1678 < times[0].year <= times[-1].year < 2262:
        raise InputError(
            "Times must be dates from 1679 to 2261, of the standard, no-leap or 360-day calendar; "
            f"the first is {times[0]!r}."
        )
    years, day = (clock.year - 1970).astype("datetime64[Y]"), clock.dayofyear - 1
    if calendar == "noleap":
        days = (
            (years + (clock.month - 1).astype("timedelta64[M]")).astype("datetime64[D]")
            + clock.day
            - 1
        )
    else:
        days = years.astype("datetime64[D]") + day * 365 // 360
    return to_seconds(days) + 3600 * clock.hour + 60 * clock.minute + clock.second
