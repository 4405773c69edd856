"""Open station reports as one table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from isotach.data.tables.providers import PROVIDERS, Columns, Provider
from isotach.data.tables.text import PLACE_COLUMNS, Table, column_names, plain_name, read_table
from isotach.errors import InputError, listing, require_between
from isotach.files import Source, find_files

STATION_COLUMNS = {
    "station": ("numer_sta", "station_id", "id"),
    "name": ("station_name", "nom"),
    **PLACE_COLUMNS,
}
POSSIBLE = {
    "visibility_m": (0, 400e3),
    "msl_pa": (85e3, 110e3),
    "temperature_k": (180, 335),
    "dew_point_k": (170, 315),
    "wind_speed_ms": (0, 100),
    "wind_direction_deg": (0, 360),
    "gust_ms": (0, 120),
    "ceiling_m": (0, 30e3),
}
NUMBERS = ("visibility_m", "precip_mm", "precip_hours", *list(POSSIBLE)[1:])
FLAGS = ("precipitating", "freezing_drizzle")
COLUMNS = ["station", "time", "lat", "lon", *NUMBERS[:3], *FLAGS, *NUMBERS[3:]]
HEAVIEST_HOUR_MM = 200  # the limit on a total grows with the root of its period


def open_observations(
    path: Source,
    stations: Source | None = None,
    utc_offset: float | None = None,
    *,
    columns: Sequence[str] = (),
) -> pd.DataFrame:
    """Read plain tables, daily totals, SYNOP, ECCC or ASOS. What was not observed is missing.

    `precip_mm` fell in the `precip_hours` that end at `time`, which is UTC. `attrs["set_aside"]`
    counts the impossible values that were made missing, and `attrs["names"]` names the stations.

    Args:
        stations: A table of id, [name], lat and lon, for reports that have no position.
        utc_offset: The hours by which the file's times are ahead of UTC.
        columns: Further numeric columns of a plain table to keep, under the names given here.
    """
    require_between("utc_offset", utc_offset or 0, -14, 14)
    further = [name for name in dict.fromkeys(columns) if name not in COLUMNS]
    reports = pd.concat(
        [_reports(file, utc_offset, further) for file in find_files(path)], ignore_index=True
    )
    if lacking := [name for name in further if name not in reports]:
        raise InputError(f"{path} has no column {lacking[0]}. Reports have: {listing(COLUMNS)}.")
    reports = reports.reindex(columns=[*COLUMNS, *further, "name"])
    names = reports.dropna(subset="name").drop_duplicates("station").set_index("station")["name"]
    if stations is not None:
        places = _places(stations, reports.station.unique())
        for axis in ("lat", "lon"):
            reports[axis] = reports.station.map(places[axis]).fillna(reports[axis])
        names = places["name"].dropna().combine_first(names)
    if (misplaced := reports.station[(reports.lat.abs() > 90) | (reports.lon.abs() > 360)]).size:
        raise InputError(f"Station {misplaced.iloc[0]} has an impossible latitude or longitude.")
    set_aside = _set_aside_impossible(reports)
    reports["precip_hours"] = reports.precip_hours.where(reports.precip_mm.notna())
    reports = _without_repeats(reports.drop(columns="name"))
    reports = reports.astype(dict.fromkeys(FLAGS, "boolean"))
    reports.attrs = {"set_aside": set_aside, "names": names.to_dict()}
    return reports


def _reports(file: Path, utc_offset: float | None, further: Sequence[str]) -> pd.DataFrame:
    named = column_names(file)
    provider = next((one for one in PROVIDERS if named & set(one.signs)), PLAIN)
    provider = PLAIN if named & {*NUMBERS, *FLAGS} else provider
    own = {plain_name(name): name for name in further}
    table = read_table(file, STATION_COLUMNS | dict(provider.columns) | dict.fromkeys(own, ()))
    table.require("station")
    if provider is PLAIN and not any(name in table for name in (*NUMBERS, *FLAGS, *own)):
        raise InputError(f"{file} has none of the columns {listing((*NUMBERS, *FLAGS, *further))}.")
    station = table.text("station")
    if station.hasnans:
        raise InputError(f"{file} has {station.isna().sum()} rows with no station.")
    columns = provider.read(table, utc_offset)
    columns |= {name: table.numbers(key) for key, name in own.items() if key in table}
    superseded = columns.pop("superseded", None)
    name = table.text("name") if "name" in table else None
    places = {axis: table.numbers(axis) for axis in PLACE_COLUMNS}
    reports = pd.DataFrame({"station": station.astype(str), "name": name, **places, **columns})
    return reports if superseded is None else reports[~superseded]


def _plain(table: Table, utc_offset: float | None) -> Columns:
    if "date" in table and "time" in table and not table.text("time").str.contains(r"\d{4}").any():
        joined = table.text("date") + " " + table.text("time")
        table = Table(table.file, table.columns.assign(time=joined))
    if "date" not in table:
        table.require("time")
    time, dates_alone = table.times("time" if "time" in table else "date", utc_offset or 0)
    if dates_alone and "hour" in table:
        hours = table.numbers("hour")
        if not ((hours >= 0) & (hours <= 24)).all():
            raise InputError(f"{table.file}: column hour must run from 0 to 24.")
        time, dates_alone = time + pd.to_timedelta(hours, unit="h"), False
    columns = {name: table.numbers(name) for name in NUMBERS}
    if (
        dates_alone
        and "precip_mm" in table
        and ("precip_hours" not in table or "time" not in table)
    ):
        # A day's total ends when the day does.
        time, columns["precip_hours"] = time + pd.Timedelta("1D"), np.array(24.0)
    if (~np.isnan(columns["precip_mm"]) & ~(columns["precip_hours"] > 0)).any():
        raise InputError(
            f"{table.file}: each precip_mm needs precip_hours, the period that it sums."
        )
    return columns | {name: table.flags(name) for name in FLAGS} | {"time": time}


PLAIN = Provider(
    (),
    {"time": ("datetime", "date_time", "timestamp", "valid")}
    | dict.fromkeys(("date", "hour", *NUMBERS, *FLAGS), ()),
    _plain,
)


def _places(path: Source, wanted: np.ndarray) -> pd.DataFrame:
    frames = []
    for table in (read_table(file, STATION_COLUMNS) for file in find_files(path)):
        table.require("station", "lat", "lon")
        name = table.text("name") if "name" in table else None
        places = {axis: table.numbers(axis) for axis in PLACE_COLUMNS}
        frames.append(pd.DataFrame({"station": table.text("station"), "name": name, **places}))
    listed = pd.concat(frames).dropna(subset="station").drop_duplicates()
    # A spreadsheet may have stripped the leading zeros from the ids of either file.
    stripped = {id_.lstrip("0"): id_ for id_ in wanted if id_ not in set(listed.station)}
    known = set(wanted)
    listed.index = [k if k in known else stripped.get(k.lstrip("0"), k) for k in listed.station]
    if listed.index.has_duplicates:
        raise InputError(
            f"{path} gives station {listed.index[listed.index.duplicated()][0]} twice."
        )
    return listed


def _set_aside_impossible(reports: pd.DataFrame) -> Mapping[str, int]:
    limits = {**POSSIBLE, "precip_mm": (0, HEAVIEST_HOUR_MM * np.sqrt(reports.precip_hours))}
    counts = {}
    for name, (low, high) in limits.items():
        impossible = (reports[name] < low) | (reports[name] > high)
        if impossible.sum() > reports[name].count() / 2:
            example = reports[name][impossible].iloc[0]
            raise InputError(
                f"Most values of {name} are impossible, as {example:g}. Check the units."
            )
        if impossible.any():
            counts[name] = int(impossible.sum())
            reports.loc[impossible, name] = np.nan
    return counts


def _without_repeats(reports: pd.DataFrame) -> pd.DataFrame:
    """Rows of one station and time may repeat or complete each other, but not disagree."""
    reports = reports.sort_values(["station", "time"], kind="stable", ignore_index=True)
    repeated = reports.duplicated(["station", "time"], keep=False)
    if not repeated.any():
        return reports
    groups = reports[repeated].groupby(["station", "time"])
    conflicts = (groups.nunique() > 1).stack()
    if conflicts.any():
        station, time, name = conflicts.idxmax()
        raise InputError(f"Station {station} has two values of {name} at {time:%Y-%m-%dT%H:%M}.")
    merged = pd.concat([reports[~repeated], groups.first().reset_index()])
    return merged.sort_values(["station", "time"], ignore_index=True)
