"""Open station reports as one table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from isotach.data.tables.isd import ISD
from isotach.data.tables.plain import FLAGS, NUMBERS, PLAIN
from isotach.data.tables.providers import PROVIDERS
from isotach.data.tables.sheets import column_names, plain_name
from isotach.data.tables.text import PLACE_COLUMNS, read_table
from isotach.errors import InputError, listing, require_between
from isotach.paths import Source, find_files
from isotach.progress import say

STATION_COLUMNS = {
    "station": ("numer_sta", "geo_id_wmo", "station_id", "id"),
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
COLUMNS = ["station", "time", "lat", "lon", *NUMBERS[:3], *FLAGS, *NUMBERS[3:]]
THICKEST_FOG_M = 100  # visibility seldom lies below this, and in kilometres seldom above
ORIGIN = ("file", "line", "has_places")  # of a row, while it is being read
HEAVIEST_HOUR_MM = 200  # the limit on a total grows with the root of its period


def open_observations(
    path: Source,
    stations: Source | None = None,
    utc_offset: float | None = None,
    *,
    columns: Sequence[str] = (),
) -> pd.DataFrame:
    """Read plain tables, daily totals, SYNOP, ECCC, ASOS or ISD. What was not observed is missing.

    `precip_mm` fell in the `precip_hours` that end at `time`, which is UTC. `attrs["set_aside"]`
    counts the impossible values that were made missing, and `attrs["names"]` names the stations.
    Stations that should have a position and have none are left out, and counted there too.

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
    reports = reports.reindex(columns=[*COLUMNS, *further, "name", *ORIGIN])
    names = reports.dropna(subset="name").drop_duplicates("station").set_index("station")["name"]
    if stations is not None:
        places = _places(stations, reports.station.unique())
        for axis in ("lat", "lon"):
            reports[axis] = reports.station.map(places[axis]).fillna(reports[axis])
        names = places["name"].dropna().combine_first(names)
    if (misplaced := reports.station[(reports.lat.abs() > 90) | (reports.lon.abs() > 360)]).size:
        raise InputError(f"Station {misplaced.iloc[0]} has an impossible latitude or longitude.")
    reports, set_aside = _placed(reports, stations)
    _require_metres(reports)
    set_aside |= _set_aside_impossible(reports)
    reports["precip_hours"] = reports.precip_hours.where(reports.precip_mm.notna())
    reports = _without_repeats(reports.drop(columns=["name", *ORIGIN]))
    reports = reports.astype(dict.fromkeys(FLAGS, "boolean"))
    reports.attrs = {"set_aside": set_aside, "names": names.to_dict()}
    return reports


def _reports(file: Path, utc_offset: float | None, further: Sequence[str]) -> pd.DataFrame:
    named = column_names(file)
    provider = next((x for x in (PLAIN, *PROVIDERS, ISD) if named & set(x.signs)), PLAIN)
    own = {plain_name(name): name for name in further}
    table = read_table(file, STATION_COLUMNS | dict(provider.columns) | dict.fromkeys(own, ()))
    table.require("station")
    station = table.text("station")
    if station.hasnans:
        table.refuse("station", "", "a station")
    columns = provider.read(table, utc_offset)
    columns |= {name: table.numbers(key) for key, name in own.items() if key in table}
    if columns.keys() == {"time"}:
        raise InputError(f"{file} has none of the columns {listing((*NUMBERS, *FLAGS, *further))}.")
    superseded = columns.pop("superseded", None)
    name = table.text("name") if "name" in table else None
    places = {axis: table.numbers(axis) for axis in PLACE_COLUMNS}
    reports = pd.DataFrame({"station": station.astype(str), "name": name, **places, **columns})
    reports = reports.assign(file=file, line=table.lines, has_places="lat" in table)
    return reports if superseded is None else reports[~superseded]


def open_places(path: Source, *required: str) -> pd.DataFrame:
    """A table of lat and lon, with each place's station and name if it gives them."""
    frames = []
    for table in (read_table(file, STATION_COLUMNS) for file in find_files(path)):
        table.require(*required, *PLACE_COLUMNS)
        names = {name: table.text(name) if name in table else None for name in ("station", "name")}
        frames.append(pd.DataFrame(names | {axis: table.numbers(axis) for axis in PLACE_COLUMNS}))
    return pd.concat(frames)


def _places(path: Source, wanted: np.ndarray) -> pd.DataFrame:
    listed = open_places(path, "station").dropna(subset="station").drop_duplicates()
    # A spreadsheet may have stripped the leading zeros from the ids of either file.
    stripped = {id_.lstrip("0"): id_ for id_ in wanted if id_ not in set(listed.station)}
    known = set(wanted)
    listed.index = [k if k in known else stripped.get(k.lstrip("0"), k) for k in listed.station]
    if listed.index.has_duplicates:
        raise InputError(
            f"{path} gives station {listed.index[listed.index.duplicated()][0]} twice."
        )
    return listed


def _placed(reports: pd.DataFrame, stations: Source | None) -> tuple[pd.DataFrame, dict[str, int]]:
    """Fill in a fixed station's blank positions, and leave out the stations that have none."""
    blank = reports.lat.isna() | reports.lon.isna()
    if blank.all() and stations is not None:
        examples = listing(reports.station.unique(), 5)
        raise InputError(f"{stations} lists none of the stations, such as {examples}.")
    if blank.all() or not blank.any():
        return reports, {}
    places = reports.loc[~blank, ["station", "lat", "lon"]].drop_duplicates()
    fixed = places.drop_duplicates("station", keep=False).set_index("station")
    reports = reports.fillna({axis: reports.station.map(fixed[axis]) for axis in PLACE_COLUMNS})
    lost = ~reports.station.isin(places.station) & (reports.has_places | (stations is not None))
    if not lost.any():
        return reports, {}
    first = reports[lost].drop_duplicates("station")
    examples = listing((f"{x.station} in {x.file} line {x.line}" for x in first.itertuples()), 3)
    reason = f"the stations, for having no position ({examples})"
    say(f"Left out: {len(first)} of {reason}.")
    return reports[~lost].copy(), {reason: len(first)}


def _require_metres(reports: pd.DataFrame) -> None:
    """Of the whole table, and of each station that has too many reports to be in one fog."""
    visibility = reports.visibility_m.where(reports.visibility_m > 0)
    by_station = visibility.groupby(reports.station).agg(["max", "count"])
    foggy = by_station.index[(by_station["max"] < THICKEST_FOG_M) & (by_station["count"] >= 100)]
    is_one_fog = visibility.count() < 100 and (visibility.dropna() == 50).all()  # METAR's least
    if len(foggy) or (visibility.quantile(0.9) < THICKEST_FOG_M and not is_one_fog):
        where = f" at station {foggy[0]}" if len(foggy) else ""
        raise InputError(
            f"Nearly every visibility{where} is below {THICKEST_FOG_M} m, so it is likely in "
            "kilometres or miles. Name the column visibility_km or visibility_mi."
        )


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
