"""Observations for the filter, as a table: time, lat, lon, [level], variable, value and error."""

import numpy as np
import pandas as pd

from isotach.data.layout import Layout
from isotach.data.meaning import conversion, quantity
from isotach.data.tables.reports import open_observations
from isotach.data.tables.text import PLACE_COLUMNS, column_names, read_table
from isotach.errors import InputError, listing, require_choice
from isotach.files import Source, find_files

NUMBERS = ["lat", "lon", "value", "error"]
COLUMNS = PLACE_COLUMNS | {
    "time": ("date", "datetime", "valid_time"),
    "level": (),
    "variable": (),
    "value": (),
    "error": (),
}
# The columns of station reports that a model can hold: their quantity, units and usual error.
REPORTED = {
    "msl_pa": ("sea-level pressure", "Pa", 50.0),
    "temperature_k": ("2 m temperature", "K", 1.5),
}


def observation_table(
    source: Source | pd.DataFrame,
    layout: Layout,
    stations: Source | None = None,
    utc_offset: float | None = None,
) -> pd.DataFrame:
    """A table of observations, or station reports, in the units of `layout`."""
    if isinstance(source, pd.DataFrame):
        table = source
    elif stations is not None or not is_observation_table(source):
        table = open_observations(source, stations, utc_offset)
    else:
        table = read_observation_table(source, utc_offset or 0)
    return table if "variable" in table else from_station_reports(table, layout)


def is_observation_table(path: Source) -> bool:
    """As against station reports, which have a column for each quantity."""
    return bool({"variable", "value"} & column_names(find_files(path)[0]))


def read_observation_table(path: Source, utc_offset: float = 0) -> pd.DataFrame:
    parts = []
    for file in find_files(path):
        table = read_table(file, COLUMNS)
        table.require("time", "lat", "lon", "variable", "value")
        columns = {name: table.numbers(name) for name in (*NUMBERS, "level")}
        times, _ = table.times("time", utc_offset)
        parts.append(pd.DataFrame(columns | {"time": times, "variable": table.text("variable")}))
    return pd.concat(parts, ignore_index=True)


def from_station_reports(reports: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """What `open_observations` gives, as observations of a model's variables in its units."""
    parts = []
    for channel in layout.channels:
        for column, (meaning, units, error) in REPORTED.items():
            if quantity(channel.variable, channel.attrs, False) == meaning:
                factor, offset = conversion(column, units, channel.units)
                own = reports.loc[reports[column].notna(), ["time", "lat", "lon"]]
                parts.append(
                    own.assign(
                        variable=channel.variable,
                        value=reports[column] * factor + offset,
                        error=error * factor,
                    )
                )
    if not parts:
        raise InputError(
            "Station reports give sea-level pressure and 2 m temperature, and the model has "
            f"neither: {listing(layout.variables)}."
        )
    return pd.concat(parts, ignore_index=True)


def checked(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a value, with numbers as floats and a level that may be NaN."""
    for name in ("variable", *NUMBERS):
        require_choice("column of observations", name, table.columns)
    table = table[table["value"].notna()] if table["value"].hasnans else table
    table = table if "level" in table else table.assign(level=np.nan)
    try:
        table = table.astype(dict.fromkeys((*NUMBERS, "level"), float))
    except (TypeError, ValueError) as error:
        raise InputError(f"An observation is not a number: {error}") from error
    if not all(np.isfinite(table[name]).all() for name in NUMBERS) or (table["error"] < 0).any():
        raise InputError("Each observation needs a finite lat, lon and value, and an error ≥ 0.")
    return table
