"""What a variable is, whatever its provider calls it, and its values in other units."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from isotach.errors import InputError

GRAVITY, WATER_DENSITY = 9.80665, 1000.0
# Each quantity: its CF standard names, and the short names that can mean nothing else.
QUANTITIES = {
    "sea-level pressure": (
        ("air_pressure_at_mean_sea_level", "air_pressure_at_sea_level"),
        ("msl", "slp", "prmsl", "mslp", "psl", "mean_sea_level_pressure"),
    ),
    "surface pressure": (("surface_air_pressure",), ("sp", "ps", "psfc", "surface_pressure")),
    "height": (("geopotential", "geopotential_height"), ("z", "gh", "hgt", "zg", "geopotential")),
    "2 m temperature": ((), ("t2m", "2t", "t2", "tas", "2m_temperature")),
    "10 m eastward wind": ((), ("u10", "10u", "uas", "10m_u_component_of_wind")),
    "10 m northward wind": ((), ("v10", "10v", "vas", "10m_v_component_of_wind")),
    "precipitation": ((), ("tp", "apcp", "total_precipitation", "total_precipitation_6hr")),
}
# These are one quantity only on a stated level: the same names serve for 2 m, 10 m and 100 m.
ON_LEVELS = {
    "temperature": (("air_temperature",), ("t", "air", "ta", "temperature")),
    "eastward wind": (("eastward_wind",), ("u", "uwnd", "ua", "u_component_of_wind")),
    "northward wind": (("northward_wind",), ("v", "vwnd", "va", "v_component_of_wind")),
    "specific humidity": (("specific_humidity",), ("q", "shum", "hus", "specific_humidity")),
    "relative humidity": (("relative_humidity",), ("r", "rhum", "hur", "relative_humidity")),
    "vertical velocity": (
        ("lagrangian_tendency_of_air_pressure",),
        ("omega", "wap", "vertical_velocity"),
    ),
}
# Spellings that pint does not know, or takes for something else, and what they stand for.
SPELLINGS = {
    r"^.*[a-z]\((\w+)\)$": r"\1",  # Hectopascal(hPa)
    r"^(deg(rees?)?[ _]?|°)k(elvin)?$|^k(elvins?)?$": "K",
    r"^(deg(rees?)?[ _]?|°)?c(elsius)?$": "degC",
    r"^(deg(rees?)?[ _]?|°)?f(ahrenheit)?$": "degF",
    r"\bpa(scals?)?\b": "Pa",
    r"\b(h|hecto)pa(scals?)?\b|\b(mb|millibars?)\b": "hPa",
    r"\b(kts?|knots?)\b": "knot",
    r"\bms-1$": "m/s",
    r"^(gpm|m of water equivalent|met(er|re)s?)$": "m",
    r"^\(0 - 1\)$|^fraction$": "1",
    r"\*\*": "^",
}


def quantity(name: str, attrs: Mapping[Any, Any], on_level: bool) -> str | None:
    """A key that is the same for two variables only if they surely hold the same thing."""
    height = float(attrs.get("height", 0))
    known = QUANTITIES | ON_LEVELS if on_level or height else QUANTITIES
    stated, name = attrs.get("standard_name"), name.lower().removesuffix(f"_{height:g}m")
    keys = [key for key, (standard, _) in known.items() if stated in standard]
    named = known if stated in (None, "unknown") else QUANTITIES  # a `t` may be anything
    keys += [key for key, (_, short) in named.items() if name in short]
    if not keys or (keys[0] == "height" and not on_level):
        return None
    return f"{height:g} m {keys[0]}" if keys[0] in ON_LEVELS and not on_level else keys[0]


def same_quantity(one: str, other: str) -> bool:
    """By their names alone."""
    meant = quantity(one, {}, True)
    return one == other or (meant is not None and meant == quantity(other, {}, True))


def ecmwf_units(name: str) -> str | None:
    """In which models that learned from ERA5 give a quantity."""
    meant = quantity(name, {}, True) or ""
    if meant == "height":
        return "m2 s-2" if name in ("z", "geopotential") else "m"
    units = {"pressure": "Pa", "temperature": "K", "wind": "m s-1", "precipitation": "m"}
    return units.get(meant.rpartition(" ")[2])


def is_pressure(units: str) -> bool:
    return _spelled(units) in ("Pa", "hPa", "kPa", "mbar")


def is_metres(units: str) -> bool:
    return _spelled(units) == "m"


@cache
def conversion(name: str, have: str, want: str, is_height: bool = False) -> tuple[float, float]:
    """The factor and the offset that turn values in the units `have` into `want`."""
    if _spelled(have) == _spelled(want):
        return 1.0, 0.0
    from cf_xarray.units import units  # slow to build, and seldom needed

    problem = (
        f"{name} is needed in {want or 'no stated units'}, "
        f"and the data has it in {have or 'no stated units'}."
    )
    if not have or not want:
        raise InputError(
            f"{problem} State the units, as in 'data.units={{{name}:\"{have or want}\"}}'."
        )
    try:
        source, target = (units(_spelled(text)).units for text in (have, want))
        ends = [units.Quantity(value, source) for value in (0.0, 1.0)]
        if source.dimensionality != target.dimensionality:
            # Geopotential is a height, and a mass of water on an area is a depth.
            ratio: Any = GRAVITY * units("m/s^2") if is_height else WATER_DENSITY * units("kg/m^3")
            divides = (ends[1] / ratio).is_compatible_with(target)
            ends = [x / ratio if divides else x * ratio for x in ends]
        zero, one = (float(end.to(target).magnitude) for end in ends)
    except Exception as error:  # pint raises errors of many kinds on text that it cannot parse
        raise InputError(
            f"{problem} The one does not convert to the other. "
            "If a file states the wrong units, data.units replaces them."
        ) from error
    return float(f"{one - zero:.12g}"), zero


def same_dimension(one: str, other: str) -> bool:
    from cf_xarray.units import units

    with suppress(Exception):  # of many kinds, as above
        return bool(
            one and other and units(_spelled(one)).is_compatible_with(units(_spelled(other)))
        )
    return False


def _spelled(text: str) -> str:
    text = text.strip()
    for pattern, spelling in SPELLINGS.items():
        text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
    return text
