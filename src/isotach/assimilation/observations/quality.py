"""Checks of reported observations that come before any cycle."""

import numpy as np
import pandas as pd

from isotach.data.meaning import conversion, quantity
from isotach.data.plausibility import OTHER_CLIMATE, fill_values, physical_limits
from isotach.data.record import Record
from isotach.data.summary import DataSummary
from isotach.data.times import DAY, date_text
from isotach.errors import InputError
from isotach.geo.grid import Grid

LONGEST_SILENCE = 100  # times the usual interval between cycles with observations
# A site 100 m above the sea has 12 hPa less. No low stays 25 hPa below the mean for five days.
BELOW_FIELDS_PA, BELOW_MEAN_PA, LASTING = 1000, 2500, 5 * DAY
LOW_SITES = 0.15  # the share that shows station pressure, and not a few faulty barometers
COMPARED_CYCLES = 40


def impossible(table: pd.DataFrame, trained_on: DataSummary) -> np.ndarray:
    """Which rows the variable cannot have. If that is most of a variable's, the units are wrong."""
    found, scaling, state = np.zeros(len(table), bool), trained_on.scaling, trained_on.state
    for number, rows in table.groupby("channel").indices.items():
        values, k = table["value"].to_numpy()[rows], int(number)
        fills = np.isin(values, fill_values(values))
        if k < 0:  # of an operator, whose range is not known
            found[rows] = fills
            continue
        channel, mean, std = trained_on.layout.channels[k], scaling.mean[k], scaling.std[k]
        low, high = physical_limits(channel, mean, std)
        low, high = max(low, state.low[k] - std), min(high, state.high[k] + std)
        far = abs(values - mean) > OTHER_CLIMATE * std
        is_other_climate = far.mean() > 0.5 and not state.bounded[k]  # a cloudburst is that far
        found[rows] = (values < low) | (values > high) | far & (fills | is_other_climate)
        if found[rows].mean() > 0.5:
            raise InputError(
                f"Most observations of {channel.label} are impossible: they are about "
                f"{np.median(values):g}, and the model's fields about {mean:g} {channel.units}. "
                "Give them in the model's units, or add a column units."
            )
    return found


def masked(table: pd.DataFrame, trained_on: DataSummary) -> np.ndarray:
    """Which rows lie nearest to a cell where their channel does not exist."""
    found, grid = np.zeros(len(table), bool), trained_on.layout.grid
    for channel, exists in trained_on.state.masks.items():
        rows = (table.channel == channel).to_numpy()
        found[rows] = ~exists.numpy().ravel()[_nearest(grid, table[rows])]
    return found


def _nearest(grid: Grid, table: pd.DataFrame) -> np.ndarray:
    return grid.nearest(table["lat"].to_numpy(), table["lon"].to_numpy())


def require_one_period(table: pd.DataFrame, step: int) -> None:
    """A mistyped year would add years of cycles with nothing to analyse."""
    cycles = np.unique(table.cycle)
    gaps = np.diff(cycles)
    if not gaps.size:
        return
    last = cycles[gaps.argmax()]
    interval = np.median(np.append(np.delete(gaps, gaps.argmax()), step))
    later = (table.cycle > last).mean()
    if gaps.max() > max(LONGEST_SILENCE * interval, 30 * DAY) and not 0.25 < later < 0.75:
        strays = table[(table.cycle > last) == (later < 0.5)]
        raise InputError(
            f"{len(strays)} of the observations, as that of {strays['variable'].iloc[0]} on "
            f"{date_text(strays.cycle.iloc[0])}, lie {gaps.max() / DAY:.0f} days from all others. "
            "Correct their dates, or leave them out."
        )


def require_sea_level_pressure(table: pd.DataFrame, record: Record) -> None:
    """Station pressure is possible at sea level, too. But it is low at the same sites, always."""
    for k, channel in enumerate(record.layout.channels):
        own = table[table.channel == k]
        if own.empty or quantity(channel.variable, channel.attrs, False) != "sea-level pressure":
            continue
        pascals = conversion(channel.variable, channel.units or "Pa", "Pa")[0]
        times = np.intersect1d(own.cycle, record.times)[:COMPARED_CYCLES]
        if times.size:
            own, limit = own[own.cycle.isin(times)], BELOW_FIELDS_PA
            fields = record[record.find(times)][:, k].flatten(1).numpy()
            expected = fields[np.searchsorted(times, own.cycle), _nearest(record.layout.grid, own)]
        elif np.ptp(own.cycle.to_numpy()) >= LASTING:
            fields = (
                record[np.arange(len(record.times))[-COMPARED_CYCLES:]][:, k].flatten(1).numpy()
            )
            expected, limit = fields.mean(0)[_nearest(record.layout.grid, own)], BELOW_MEAN_PA
        else:
            continue
        departures = (
            ((own["value"] - expected) * pascals).groupby([own.lat, own.lon]).quantile(0.75)
        )
        if (low := departures < -limit).sum() > max(1, LOW_SITES * len(departures)):
            raise InputError(
                f"At {low.sum()} of {len(low)} sites, {channel.label} stays about "
                f"{-departures[low].median() / 100:.0f} hPa below the data's. That looks like "
                "station pressure; give the pressure reduced to sea level."
            )
