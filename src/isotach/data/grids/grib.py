"""GRIB 1 and 2. cfgrib reads one hypercube at a time, so messages are first sorted into them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cfgrib
import eccodes
import numpy as np
import xarray as xr

from isotach.errors import InputError

PLACE = "place"  # in a variable's encoding: its kind of level, which tells namesakes apart
SHARED = ("paramId", "typeOfLevel", "stepType", "gridType", "numberOfPoints")
CODES = {1: ("indicatorOfParameter",), 2: ("discipline", "parameterCategory", "parameterNumber")}


def open_grib(file: Path, cache: Path) -> list[xr.Dataset]:
    """One dataset for each variable and kind of level."""
    options: dict[str, Any] = {"indexpath": f"{cache}.{{short_hash}}.idx", "errors": "raise"}
    parts: list[xr.Dataset] = []
    try:
        for keys, messages in _hypercubes(file).items():
            settings: dict[str, Any] = options | {"filter_by_keys": dict(keys)}
            cube = xr.open_dataset(
                file, engine="cfgrib", decode_timedelta=True, cache=False, **settings
            )
            (field,) = cube.data_vars.values()
            if field.size < messages * dict(keys)["numberOfPoints"]:
                raise InputError(f"{file} holds {field.name} twice for one time and level.")
            parts += _by_place(field, dict(keys))
    except (eccodes.GribInternalError, cfgrib.DatasetBuildError, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{file} is truncated, or cannot be read as GRIB: {cause}") from error
    if not parts:
        raise InputError(f"{file} holds no GRIB message.")
    return parts


def _hypercubes(file: Path) -> dict[tuple[tuple[str, Any], ...], int]:
    counts: dict[tuple[tuple[str, Any], ...], int] = {}
    for _, message in cfgrib.FileStream(str(file), errors="raise").items():
        names = SHARED + (() if message["paramId"] else CODES[message["edition"]])
        keys = tuple((name, message[name]) for name in names)
        counts[keys] = counts.get(keys, 0) + 1
    return counts


def _by_place(field: xr.DataArray, keys: dict[str, Any]) -> Iterator[xr.Dataset]:
    """Pressure levels stay one variable. Every other level becomes a variable of its own."""
    kind, step = (
        keys["typeOfLevel"],
        "" if keys["stepType"] == "instant" else f"_{keys['stepType']}",
    )
    if field.name == "unknown":
        field = field.rename("_".join(["unknown", *map(str, list(keys.values())[len(SHARED) :])]))
    if kind.startswith("isobaricIn"):
        hectopascals = field[kind].variable / (100 if kind == "isobaricInPa" else 1)
        field = field.assign_coords({kind: hectopascals}).rename({kind: "level"})
        field.level.attrs = {"units": "hPa", "positive": "down", "standard_name": "air_pressure"}
        places = {step: field}
    elif kind in field.dims:
        places = {
            f"_{kind}{x:g}{step}": field.sel({kind: x}, drop=True) for x in field[kind].values
        }
    else:
        value = float(field[kind]) if kind in field.coords else 0
        suffix = f"_{kind}{f'{value:g}' if np.isfinite(value) and value else ''}{step}"
        places = {suffix: field.drop_vars(kind, errors="ignore")}
    for place, own in places.items():
        own.encoding[PLACE] = place
        yield own.to_dataset()
