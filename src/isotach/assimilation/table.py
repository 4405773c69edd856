"""Observations as a table: lat, lon, [level], variable, value and error."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from isotach.assimilation.observations import Observations
from isotach.data.layout import Layout
from isotach.data.meaning import conversion, quantity
from isotach.data.tables import PLACE_COLUMNS, column_names, read_table
from isotach.errors import InputError, listing, require_choice
from isotach.files import Source, find_files
from isotach.geo.geometry import Geometry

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


def channel_heights(layout: Layout) -> np.ndarray:
    """In scale heights above the lowest level. Surface variables lie there too."""
    levels = np.array([channel.level or np.nan for channel in layout.channels])
    return np.nan_to_num(np.log(np.nanmax(levels, initial=1e-9) / levels))


def place_on_levels(
    table: pd.DataFrame, layout: Layout, derived: Collection[str] = ()
) -> pd.DataFrame:
    """channel, other, share and height of each row. The channel is missing beyond the levels."""
    heights, levels = channel_heights(layout), table["level"].to_numpy()
    placed = np.zeros((4, len(table)))
    codes, names = pd.factorize(table["variable"], use_na_sentinel=False)
    for code, name in enumerate(names):
        require_choice("variable", name, [*layout.variables, *derived])
        rows = codes == code
        own = {c.level or 0: k for k, c in enumerate(layout.channels) if c.variable == name}
        if not own or 0 in own:
            placed[:2, rows] = own[0] if own else list(derived).index(name) - len(derived)
            continue
        known, channels = np.array(sorted(own.items())).T
        wanted = np.where(np.isnan(levels[rows]) & (len(own) == 1), known[0], levels[rows])
        inside = (wanted > known[0] * (1 - 1e-6)) & (wanted < known[-1] * (1 + 1e-6))
        logs = np.log(np.where(inside, wanted, known[0]))
        position = np.interp(logs, np.log(known), np.arange(len(known)))
        nearer = position.round()
        other = channels[(nearer + np.sign(position - nearer)).astype(int)]
        channel = np.where(inside, channels[nearer.astype(int)], np.nan)
        height = np.interp(logs, np.log(known), heights[channels.astype(int)])
        placed[:, rows] = channel, other, abs(position - nearer), height
    return pd.DataFrame(placed.T, table.index, ["channel", "other", "share", "height"])


def to_observations(table: pd.DataFrame, geometry: Geometry) -> Observations:
    """Takes a checked table, joined with its place on the levels."""
    return Observations.at(
        geometry,
        lat=table["lat"].to_numpy(),
        lon=table["lon"].to_numpy(),
        channels=table["channel"].to_numpy(int),
        values=table["value"].to_numpy(),
        errors=table["error"].to_numpy(),
        heights=table["height"].to_numpy(),
        other_levels=(table["other"].to_numpy(int), table["share"].to_numpy()),
    )
