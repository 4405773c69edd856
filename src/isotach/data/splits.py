"""Cut a time series into training, validation and test periods, and those into windows."""

import numpy as np
import xarray as xr

from isotach.data.calendars import parse_date_in
from isotach.data.times import date_text, span_text
from isotach.errors import InputError

TRAIN_SHARE, VAL_SHARE = 0.70, 0.15


def split_times(
    times: np.ndarray,
    val_from: object = None,
    test_from: object = None,
    fields: xr.Dataset | None = None,
) -> dict[str, np.ndarray]:
    """Positions of each period. A date that is left out follows the 70/15/15 proportions.

    Dates are in the calendar of `fields`, as `parse_date_in` reads them.
    """
    val = _position(times, fields, "val_from", val_from)
    test = _position(times, fields, "test_from", test_from)
    count = len(times)
    if test is None:
        test = round(count * (TRAIN_SHARE + VAL_SHARE)) if val is None else (val + count) // 2
    if val is None:
        val = round(test * TRAIN_SHARE / (TRAIN_SHARE + VAL_SHARE))
    if not 0 < val < test < count:
        cuts = [date_text(times[min(cut, count - 1)]) for cut in (val, test)]
        raise InputError(
            f"Validation from {cuts[0]} and test from {cuts[1]} leave a period empty. The data has "
            f"{count} times, {span_text(times)}, and data.val_from must precede data.test_from."
        )
    return dict(zip(("train", "val", "test"), np.split(np.arange(count), [val, test]), strict=True))


def _position(times: np.ndarray, fields: xr.Dataset | None, name: str, date: object) -> int | None:
    if date is None:
        return None
    seconds = parse_date_in(fields, f"data.{name}", date)
    if not times[0] < seconds <= times[-1]:
        raise InputError(f"data.{name}={date} does not lie within the data: {span_text(times)}.")
    return int(np.searchsorted(times, seconds))


def unbroken_windows(times: np.ndarray, period: np.ndarray, length: int, step: int) -> np.ndarray:
    """Every run of `length` times in `period` with no gap, as positions, (windows, length)."""
    windows = period[: max(0, len(period) - length + 1), None] + np.arange(length)
    return windows[times[windows[:, -1]] - times[windows[:, 0]] == (length - 1) * step]
