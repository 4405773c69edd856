"""A user's own table of station reports, in which a column's name gives its units."""

import numpy as np
import pandas as pd

from isotach.data.meaning import QUANTITIES, conversion
from isotach.data.tables.dates import TIME_COLUMNS, row_times
from isotach.data.tables.providers import Columns, Provider
from isotach.data.tables.text import Table
from isotach.errors import InputError

FLAGS = ("precipitating", "freezing_drizzle")
PRESSURES = {"pa": "Pa", "hpa": "hPa", "mb": "hPa", "mbar": "hPa", "kpa": "kPa"}
TEMPERATURES = {"k": "K", "c": "degC", "degc": "degC", "f": "degF", "degf": "degF"}
SPEEDS = {"ms": "m/s", "m_s": "m/s", "kt": "knot", "knots": "knot", "mph": "mile/hour"}
SPEEDS |= {"kmh": "km/hour", "km_h": "km/hour"}
# Each of our columns: the names of its quantity, and the endings that state units, ours first.
NAMED = {
    "visibility_m": (("visibility", "vis"), {"m": "m", "km": "km", "mi": "mile"}),
    "precip_mm": (("precip", "precipitation"), {"mm": "mm", "in": "inch"}),
    "msl_pa": ((*QUANTITIES["sea-level pressure"][1], "sea_level_pressure"), PRESSURES),
    "temperature_k": (("temperature", "temp", *QUANTITIES["2 m temperature"][1]), TEMPERATURES),
    "dew_point_k": (("dew_point", "dewpoint", "d2m"), TEMPERATURES),
    "wind_speed_ms": (("wind_speed",), SPEEDS),
    "wind_direction_deg": (("wind_direction", "wind_dir"), {"deg": "degree", "": "degree"}),
    "gust_ms": (("gust", "wind_gust"), SPEEDS),
    "ceiling_m": (("ceiling",), {"m": "m", "ft": "foot"}),
}
NUMBERS = ("visibility_m", "precip_mm", "precip_hours", *list(NAMED)[2:])


def _spellings(column: str) -> dict[str, str | None]:
    """Each name with its units; None if only the values can tell."""
    stems, endings = NAMED[column]
    stated = {f"{stem}_{x}".rstrip("_"): units for stem in stems for x, units in endings.items()}
    return stated | {stem: None for stem in stems if stem not in stated}


def _evident_units(column: str, values: np.ndarray) -> str | None:
    """Celsius cannot be told from Fahrenheit, nor knots from metres per second."""
    typical = pd.Series(values).median()
    if column == "msl_pa":
        return "Pa" if typical > 10_000 else "hPa"
    return "K" if column.endswith("_k") and typical > 150 else None


def _in_our_units(table: Table, column: str) -> np.ndarray | None:
    for name, stated in _spellings(column).items():
        if name in table:
            values = table.numbers(name)
            if units := stated or _evident_units(column, values):
                factor, offset = conversion(name, units, next(iter(NAMED[column][1].values())))
                return values * factor + offset
    return None


def _plain(table: Table, utc_offset: float | None) -> Columns:
    time, dates_alone = row_times(table, utc_offset or 0)
    found = {column: _in_our_units(table, column) for column in NAMED}
    columns = {name: values for name, values in found.items() if values is not None}
    if "precip_mm" in columns:
        columns["precip_hours"] = table.numbers("precip_hours")
        if dates_alone and ("precip_hours" not in table or "time" not in table):
            # A day's total ends when the day does.
            time, columns["precip_hours"] = time + pd.Timedelta("1D"), np.array(24.0)
        if (~np.isnan(columns["precip_mm"]) & ~(columns["precip_hours"] > 0)).any():
            raise InputError(
                f"{table.file}: each precip_mm needs precip_hours, the period that it sums."
            )
    return columns | {name: table.flags(name) for name in FLAGS if name in table} | {"time": time}


PLAIN = Provider(
    (*NUMBERS, *FLAGS),
    TIME_COLUMNS
    | dict.fromkeys(("precip_hours", *FLAGS), ())
    | {name: () for column in NAMED for name in _spellings(column)},
    _plain,
)
