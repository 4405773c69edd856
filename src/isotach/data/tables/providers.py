"""The layouts in which weather services deliver station reports."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from isotach.data.tables.dates import times_in
from isotach.data.tables.text import Table
from isotach.errors import InputError

FREEZING_K = 273.15
MILE, FOOT, KNOT = 1609.344, 0.3048, 1852 / 3600
UNLIMITED_M = 22_000.0  # the ceiling when no layer covers most of the sky, as NOAA codes it
LAYERS = range(1, 5)
Columns = dict[str, Any]


class Provider(NamedTuple):
    """`signs` are columns that only its files have. `read` takes the table and `utc_offset`."""

    signs: Collection[str]
    columns: Mapping[str, Collection[str]]
    read: Callable[[Table, float | None], Columns]


def whole_number_id(table: Table, digits: int) -> pd.Series:
    """A spreadsheet takes these ids for numbers."""
    codes, ids = pd.factorize(table.text("station"))
    ids = ids.str.removesuffix(".0")
    return pd.Series(ids.where(~ids.str.isdigit(), ids.str.zfill(digits)).astype(str)[codes])


def require_utc(table: Table, utc_offset: float | None, layout: str) -> None:
    if utc_offset:
        raise InputError(f"{table.file} is {layout}, whose times are UTC. Leave utc_offset out.")


def wind_components(speed: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eastward and northward, of a wind that comes from `degrees`."""
    whence = np.deg2rad(np.where(speed == 0, 0, degrees))  # a calm has no direction
    return -speed * np.sin(whence), -speed * np.cos(whence)


def _direction(degrees: np.ndarray) -> np.ndarray:
    """Weather services write north as 360, and 0 for a calm or a variable wind."""
    return np.where(degrees == 0, np.nan, degrees)


def _synop(table: Table, utc_offset: float | None) -> Columns:
    require_utc(table, utc_offset, "SYNOP")
    table.require("date")
    rain, weather = table.numbers("rr3"), table.numbers("ww")  # WMO table 4677
    known = (weather >= 0) & (weather < 100)
    station, time = whole_number_id(table, 5), times_in(table, "date")[0]
    corrected = np.zeros(len(time), bool)
    if "insert_time" in table:
        entered = table.text("insert_time").fillna("")
        corrected = (entered < entered.groupby([station, time]).transform("max")).to_numpy(bool)
    return {
        "station": station,
        "time": time,
        "superseded": corrected,
        "visibility_m": table.numbers("vv"),
        "precip_mm": np.where(rain == -0.1, 0, rain),  # a trace
        "precip_hours": 3.0,
        "precipitating": np.where(known, weather >= 50, np.nan),
        "freezing_drizzle": np.where(known, np.isin(weather, (56, 57)), np.nan),
        "msl_pa": table.numbers("pmer"),
        "temperature_k": table.numbers("t"),
        "dew_point_k": table.numbers("td"),
        "wind_speed_ms": table.numbers("ff"),
        "wind_direction_deg": _direction(table.numbers("dd")),
        "gust_ms": np.fmax(table.numbers("raf10"), table.numbers("rafper")),
        "ceiling_m": _synop_ceiling(table),
    }


def _synop_ceiling(table: Table) -> np.ndarray:
    oktas = np.array([table.numbers(f"nnuage{k}") for k in LAYERS])
    bases = np.array([table.numbers(f"hnuage{k}") for k in LAYERS])
    open_sky = (table.numbers("n") <= 50) | (np.fmax.reduce(oktas) < 5)  # n is in per cent
    return _ceiling(oktas >= 5, bases, open_sky)


def _ceiling(covering: np.ndarray, bases: np.ndarray, reported: np.ndarray) -> np.ndarray:
    """The base of the lowest layer that covers most of the sky, from (layer, report) arrays."""
    lowest = np.fmin.reduce(np.where(covering, bases, np.nan))
    return np.where(reported & ~covering.any(0), UNLIMITED_M, lowest)


