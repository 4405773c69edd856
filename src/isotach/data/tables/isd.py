"""NOAA's Integrated Surface Database. A cell holds a value, a quality code and more, as +0052,1."""

import numpy as np
import pandas as pd

from isotach.data.tables.dates import times_in
from isotach.data.tables.providers import (
    FREEZING_K,
    UNLIMITED_M,
    Columns,
    Provider,
    require_utc,
    whole_number_id,
)
from isotach.data.tables.text import Table

SUSPECT = ("2", "3", "6", "7")  # quality codes
RAIN = [f"aa{k}" for k in range(1, 5)]
BY_HAND, AUTOMATIC = [f"mw{k}" for k in range(1, 8)], [f"aw{k}" for k in range(1, 5)]
SUMMARIES, SPECIAL = ("SOD", "SOM"), "FM-16"
RANKS = {"FM-12": 0, "FM-15": 1}  # SYNOP has tenths of a degree, and METAR may not


def _part(table: Table, name: str, at: int, quality: int | None, missing: int) -> np.ndarray:
    """One number of a cell, by its position and that of its quality code."""
    if name not in table:
        return table.numbers(name)
    codes, words = table.distinct(name)
    parts = words.str.split(",", expand=True).reindex(columns=range(6))
    values = pd.to_numeric(parts[at], errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := (words != "") & (np.isnan(values) | parts[1].isna())).any():
        table.refuse(name, words[bad].iloc[0], "as NOAA writes it")
    suspect = quality is not None and parts[quality].isin(SUSPECT).to_numpy()
    return np.where((values == missing) | suspect, np.nan, values)[codes]


def _marked(table: Table, name: str, pattern: str) -> np.ndarray:
    if name not in table:
        return np.zeros(len(table.columns), bool)
    return table.text(name).fillna("").str.contains(pattern).to_numpy(bool)


def _rain(table: Table) -> Columns:
    """Each report's total over its shortest period. A special report's is only a running one."""
    depths = np.array([_part(table, name, 1, 3, 9999) for name in RAIN]) / 10
    hours = np.array([_part(table, name, 0, None, 99) for name in RAIN])
    usable = np.isfinite(depths) & (hours > 0) & ~_marked(table, "report_type", SPECIAL)
    chosen = np.where(usable, hours, np.inf).argmin(0), np.arange(len(table.columns))
    totals = {"precip_mm": depths, "precip_hours": hours}
    return {name: np.where(usable, values, np.nan)[chosen] for name, values in totals.items()}


def _weather(table: Table, station: pd.Series, visibility: np.ndarray) -> Columns:
    """WMO tables 4677 and 4680. At a station that reports weather, no entry means none."""
    observed, sensed = (
        np.array([_part(table, k, 0, 1, -1) for k in x]) for x in (BY_HAND, AUTOMATIC)
    )
    coded = np.isfinite(observed).any(0) | np.isfinite(sensed).any(0)
    reports_weather = pd.Series(coded).groupby(station.to_numpy()).transform("any").to_numpy()
    known = coded | (np.isfinite(visibility) & reports_weather)
    falling = (observed >= 50).any(0) | np.isin(sensed, [*range(40, 90), 92, 93, 95, 96]).any(0)
    drizzle = np.isin(observed, (56, 57)).any(0) | np.isin(sensed, (54, 55, 56)).any(0)
    flags = {"precipitating": falling, "freezing_drizzle": drizzle}
    return {name: np.where(known, values, np.nan) for name, values in flags.items()}


def _isd(table: Table, utc_offset: float | None) -> Columns:
    require_utc(table, utc_offset, "ISD")
    table.require("date")
    station, visibility = whole_number_id(table, 11), _part(table, "vis", 0, 1, 999999)
    wind = np.where(_marked(table, "wnd", ",C,"), 0, _part(table, "wnd", 3, 4, 9999) / 10)
    # A METAR gives no gust when the wind is steady.
    steady = _marked(table, "report_type", "FM-1[56]") & ("oc1" in table)
    ceiling = _part(table, "cig", 0, 1, 99999)
    reports = pd.DataFrame(
        {
            "station": station,
            "time": times_in(table, "date")[0],
            "lat": table.numbers("lat"),
            "lon": table.numbers("lon"),
            "visibility_m": visibility,
            "msl_pa": 10 * _part(table, "slp", 0, 1, 99999),
            "temperature_k": _part(table, "tmp", 0, 1, 9999) / 10 + FREEZING_K,
            "dew_point_k": _part(table, "dew", 0, 1, 9999) / 10 + FREEZING_K,
            "wind_speed_ms": wind,
            "wind_direction_deg": _part(table, "wnd", 0, 1, 999),
            "gust_ms": np.fmax(
                _part(table, "oc1", 0, 1, 9999) / 10, np.where(steady, wind, np.nan)
            ),
            "ceiling_m": np.where(
                np.isnan(ceiling) & _marked(table, "cig", "Y$"), UNLIMITED_M, ceiling
            ),
            **_rain(table),
            **_weather(table, station, visibility),
        }
    )
    # Reports of several kinds share a time. Each value comes from the first kind that has it.
    kinds = table.text("report_type") if "report_type" in table else pd.Series("", reports.index)
    summary = kinds.isin(SUMMARIES).to_numpy()
    ranked = reports.iloc[np.argsort(kinds.map(RANKS).fillna(2).to_numpy(), kind="stable")]
    merged = ranked[~summary[ranked.index]].groupby(["station", "time"]).transform("first")
    return {**reports, **merged.reindex(reports.index), "superseded": summary}


ISD = Provider(
    ("wnd", "cig", "aa1", "report_type"),
    dict.fromkeys(("date", "report_type", "wnd", "cig", "vis", "tmp", "dew", "slp", "oc1"), ())
    | dict.fromkeys((*RAIN, *BY_HAND, *AUTOMATIC), ()),
    _isd,
)
