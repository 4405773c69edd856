"""netCDF files and Zarr stores, decoded as the netCDF library does it."""

import re
import warnings
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import scipy.io
import xarray as xr

from isotach.data.grids.lazy import computed
from isotach.data.grids.runs import LEAD_NAMES
from isotach.errors import InputError

PACKING = ("scale_factor", "add_offset", "_Unsigned")
LIMITS = ("valid_range", "valid_min", "valid_max")


def open_netcdf(file: Path, classic: bool) -> xr.Dataset:
    try:
        if classic:  # the netCDF library would read a truncated one as zeros
            with warnings.catch_warnings(action="ignore"), file.open("rb") as stream:
                scipy.io.netcdf_file(stream, mmap=True).close()
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{file} is truncated or damaged.") from error
    try:
        raw = xr.open_dataset(file, engine="netcdf4", decode_cf=False, cache=False)
        for field in raw.data_vars.values():
            if field.dtype.kind == "f" and not {"_FillValue", "missing_value"} & set(field.attrs):
                field.attrs["_FillValue"] = field.dtype.type(netCDF4.default_fillvals["f8"])
        return _decoded(raw)
    except (OSError, ValueError) as error:
        cause = "it is truncated or damaged" if "HDF error" in str(error) else error
        raise InputError(f"{file} cannot be read as netCDF: {cause}") from error


def open_zarr(folder: Path) -> xr.Dataset:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*onsolidated metadata.*")
            return _decoded(xr.open_dataset(folder, engine="zarr", decode_cf=False, cache=False))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder} is not a Zarr store. For the files in a folder, give '{folder}/*.nc'."
        ) from error


def _decoded(raw: xr.Dataset) -> xr.Dataset:
    # Only a lead is a span of time. Sunshine in hours is a number like any other.
    spans = {
        str(name): name in (*raw.dims, *LEAD_NAMES)
        or x.attrs.get("standard_name") == "forecast_period"
        for name, x in raw.variables.items()
    }
    months = {name: _months(x) for name, x in raw.coords.items()}
    dated = raw.assign_coords({name: x for name, x in months.items() if x is not None})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(multiple fill values|Unable to decode time).*")
        fields = xr.decode_cf(dated, decode_timedelta=spans)
    for name, field in list(fields.data_vars.items()):
        if field.ndim > 1 and field.dtype.kind in "fiu" and field.attrs.keys() & LIMITS:
            masked = computed(partial(_within, *_limits(raw[name].variable)), field.variable)
            masked.attrs = {key: x for key, x in field.attrs.items() if key not in LIMITS}
            masked.encoding = {k: x for k, x in field.encoding.items() if k == "coordinates"}
            fields[name] = masked
    fields.set_close(raw.close)
    return fields


def _months(time: xr.DataArray) -> xr.Variable | None:
    """xarray reads "months since" only in the 360-day calendar."""
    found = re.fullmatch(r"months? since (\d{4}-\d\d?).*", str(time.attrs.get("units")))
    if not found or time.attrs.get("calendar") == "360_day":
        return None
    dates = np.datetime64(pd.Timestamp(found[1]), "M") + np.floor(time.values).astype(int).astype(
        "timedelta64[M]"
    )
    return xr.Variable(time.dims, dates.astype("M8[ns]"))


def _limits(stored: xr.Variable) -> tuple[float, float]:
    """The valid range in unpacked units. It is packed if it has the type of the stored values."""
    attrs, limits = stored.attrs, [-np.inf, np.inf]
    stated = np.ravel(attrs.get("valid_range", []))
    ends = stated if len(stated) == 2 else (attrs.get("valid_min"), attrs.get("valid_max"))
    packing = {key: attrs[key] for key in PACKING if key in attrs}
    for side, end in enumerate(map(np.asarray, ends)):
        if end.dtype.kind not in "fiu" or (stored.dtype.kind == "f" and end.itemsize <= 2):
            continue  # none, or that of a packing which has since been undone
        if packing and (end.dtype.kind == "f") == (stored.dtype.kind == "f"):
            unpacked = xr.decode_cf(xr.Dataset({"end": ((), end, packing)})).end.item()
            reverses = packing.get("scale_factor", 1) < 0
            limits[1 - side if reverses else side] = unpacked
        else:
            limits[side] = end.item()
    margin = abs(packing.get("scale_factor", 0)) / 2 if stored.dtype.kind != "f" else 0
    return limits[0] - margin, limits[1] + margin


def _within(low: float, high: float, values: np.ndarray) -> np.ndarray:
    return np.where((values < low) | (values > high), np.nan, values)