def _present_weather(table: Table, visibility: np.ndarray, falling: str, drizzle: str) -> Columns:
    """Where visibility was reported, an empty entry means that nothing was happening."""
    if "weather" not in table:
        return {"precipitating": np.nan, "freezing_drizzle": np.nan}
    codes, entries = pd.factorize(table.text("weather").fillna("").str.lower())

    def says(pattern: str) -> np.ndarray:
        return np.array([bool(re.search(pattern, entry)) for entry in entries])[codes]

    known = np.isfinite(visibility) | ~says(r"^(|na|nd|m|null)$")
    flags = {"precipitating": says(falling), "freezing_drizzle": says(drizzle)}
    return {name: np.where(known, values, np.nan) for name, values in flags.items()}


def _eccc(table: Table, utc_offset: float | None) -> Columns:
    if "utc" not in table:
        table.require("local")
        if utc_offset is None:
            raise InputError(
                f"{table.file} is in local standard time. Give utc_offset, such as -5 for Toronto."
            )
    time, dates_alone = (
        times_in(table, "utc") if "utc" in table else times_in(table, "local", utc_offset or 0)
    )
    if dates_alone and len(time) > 1 and "temperature" not in table:
        raise InputError(f"{table.file} is not one of ECCC's hourly files.")
    visibility = 1000 * table.numbers("visibility")
    falling = r"rain|drizzle|(?<!blowing )(?<!drifting )snow|pellet|hail|crystals"
    falling += r"|pluie|bruine|(?<!chasse-)neige|grésil|granules|grêle|cristaux"
    return _present_weather(table, visibility, falling, r"freezing drizzle|bruine[^,]*verglaç") | {
        "station": whole_number_id(table, 7),
        "time": time,
        "visibility_m": visibility,
        "precip_mm": table.numbers("precip"),
        "precip_hours": 1.0,
        "msl_pa": np.nan,  # the files give only the station's own pressure
        "temperature_k": table.numbers("temperature") + FREEZING_K,
        "dew_point_k": table.numbers("dew_point") + FREEZING_K,
        "wind_speed_ms": table.numbers("wind_speed") / 3.6,
        "wind_direction_deg": _direction(10 * table.numbers("wind_direction")),
    }


def _asos(table: Table, utc_offset: float | None) -> Columns:
    table.require("valid")
    time = times_in(table, "valid", utc_offset or 0)[0]
    station = table.text("station").str.upper().str.rstrip(".")
    _require_metar_times(table, time)
    visibility, pressure = MILE * table.numbers("vsby"), 100 * table.numbers("mslp")
    falling = r"(?<!\S)[+-]?(?!vc|bl|dr)[a-z]*?(dz|ra|sn|sg|pl|gr|gs|ic|up)"
    weather = _present_weather(table, visibility, falling, r"fz[a-z]*dz")
    gauge, size = ("p01i", 25.4) if "p01i" in table else ("p01m", 1.0)
    amounts = size * np.round(table.numbers(gauge, {"t": 0.0}), 3)  # a trace may also be 0.0001
    reports = pd.DataFrame(
        {"minute": time.minute, "amounts": amounts, "falling": weather["precipitating"]}
    )
    months = [station, time.year, time.month]
    # Special reports repeat the running total of the hour. The routine one closes it.
    evidence = np.isfinite(amounts) * 1.0 + np.isfinite(pressure)
    votes = (
        pd.Series(evidence).groupby([*months, reports.minute]).transform("sum") + time.minute / 100
    )
    routine = votes == votes.groupby(months).transform("max")
    # Outside the United States no amounts are measured, and the archive gives zeros.
    by_station = reports.groupby(station)
    unmeasured = (by_station.amounts.transform("max") == 0) & (
        by_station.falling.transform("sum") > 0
    )
    traces = (
        table.text(gauge).isin(["T", "t"]).groupby(station).transform("any")
        if gauge in table
        else False
    )
    wind, gust = _speed(table, "sknt", "sped"), _speed(table, "gust", "gust_mph")
    return weather | {
        "time": time,
        "visibility_m": visibility,
        "precip_mm": np.where(routine & (traces | ~unmeasured), amounts, np.nan),
        "precip_hours": 1.0,
        "msl_pa": pressure,
        "temperature_k": _kelvin(table, "tmpc", "tmpf"),
        "dew_point_k": _kelvin(table, "dwpc", "dwpf"),
        "wind_speed_ms": wind,
        "wind_direction_deg": _direction(table.numbers("drct")),
        # A METAR gives no gust when the wind is steady.
        "gust_ms": np.fmax(gust, wind) if "gust" in table or "gust_mph" in table else gust,
        "ceiling_m": _asos_ceiling(table),
        "station": station.astype(str),
        "superseded": pd.MultiIndex.from_arrays([station, time]).duplicated("last"),  # corrected
    }


