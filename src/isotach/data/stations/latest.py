"""The stations' latest reports, as they were known some hours before a field's time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.stations.events import Phenomenon
from isotach.data.stations.weather import Series
from isotach.data.times import DAY, HOUR

# Beside the phenomena themselves, these columns are predictors where they are reported.
FURTHER_COLUMNS = (
    *("hourly_precip_mm", "precipitating", "msl_pa", "temperature_k", "dew_point_k"),
    *("eastward_wind_ms", "northward_wind_ms", "gust_ms", "ceiling_m"),
)
LAG_HOURS = (0, 3, 6, 24)  # before the latest report
LAGS = len(LAG_HOURS) + 1  # the last is the field's time of day, on the latest day that has it
OLDEST_HOURS = 72
STALE = 1.5 * HOUR  # a value that is older than this does not stand for a time


def latest_reports(
    reports: pd.DataFrame,
    stations: list[str],
    predictors: Sequence[Phenomenon],
    times: np.ndarray,
    known_until: np.ndarray,
) -> Tensor:
    """(..., station, 1 + lag × predictor) for `times` and `known_until`, which broadcast.

    First comes the age in hours of the station's latest report, or NaN if it has none. No report
    after `known_until` is read, and a window ends at its report's time.
    """
    times, known_until = np.broadcast_arrays(times, known_until)
    result = np.full((*times.shape, len(stations), 1 + LAGS * len(predictors)), np.nan, np.float32)
    for k, series in Series.of(reports, stations):
        columns = np.stack([series.until(one, series.times) for one in predictors])
        # A total must not be borrowed from a report that comes a few minutes later.
        columns[np.isnan(np.stack([series.column(x.column) for x in predictors]))] = np.nan
        reported = series.times[np.isfinite(columns).any(0)]
        latest = _last(reported, reported, known_until, known_until - times + OLDEST_HOURS * HOUR)
        lags = [latest - hours * HOUR for hours in LAG_HOURS] + [latest - (latest - times) % DAY]
        values = [
            _last(series.times[known], column[known], np.stack(lags, -1), STALE)
            for column, known in zip(columns, np.isfinite(columns), strict=True)
        ]
        result[..., k, 0] = (times - latest) / HOUR
        result[..., k, 1:] = np.stack(values, -1).reshape(*times.shape, -1)
    return torch.from_numpy(result)


def ages_and_values(latest: Tensor) -> tuple[Tensor, Tensor]:
    """Of `latest_reports`: (..., station), and (..., station, lag, predictor)."""
    return latest[..., 0], latest[..., 1:].unflatten(-1, (LAGS, -1))


def _last(
    times: np.ndarray, values: np.ndarray, wanted: np.ndarray, within: float | np.ndarray
) -> np.ndarray:
    """The last value up to each wanted time, or NaN if it is more than `within` earlier."""
    index = np.searchsorted(times, wanted, "right") - 1
    times, values = np.append(times, np.nan), np.append(values, np.nan)
    return np.where(wanted - times[index] <= within, values[index], np.nan)
