"""Refuse values that cannot be weather: fill values that no attribute declares, and wrong units."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from isotach.data.layout import Channel
from isotach.data.meaning import conversion, quantity
from isotach.data.times import date_text
from isotach.errors import InputError

# Well beyond every record, so that the strongest storm passes.
LIMITS = {
    "sea-level pressure": ("Pa", 80e3, 115e3),
    "surface pressure": ("Pa", 25e3, 115e3),
    "temperature": ("K", 100, 360),
    "10 m eastward wind": ("m s-1", -250, 250),
    "10 m northward wind": ("m s-1", -250, 250),
}
OTHER_UNITS = {"Pa": "hPa", "hPa": "Pa", "K": "degC", "degC": "K"}
FILL_VALUE = re.compile(r"9{3,}(\.9+)?|3276[678]|65535|.*e\+(1[5-9]|[2-9]\d)|inf")
FAR_OUT = 1000  # widths of the central 98% of a field; convection reaches about 100
OTHER_CLIMATE = 20  # standard deviations between a field's median and a model's mean
SAMPLE = 20_000  # values, for the quantiles


def require_plausible(
    fields: ArrayLike,
    channels: Sequence[Channel],
    lat: np.ndarray,
    lon: np.ndarray,
    times: Sequence[int] | np.ndarray | None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> None:
    """Raise an InputError that names the variable, time, place and likely cause.

    Args:
        fields: (time, channel, y, x), before any interpolation. NaN is passed over.
        lat, lon: The two axes, or arrays that broadcast to (time, y, x).
        times: In seconds, if the fields have any.
        mean, std: Each channel's in the training data, if the fields are for a trained model.
    """
    for k, channel in enumerate(channels):
        values = np.asarray(fields)[:, k]
        climate = None if mean is None or std is None else (mean[k], std[k])
        if found := _implausible(values, channel, climate):
            value, cause = found
            index = np.unravel_index(np.argmax(values == value), values.shape)
            axes = lat[:, None] if lat.ndim == 1 else lat, lon
            north, east = (np.broadcast_to(axis, values.shape)[index] for axis in axes)
            when = "" if times is None else f" on {date_text(times[int(index[0])])}"
            raise InputError(
                f"{channel.label} is {f'{value:g} {channel.units}'.strip()}{when} at latitude "
                f"{north:g}, longitude {east:g}. {cause}"
            )


def physical_limits(channel: Channel, mean: float, std: float) -> tuple[float, float]:
    """What the variable can be, in its units. Anomalies, which lie about zero, have no limits."""
    meaning = quantity(channel.variable, channel.attrs, True) or ""
    for kind, (units, low, high) in LIMITS.items():
        is_anomaly = "anomal" in str(channel.attrs).lower() or (low > 0 and abs(mean) < std / 4)
        if meaning.endswith(kind) and not is_anomaly:
            try:
                factor, offset = conversion(channel.variable, units, channel.units)
            except InputError:
                break
            return low * factor + offset, high * factor + offset
    return -np.inf, np.inf


def fill_values(values: np.ndarray) -> list[float]:
    """Extremes such as −9999. A visibility of 9999 m is none, for it lies beside the others."""
    extremes = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if not (fills := [x for x in extremes if FILL_VALUE.fullmatch(f"{abs(x):.7g}")]):
        return []
    rest = values[np.isfinite(values) & ~np.isin(values, fills)].astype(float)
    return [x for x in fills if not rest.size or abs(rest - x).min() > np.ptp(rest)]


def _implausible(
    values: np.ndarray, channel: Channel, climate: tuple[float, float] | None
) -> tuple[float, str] | None:
    """A value that cannot be right, and its likely cause."""
    extremes = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if np.isnan(extremes[0]):
        return None
    undeclared = (
        "That is likely a fill value, or damage. Make it NaN, or name it in the attribute "
        "_FillValue."
    )
    if fills := fill_values(values):
        return fills[0], undeclared
    drawn = np.random.default_rng(0).integers(values.size, size=SAMPLE)
    sample = values.flat[drawn] if values.size > SAMPLE else values.ravel()
    sample = np.append(sample[~np.isnan(sample)], extremes)
    first, median, last = np.quantile(sample, [0.01, 0.5, 0.99], method="nearest")
    bulk = sample[(sample >= first) & (sample <= last)].astype(float)
    low, high = physical_limits(channel, *(climate or (bulk.mean(), bulk.std())))
    mislabelled = (
        f"Its units are likely {OTHER_UNITS.get(channel.units, 'others')}, and mislabelled. "
        "Correct the attribute, or state them with data.units."
    )
    if not low <= median <= high:
        return median, f"It can only be {low:g} to {high:g}. {mislabelled}"
    if climate and abs(median - climate[0]) > OTHER_CLIMATE * climate[1]:
        return median, f"The model was trained on {climate[0]:g} ± {climate[1]:.3g}. {mislabelled}"
    if reach := FAR_OUT * (float(last) - float(first)):
        is_rain_like = abs(median - first) < (last - first) / 4  # with a long upper tail
        low, high = max(low, first - reach), high if is_rain_like else min(high, last + reach)
    return next(((value, undeclared) for value in extremes if not low <= value <= high), None)
