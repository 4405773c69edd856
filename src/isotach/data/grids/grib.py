"""GRIB 1 and 2. One pass lists the messages, and each becomes a tile that is decoded on demand."""

import json
import threading
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cfgrib
import eccodes
import numpy as np
import xarray as xr
from cfgrib.cfmessage import from_grib_date_time, from_grib_step
from cfgrib.dataset import build_geography_coordinates
from cfgrib.messages import MISSING_VAUE_INDICATOR as MISSING

from isotach.data.grids.coordinates import standardize
from isotach.data.grids.lazy import Keys, as_slice, lazy
from isotach.data.grids.tiles import Tile
from isotach.data.grids.totals import MEAN, SUM
from isotach.data.times import HOUR
from isotach.errors import InputError
from isotach.files import write_text

CODES = {1: ("indicatorOfParameter",), 2: ("discipline", "parameterCategory", "parameterNumber")}
ATTRIBUTES = {"units": "units", "long_name": "name", "standard_name": "cfName"}
METHODS = {"accum": SUM, "avg": MEAN, "max": "time: maximum", "min": "time: minimum"}
LEVEL_ATTRS = {"units": "hPa", "positive": "down", "standard_name": "air_pressure"}
HECTOPASCALS = {"isobaricInhPa": 1, "isobaricInPa": 100}
PLAIN_PRODUCTS = (0, 1, 8, 11)  # GRIB 2 templates of single runs and of members
STATISTICS = {0: "_mean", 2: "_spread", 4: "_spread"}  # of an ensemble: code table 4.7
# ECMWF's GRIB 1 gives no window to rain, snow, evaporation, runoff and fluxes of energy.
SINCE_THE_START = {*range(142, 145), 146, 147, 169, *range(175, 180), 182, 205, 212, 228}
DECODING = threading.Lock()  # ecCodes keeps state for messages of several fields


class Header(NamedTuple):
    offset: Any
    parameter: str
    grid: str
    start: int
    lead: int
    window: int | None
    member: int | None
    level: float | None  # of pressure; any other is part of the place
    place: list[str]
    data_type: str


