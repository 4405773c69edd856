"""GRIB 1 and 2. One pass lists the messages, and each is decoded on demand."""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from operator import attrgetter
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
from isotach.data.grids.tiles import Labels, Tile
from isotach.data.grids.totals import MEAN, SUM
from isotach.data.times import HOUR
from isotach.errors import InputError
from isotach.files import write_text

CODES = {1: ("indicatorOfParameter",), 2: ("discipline", "parameterCategory", "parameterNumber")}
ATTRIBUTES = {"units": "units", "long_name": "name", "standard_name": "cfName"}
METHODS = {"accum": SUM, "avg": MEAN, "max": "time: maximum", "min": "time: minimum"}
LEVELS = {"units": "hPa", "positive": "down", "standard_name": "air_pressure"}
HECTOPASCALS = {"isobaricInhPa": 1, "isobaricInPa": 100}
PLAIN_PRODUCTS = (0, 1, 8, 11)  # GRIB 2 templates of single runs and of members
STATISTICS = {0: "_mean", 2: "_spread", 4: "_spread"}  # of an ensemble: code table 4.7
# ECMWF's GRIB 1 gives no window to rain, snow, evaporation, runoff and fluxes of energy.
SINCE_THE_START = {*range(142, 145), 146, 147, 169, *range(175, 180), 182, 205, 212, 228}
FORECASTS = ("cf", "fc", "pf")
LABELS = attrgetter("start", "lead", "member", "level")
KINDS = {"reference_time": "M8[s]", "lead": "m8[s]", "member": "i8", "level": "f8"}
GRIDS: dict[str, tuple[xr.Dataset, xr.Variable]] = {}  # by checksum; they take long to work out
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
        message["md5GridSection"],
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
    variables, tiles, unread = defaultdict(list), [], {}
    for header in headers:
        variables[header.parameter, header.grid, *header.place].append(header)
    for (parameter, grid_id, level, statistic, product), own in variables.items():
        name, attrs = parameters[parameter].values()
        if (grid := _grid(file, own[0].offset, grid_id)) is None:
            unread[name] = f"{name} in {file} has no latitude and longitude; it may be spectral."
            continue
        if method := METHODS.get(statistic[1:]):
            attrs = attrs | {"cell_methods": method}
        for suffix, messages in _by_data_type(own).items():
            for block in _blocks(messages):
                values, labels = _values(file, block, grid[1], attrs)
                place, window = (level, statistic, product + suffix), block[0].window
                tiles.append(Tile(name, values, labels, grid[0], str(file), place, window, LEVELS))
    return tiles, unread


def _by_data_type(headers: list[Header]) -> dict[str, list[Header]]:
    """An analysis joins its forecasts, unless they have that time too. Then it gets a suffix."""
    if len({header.data_type for header in headers}) == 1:
        return {"": headers}
    groups = defaultdict(list)
    kept: dict[object, str] = {}
    for header in sorted(headers, key=lambda x: (x.data_type not in FORECASTS, x.data_type)):
        first = kept.setdefault((LABELS(header), header.window), header.data_type)
        groups["" if header.data_type == first else f"_{header.data_type}"].append(header)
    return groups


def _blocks(headers: list[Header], by: tuple[str, ...] = ("lead", "level")) -> list[list[Header]]:
    """Groups that hold each combination of their labels once. A total stays on its own."""
    rows = set(map(LABELS, headers))
    axes = [set(labels) for labels in zip(*rows, strict=True)]
    is_whole = len(headers) == len(rows) == math.prod(map(len, axes))
    if is_whole and headers[0].window is None and not any(None in x and len(x) > 1 for x in axes):
        return [headers]
    if not by:
        return [[header] for header in headers]
    groups = defaultdict(list)
    for header in headers:
        groups[getattr(header, by[0])].append(header)
    return [block for group in groups.values() for block in _blocks(group, by[1:])]


def _values(
    file: Path, block: list[Header], points: xr.Variable, attrs: dict[str, Any]
) -> tuple[xr.Variable, Labels]:
    block = sorted(block, key=LABELS)
    labels: dict[Hashable, np.ndarray] = {
        dim: np.array(sorted(set(own)), KINDS[dim])
        for dim, own in zip(KINDS, zip(*map(LABELS, block), strict=True), strict=True)
        if own[0] is not None
    }
    for dim in ("reference_time", "lead"):
        labels[dim] = labels[dim].astype(f"{labels[dim].dtype.kind}8[ns]")
    sizes = {dim: len(own) for dim, own in labels.items() if len(own) > 1}
    offsets = np.fromiter((header.offset for header in block), object).reshape([*sizes.values()])
    read = partial(_decode, file, offsets, points.values)
    return lazy(sizes | dict(points.sizes), np.float32, read, attrs), labels


def _message(file: Path, offset: Any) -> cfgrib.Message:
    return cfgrib.FileStream(str(file))[tuple(offset) if isinstance(offset, list) else offset]


def _grid(file: Path, offset: Any, checksum: str) -> tuple[xr.Dataset, xr.Variable] | None:
    """The coordinates in our order, and for each point its position in a message."""
    if checksum in GRIDS:
        return GRIDS[checksum]
    with DECODING, suppress(InputError, eccodes.GribInternalError):
        message = _message(file, offset)
        dims, shape, axes = build_geography_coordinates(message, ["geography"], "ignore")
        coords = {name: (x.dimensions, x.data, x.attributes) for name, x in axes.items()}
        points = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        if len(shape) == 2 and message.get("alternativeRowScanning"):
            points[1::2] = points[1::2, ::-1]
        grid = standardize(xr.Dataset({"point": (dims, points)}, coords), str(file))
        GRIDS[checksum] = grid.drop_vars("point"), grid.point.variable.astype(np.int32)
    return GRIDS.get(checksum)


def _decode(file: Path, offsets: np.ndarray, points: np.ndarray, keys: Keys) -> np.ndarray:
    positions = list(keys.values())
    for axis, index in enumerate(positions[offsets.ndim :]):
        points = points[(slice(None),) * axis + (as_slice(index),)]
    values = np.empty([len(index) for index in positions], np.float32)
    for at in np.ndindex(values.shape[: offsets.ndim]):
        offset = offsets[tuple(index[k] for index, k in zip(positions, at, strict=False))]
        try:
            with DECODING:
                values[at] = np.atleast_1d(_message(file, offset)["values"])[points]
        except (eccodes.GribInternalError, EOFError) as error:
            raise InputError(f"{file} has a message that cannot be decoded: {error}") from error
    values[values == MISSING] = np.nan
    return values
