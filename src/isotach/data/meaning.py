"""What a variable is, whatever its provider calls it, and its values in other units."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from isotach.errors import InputError

GRAVITY = 9.80665
# Each quantity: its CF standard names, and the short names that can mean nothing else.
QUANTITIES = {
    "sea-level pressure": (
        ("air_pressure_at_mean_sea_level", "air_pressure_at_sea_level"),
        ("msl", "slp", "prmsl", "mslp", "psl", "mean_sea_level_pressure"),
    ),
    "surface pressure": (("surface_air_pressure",), ("sp", "ps", "surface_pressure")),
    "height": (("geopotential", "geopotential_height"), ("z", "gh", "hgt", "zg", "geopotential")),
    "2 m temperature": ((), ("t2m", "2t", "tas", "2m_temperature")),
    "10 m eastward wind": ((), ("u10", "10u", "uas", "10m_u_component_of_wind")),
    "10 m northward wind": ((), ("v10", "10v", "vas", "10m_v_component_of_wind")),
}
# These are one quantity only on a stated level: the same names serve for 2 m, 10 m and 100 m.
ON_LEVELS = {
    "temperature": (("air_temperature",), ("t", "air", "ta", "temperature")),
    "eastward wind": (("eastward_wind",), ("u", "uwnd", "ua", "u_component_of_wind")),
    "northward wind": (("northward_wind",), ("v", "vwnd", "va", "v_component_of_wind")),
}
SPELLINGS = {
    "gpm": "m",
    "mb": "mbar",
    "millibars": "mbar",
    "pascals": "Pa",
    "degk": "K",
    "c": "degC",
    "deg c": "degC",
    "°c": "degC",
}


def quantity(name: str, attrs: Mapping[Any, Any], on_level: bool) -> str | None:
    """A key that is the same for two variables only if they surely hold the same thing."""
    known = QUANTITIES | ON_LEVELS if on_level else QUANTITIES
    stated = attrs.get("standard_name")
    keys = [key for key, (standard, _) in known.items() if stated in standard]
    keys += [key for key, (_, short) in known.items() if name.lower() in short]
    return None if not keys or (keys[0] == "height" and not on_level) else keys[0]


@cache
def conversion(name: str, have: str, want: str, is_height: bool = False) -> tuple[float, float]:
    """The factor and the offset that turn values in the units `have` into `want`."""
    if have == want:
        return 1.0, 0.0
    from cf_xarray.units import units  # slow to build, and seldom needed

    problem = (
        f"{name} is needed in {want or 'no stated units'}, "
        f"and the data has it in {have or 'no stated units'}."
    )
    if not have or not want:
        raise InputError(f"{problem} Give both a units attribute.")
    try:
        source, target = (units(_spelled(text)).units for text in (have, want))
        ends = [units.Quantity(value, source) for value in (0.0, 1.0)]
        if is_height and source.dimensionality != target.dimensionality:
            gravity = units.Quantity(GRAVITY, "m/s^2")
            ends = [x / gravity if target.is_compatible_with("m") else x * gravity for x in ends]
        zero, one = (float(end.to(target).magnitude) for end in ends)
    except Exception as error:  # pint raises errors of many kinds on text that it cannot parse
        raise InputError(f"{problem} The one does not convert to the other.") from error
    return round(one - zero, 12), zero


def _spelled(text: str) -> str:
    return SPELLINGS.get(text.strip().lower(), re.sub(r"\*\*", "^", text))
