"""The output of models that follow no convention: WRF, Anemoi and GraphCast."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.grids.axes import with_one_axis_each
from isotach.data.grids.lazy import computed
from isotach.data.grids.totals import SUM
from isotach.errors import InputError

WRF_TOTALS = ("RAINC", "RAINNC", "RAINSH", "SNOWNC", "GRAUPELNC", "HAILNC")


def conventional(fields: xr.Dataset, origin: str) -> list[xr.Dataset]:
    """Datasets that each have one axis of a kind, and a `reference_time` if they are a run."""
    if {"XLAT", "XLONG"} <= set(fields.variables) and "Time" in fields.dims:
        return [_wrf(fields, origin)]
    if fields.get("latitude") is not None and set(fields.dims) == {"time", "values"}:
        return _anemoi(fields)
    if "time" in fields.dims and fields.time.dtype.kind == "m":
        return [_graphcast(fields)]
    if "initialization_time" in fields.attrs and "time" in fields.dims:
        fields = _started(fields, fields.attrs["initialization_time"])
    return with_one_axis_each(fields)


def _dates(texts: Iterable[Any]) -> pd.DatetimeIndex:
    """Each is text, or an array of its characters."""
    words = pd.Series(["".join(np.ravel(x).astype(str)) for x in texts]).str.replace("_", " ")
    return pd.DatetimeIndex(pd.to_datetime(words, errors="coerce", utc=True)).tz_localize(None)


def _started(fields: xr.Dataset, start: object) -> xr.Dataset:
    date = _dates([start]).as_unit("ns")
    return fields if date.hasnans else fields.assign_coords(reference_time=date.values[0])


def _epoch(time: xr.DataArray) -> str:
    return time.encoding.get("units", "").partition(" since ")[2]


def _wrf(fields: xr.Dataset, origin: str) -> xr.Dataset:
    """The variables on mass points. XTIME loses whole seconds in a long run, so Times is first."""
    places = {}
    for ours, name in {"lat": "XLAT", "lon": "XLONG"}.items():
        first, last = (fields[name].variable.isel(Time=k, missing_dims="ignore") for k in (0, -1))
        if not np.allclose(first, last, rtol=0, atol=1e-3):
            raise InputError(f"{origin} is a moving nest. Give a domain that stays in one place.")
        places[ours] = first.dims, first.values
    times = _dates(fields.Times.values) if "Times" in fields else fields.get("XTIME")
    if times is None:
        raise InputError(f"{origin} has neither Times nor XTIME.")
    start = fields.attrs.get("SIMULATION_START_DATE") or _epoch(fields.get("XTIME", fields.XLAT))
    fields = fields.reset_coords().drop_vars(["XLAT", "XLONG", "XTIME", "Times"], errors="ignore")
    fields = fields.drop_dims([dim for dim in fields.dims if str(dim).endswith("_stag")])
    fields = fields.rename(Time="time").assign_coords(
        places | {"time": np.asarray(times, "M8[ns]")}
    )
    fields = _started(fields, start)
    for name in [k for k in WRF_TOTALS if k in fields and "reference_time" in fields.coords]:
        fields[name].attrs["cell_methods"] = SUM
        fields[name].encoding["windows"] = (fields.time - fields.reference_time).values // 10**9
    if "T" in fields.data_vars:  # the departure from 300 K
        fields["T"].attrs["standard_name"] = "air_potential_temperature_anomaly"
    return _with_true_winds(fields) if {"U10", "V10"} <= set(fields) else fields


def _with_true_winds(fields: xr.Dataset) -> xr.Dataset:
    """WRF's winds lie along its grid. On a Mercator grid, that is east and north."""
    u, v = fields.U10.variable, fields.V10.variable
    names = ("eastward_wind", "northward_wind")
    if {"COSALPHA", "SINALPHA"} <= set(fields):
        angle = fields.COSALPHA.variable, fields.SINALPHA.variable
        u, v = (
            computed(partial(_turn, -1), u, v, *angle),
            computed(partial(_turn, 1), v, u, *angle),
        )
    elif fields.attrs.get("MAP_PROJ") != 3:
        names = ("x_wind", "y_wind")
    u.attrs["standard_name"], v.attrs["standard_name"] = names
    return fields.assign(U10=u, V10=v)


def _turn(
    sign: int, along: np.ndarray, across: np.ndarray, cos: np.ndarray, sin: np.ndarray
) -> np.ndarray:
    return along * cos + sign * across * sin


def _anemoi(fields: xr.Dataset) -> list[xr.Dataset]:
    """Its time counts from the start, and each level is a variable, such as t_850."""
    fields = fields.set_coords(["latitude", "longitude"])
    if not fields.coords.keys() & {"reference_time", "forecast_reference_time"}:
        fields = _started(fields, _epoch(fields.time))
    found = {name: re.fullmatch(r"([a-z]+)_(\d+)", str(name)) for name in fields.data_vars}
    parts = [fields[[name for name, match in found.items() if not match]]]
    for name, match in found.items():
        if match:
            level = (), float(match[2]), {"units": "hPa"}
            parts.append(fields[[name]].rename({name: match[1]}).assign_coords(level=level))
    return [part for part in parts if part.data_vars]


def _graphcast(fields: xr.Dataset) -> xr.Dataset:
    """Its `time` is the lead, `datetime` the valid time of each `batch`, and `sample` a member."""
    fields = fields.rename(
        {"time": "lead"} | ({"sample": "member"} if "sample" in fields.dims else {})
    )
    if "datetime" not in fields.variables:
        return fields
    starts = (fields["datetime"] - fields.lead).isel(lead=0, drop=True).variable
    return fields.drop_vars("datetime").assign_coords(reference_time=starts)
