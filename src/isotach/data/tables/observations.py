"""Observations for the filter, as a table: time, lat, lon, [level], variable, value and error."""

from contextlib import suppress

import numpy as np
import pandas as pd

from isotach.data.layout import Layout
from isotach.data.meaning import conversion, quantity, same_dimension
from isotach.data.tables.dates import TIME_COLUMNS, row_times
from isotach.data.tables.providers import wind_components
from isotach.data.tables.reports import open_observations
from isotach.data.tables.sheets import column_names
from isotach.data.tables.text import PLACE_COLUMNS, read_table
from isotach.errors import InputError, listing, require_choice
from isotach.paths import Source, find_files
from isotach.progress import say

NUMBERS = ["lat", "lon", "value", "error"]
COLUMNS = PLACE_COLUMNS | TIME_COLUMNS | {"units": ("unit",)}
COLUMNS |= dict.fromkeys(("level", "variable", "value", "error"), ())
# What station reports give a model: its units and usual error.
REPORTED = {
    "sea-level pressure": ("Pa", 50.0),
    "2 m temperature": ("K", 1.5),
    "10 m eastward wind": ("m s-1", 2.0),
    "10 m northward wind": ("m s-1", 2.0),
}


def observation_table(
    source: Source | pd.DataFrame,
    layout: Layout,
    stations: Source | None = None,
    utc_offset: float | None = None,
) -> pd.DataFrame:
    """A table of observations, or station reports, in the names and units of `layout`."""
    if isinstance(source, pd.DataFrame):
        table = source
    elif stations is not None or not is_observation_table(source):
        table = open_observations(source, stations, utc_offset)
    else:
        table = read_observation_table(source, utc_offset or 0)
    if "variable" in table:
        return in_models_terms(table, layout)
    return from_station_reports(table, layout)


def is_observation_table(path: Source) -> bool:
    """As against station reports, which have a column for each quantity."""
    return bool({"variable", "value"} & column_names(find_files(path)[0]))


def read_observation_table(path: Source, utc_offset: float = 0) -> pd.DataFrame:
    """The index is each row's file and line."""
    files, parts = find_files(path), []
    for file in files:
        table = read_table(file, COLUMNS)
        table.require("lat", "lon", "variable", "value")
        columns = {name: table.numbers(name) for name in (*NUMBERS, "level")}
        columns["time"] = row_times(table, utc_offset)[0]
        columns |= {name: table.text(name) for name in ("variable", "units") if name in table}
        parts.append(pd.DataFrame(columns).set_axis(table.lines))
    return pd.concat(parts, keys=map(str, files), names=["file", "line"])


def in_models_terms(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Providers' names become the model's, and values are converted from the column `units`."""
    require_choice("column of observations", "variable", table.columns)
    kinds = pd.DataFrame(
        {
            "name": table["variable"],
            "on_level": table["level"].notna() if "level" in table else False,
            "units": table["units"].fillna("") if "units" in table else "",
        }
    ).reset_index(drop=True)
    names = table["variable"].to_numpy(object, copy=True)
    factors, offsets = np.ones(len(table)), np.zeros(len(table))
    for (name, on_level, units), rows in kinds.groupby(list(kinds)).indices.items():
        names[rows] = own = _models_name(str(name).rstrip("."), on_level, layout)
        if units := str(units).strip():
            factors[rows], offsets[rows] = _to_models_units(own, units, layout)
    table = table.assign(variable=names).drop(columns="units", errors="ignore")
    if (factors == 1).all() and not offsets.any():
        return table
    scaled = {name: _floats(table[name]) * factors for name in ("value", "error") if name in table}
    return table.assign(**scaled).assign(value=lambda x: x.get("value", np.nan) + offsets)


def _models_name(name: str, on_level: bool, layout: Layout) -> str:
    meant = quantity(name, {}, on_level)
    alike = {x.variable for x in layout.channels if x.variable.lower() == name.lower()} or {
        x.variable
        for x in layout.channels
        if meant and meant == quantity(x.variable, x.attrs, x.level is not None)
    }
    return alike.pop() if len(alike) == 1 else name


def _to_models_units(name: str, units: str, layout: Layout) -> tuple[float, float]:
    for channel in layout.channels:
        if channel.variable == name:
            is_height = quantity(name, channel.attrs, True) == "height"
            with suppress(InputError):
                return conversion(name, units, channel.units, is_height)
            raise InputError(
                f"Observations of {name} are in {units}, which do not convert to the model's "
                f"{channel.units or 'fields, since those state no units'}."
            )
    # An operator's result, such as wind speed, is in the units of the fields that it comes from.
    fitting = {conversion(name, units, x) for x in layout.units if same_dimension(units, x)}
    return fitting.pop() if len(fitting) == 1 else (1.0, 0.0)


def from_station_reports(reports: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """What `open_observations` gives, as observations of a model's variables in its units."""
    given = reports.reindex(
        columns=["msl_pa", "temperature_k", "wind_speed_ms", "wind_direction_deg"]
    )
    pressure, temperature, speed, direction = given.to_numpy(float, na_value=np.nan).T
    measured = pressure, temperature, *wind_components(speed, direction)
    parts = []
    for channel in layout.channels:
        for (meaning, (units, error)), values in zip(REPORTED.items(), measured, strict=True):
            if quantity(channel.variable, channel.attrs, False) == meaning:
                factor, offset = conversion(channel.variable, units, channel.units)
                own = reports[["time", "lat", "lon"]].assign(
                    variable=channel.variable, value=values * factor + offset, error=error * factor
                )
                parts.append(own[np.isfinite(values)])
    if not parts:
        raise InputError(
            "Station reports give sea-level pressure, 2 m temperature and 10 m wind, and the "
            f"model has none of them: {listing(layout.variables)}."
        )
    return pd.concat(parts, ignore_index=True)


def checked(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a value, with numbers as floats and a level that may be NaN.

    Rows with no position or no error are left out, and counted in `attrs["set_aside"]`.
    """
    for name in ("variable", *NUMBERS):
        require_choice("column of observations", name, table.columns)
    table = table[table["value"].notna()] if table["value"].hasnans else table
    table = table if "level" in table else table.assign(level=np.nan)
    table = table.assign(**{name: _floats(table[name]) for name in (*NUMBERS, "level")})
    set_aside = {}
    for what, names in {"position": ["lat", "lon"], "error": ["error"]}.items():
        if (blank := table[names].isna().any(axis=1)).any():
            reason = f"with no {what} ({_places(table.index[blank])})"
            if blank.all():
                raise InputError(f"Every observation is one {reason}.")
            say(f"Observations set aside: {blank.sum()} {reason}.")
            table, set_aside[reason] = table[~blank], int(blank.sum())
    if (bad := ~np.isfinite(table[NUMBERS]).all(axis=1) | (table["error"] < 0)).any():
        raise InputError(
            "Each observation needs a finite lat, lon and value, and an error of 0 or more: "
            f"{_places(table.index[bad])}."
        )
    table.attrs = {"set_aside": set_aside}
    return table


def _floats(column: pd.Series) -> np.ndarray:
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"An observation is not a number: {error}") from error


def _places(rows: pd.Index) -> str:
    is_from_file = list(rows.names) == ["file", "line"]
    return listing((f"{x[0]} line {x[1]}" if is_from_file else f"row {x}" for x in rows[:6]), 5)