def _kelvin(table: Table, celsius: str, fahrenheit: str) -> np.ndarray:
    degrees = table.numbers(celsius) if celsius in table else (table.numbers(fahrenheit) - 32) / 1.8
    return degrees + FREEZING_K


def _speed(table: Table, knots: str, mph: str) -> np.ndarray:
    return KNOT * table.numbers(knots) if knots in table else MILE / 3600 * table.numbers(mph)


def _asos_ceiling(table: Table) -> np.ndarray | float:
    if "skyc1" not in table:
        return np.nan
    layers = [k for k in LAYERS if f"skyc{k}" in table]
    covers = [table.text(f"skyc{k}").str.upper() for k in layers]
    covering = np.array([cover.isin(["BKN", "OVC", "VV"]) for cover in covers])
    bases = FOOT * np.array([table.numbers(f"skyl{k}") for k in layers])
    open_sky = covers[0].isin(["CLR", "SKC", "NSC", "NCD", "FEW", "SCT"]).to_numpy()
    return _ceiling(covering, bases, open_sky)


def _require_metar_times(table: Table, time: pd.DatetimeIndex) -> None:
    """The archive gives times in any zone that was asked for. The raw report's are UTC."""
    if "metar" in table:
        hours = pd.to_numeric(table.text("metar").str.extract(r"\b\d\d(\d\d)\d\dZ")[0])
        stated = hours.to_numpy(float, na_value=np.nan)
        if (np.isfinite(stated) & (stated != time.hour)).sum() > 0.1 * np.isfinite(stated).sum():
            raise InputError(
                f"{table.file}: the times are not those of the METARs. Download them in UTC, or "
                "give the utc_offset of a zone with no summer time."
            )


ECCC_STATION = ("climate_id", "climate_identifier", "id_climatologique")
PROVIDERS = (
    Provider(
        ("pmer", "rr3", "vv", "ww", "geo_id_wmo", "raf10"),
        dict.fromkeys(("vv", "rr3", "pmer", "t", "ww", "td", "dd", "ff", "n"), ())
        | dict.fromkeys(("raf10", "rafper", "insert_time"), ())
        | {"date": ("validity_time",)}
        | {f"{name}{k}": () for name in ("nnuage", "hnuage") for k in LAYERS},
        _synop,
    ),
    Provider(
        ECCC_STATION,
        {
            "station": ECCC_STATION,
            "name": ("station_name", "nom_de_la_station"),
            "lat": ("latitude_y", "latitude", "y", "latitude_decimal_degrees"),
            "lon": ("longitude_x", "longitude", "x", "longitude_decimal_degrees"),
            "utc": ("date_time_utc", "date_heure_utc", "utc_date"),
            "local": ("date_time_lst", "date_time", "date_heure_hnl", "date_heure", "local_date"),
            "temperature": ("temp_c", "temp"),
            "dew_point": ("dew_point_temp_c", "point_de_rosée_c", "dew_point_temp"),
            "wind_speed": ("wind_spd_km_h", "vit_du_vent_km_h"),
            "wind_direction": ("wind_dir_10s_deg", "dir_du_vent_10s_deg"),
            "visibility": ("visibility_km", "visibilité_km"),
            "precip": ("precip_amount_mm", "hauteur_de_précip_mm", "precip_amount"),
            "weather": ("temps", "weather_eng_desc", "weather_fre_desc"),
        },
        _eccc,
    ),
    Provider(
        ("vsby", "p01i", "p01m", "tmpf", "tmpc", "sknt", "wxcodes"),
        dict.fromkeys(("vsby", "p01i", "tmpf", "mslp", "metar"), ())
        | dict.fromkeys(("dwpf", "sknt", "drct", "gust"), ())
        | dict.fromkeys(("tmpc", "dwpc", "p01m", "sped", "gust_mph"), ())
        | {f"{name}{k}": () for name in ("skyc", "skyl") for k in LAYERS}
        | {"valid": ("valid_utc", "valid_utc_timezone"), "weather": ("wxcodes", "presentwx")},
        _asos,
    ),
)