def grib_tiles(file: Path, cache: Path) -> tuple[list[Tile], dict[str, str]]:
    """The tiles, and why any variable has none."""
    try:
        index = _index(file, cache.with_suffix(".json"))
        headers = [Header(*row) for row in index["messages"]]
        return _tiles(file, headers, index["parameters"])
    except (eccodes.GribInternalError, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{file} is truncated, or cannot be read as GRIB: {cause}") from error


def _index(file: Path, cache: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        index = json.loads(cache.read_bytes())
        if index["columns"] == list(Header._fields):
            return index
    index = {"columns": Header._fields, "messages": [], "parameters": {}}
    with DECODING:
        for offset, message in cfgrib.FileStream(str(file), errors="raise").items():
            header = _header(offset, message)
            index["messages"].append(header)
            if header.parameter not in index["parameters"]:
                index["parameters"][header.parameter] = _describe(message, header.parameter)
    with suppress(OSError):  # it only saves time
        write_text(cache, json.dumps(index))
    return index


def _header(offset: Any, message: cfgrib.Message) -> Header:
    number, edition, statistic = message["paramId"], message["edition"], message["stepType"]
    parameter = str(number or "_".join(["unknown", *(str(message[key]) for key in CODES[edition])]))
    lead, window = round(HOUR * from_grib_step(message)), None
    if statistic in ("accum", "avg"):
        window = lead - round(HOUR * from_grib_step(message, "startStep:int"))
    if edition == 1 and number in SINCE_THE_START and statistic in ("instant", "accum"):
        is_era5_land = message.get("marsClass") == "l5"
        statistic, window = "accum", lead if is_era5_land or not window else window
    level, place = _level(message)
    data_type = message.get("dataType", "")
    return Header(
        offset,
        parameter,
        message.get("md5GridSection") or str(message["numberOfPoints"]),
        from_grib_date_time(message),
        lead,
        window,
        message.get("number", 0 if data_type == "cf" else None),
        level,
        [place, "" if statistic == "instant" else f"_{statistic}", _product(message, data_type)],
        data_type,
    )


def _level(message: cfgrib.Message) -> tuple[float | None, str]:
    """Pressure levels make one variable. Every other level or layer is a variable of its own."""
    kind, value = message["typeOfLevel"], message.get("level:float", 0)
    if kind in HECTOPASCALS:
        return value / HECTOPASCALS[kind], ""
    if kind == "unknown":
        kind = f"level{message.get('levelType')}_"
    if kind.endswith("Layer"):
        return None, f"_{kind}{message['topLevel:float']:g}-{message['bottomLevel:float']:g}"
    return None, f"_{kind}{value:g}" if 0 < abs(value) < 2**31 - 1 else f"_{kind}"


def _product(message: cfgrib.Message, data_type: str) -> str:
    if message.get("productDefinitionTemplateNumber", 0) in PLAIN_PRODUCTS:
        return {"em": "_mean", "es": "_spread"}.get(data_type, "")
    if (code := message.get("derivedForecast:int")) is not None:
        return STATISTICS.get(code, f"_statistic{code}")
    if (percentile := message.get("percentileValue")) is not None:
        return f"_p{percentile}"
    return "" if message.get("probabilityType") is None else "_probability"


def _describe(message: cfgrib.Message, parameter: str) -> dict[str, Any]:
    attrs = {ours: message.get(key, "unknown") for ours, key in ATTRIBUTES.items()}
    attrs = {key: value for key, value in attrs.items() if value != "unknown"}
    name = message["cfVarName"] if parameter.isdigit() else parameter
    name = message["shortName"] if name == "unknown" else name
    keys = {f"GRIB_{key}": message.get(key, 0) for key in ("paramId", "uvRelativeToGrid")}
    return {"name": name, "attrs": attrs | keys}


def _tiles(
    file: Path, headers: list[Header], parameters: dict[str, Any]
) -> tuple[list[Tile], dict[str, str]]:
    data_types, grids, tiles, unread = defaultdict(set), {}, [], {}
    for header in headers:
        data_types[_identity(header)].add(header.data_type)
        if header.grid not in grids:
            grids[header.grid] = _grid(file, header.offset)
    for header in headers:
        name, attrs = parameters[header.parameter].values()
        if (grid := grids[header.grid]) is None:
            unread[name] = f"{name} in {file} has no latitude and longitude; it may be spectral."
            continue
        plane, points = grid
        level, statistic, product = header.place
        if len(rivals := data_types[_identity(header)]) > 1:
            # Such as an analysis beside the forecast's first step, which keeps the name.
            kept = min(rivals, key=lambda kind: (kind not in ("cf", "pf"), kind != "fc", kind))
            product += f"_{header.data_type}" * (header.data_type != kept)
        if method := METHODS.get(statistic[1:]):
            attrs = attrs | {"cell_methods": method}
        labels: dict[Hashable, np.ndarray] = {
            "reference_time": np.array([header.start * 10**9], "M8[ns]"),
            "lead": np.array([header.lead * 10**9], "m8[ns]"),
        }
        for dim, label in {"member": header.member, "level": header.level}.items():
            labels |= {} if label is None else {dim: np.array([label])}
        read = partial(_decode, file, header.offset, points.values)
        values, place = lazy(points.sizes, np.float32, read, attrs), (level, statistic, product)
        tiles.append(
            Tile(name, values, labels, plane, str(file), place, header.window, LEVEL_ATTRS)
        )
    return tiles, unread


def _identity(header: Header) -> tuple[Any, ...]:
    return *header[1:-2], *header.place


def _message(file: Path, offset: Any) -> cfgrib.Message:
    return cfgrib.FileStream(str(file))[tuple(offset) if isinstance(offset, list) else offset]


def _grid(file: Path, offset: Any) -> tuple[xr.Dataset, xr.Variable] | None:
    """The coordinates in our order, and for each point its position in a message."""
    with DECODING, suppress(InputError, eccodes.GribInternalError):
        message = _message(file, offset)
        dims, shape, axes = build_geography_coordinates(message, ["geography"], "ignore")
        coords = {name: (x.dimensions, x.data, x.attributes) for name, x in axes.items()}
        points = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        if len(shape) == 2 and message.get("alternativeRowScanning"):
            points[1::2] = points[1::2, ::-1]
        grid = standardize(xr.Dataset({"point": (dims, points)}, coords), str(file))
        return grid.drop_vars("point"), grid.point.variable.astype(np.int32)
    return None


def _decode(file: Path, offset: Any, points: np.ndarray, keys: Keys) -> np.ndarray:
    try:
        with DECODING:
            values = np.atleast_1d(_message(file, offset)["values"])
    except (eccodes.GribInternalError, EOFError) as error:
        raise InputError(f"{file} has a message that cannot be decoded: {error}") from error
    for axis, index in enumerate(keys.values()):
        points = points[(slice(None),) * axis + (as_slice(index),)]
    values = values[points]
    return np.where(values == MISSING, np.nan, values)
