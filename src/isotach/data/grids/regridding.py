"""Fields on any grid, interpolated lazily to a regular one."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import box_edges
from isotach.data.grids.fields import chunked, gridded_variables
from isotach.errors import InputError, require_choice, require_positive
from isotach.geo.grid import Grid
from isotach.geo.regrid import Regridder

ALONG_THE_GRID = ("x_wind", "y_wind", "grid_eastward_wind", "grid_northward_wind")


def regridded(
    fields: xr.Dataset, variables: Sequence[str] | None, box: object, spacing: float
) -> xr.Dataset:
    require_positive("data.spacing", spacing)
    south, north, west, width = box_edges([-90, 90, 0, 360] if box is None else box)
    east = west + min(width, 360 - spacing)
    grid = Grid(*(np.arange(a, b + 1e-6, spacing) for a, b in ((south, north), (west, east))))
    available = gridded_variables(fields)
    for name in (names := available if variables is None else np.ravel(variables).tolist()):
        require_choice("variable", name, available)
        attrs = fields[name].attrs
        is_wind = attrs.get("standard_name") in ("eastward_wind", "northward_wind")
        turned = is_wind and attrs.get("GRIB_uvRelativeToGrid") and fields.lat.ndim == 2
        if turned or attrs.get("standard_name") in ALONG_THE_GRID:
            raise InputError(
                f"{name} is a wind along the grid's axes. Turn it to east and north first."
            )
    plane = list(dict.fromkeys((*fields.lat.dims, *fields.lon.dims)))
    source = xr.Dataset({name: chunked(fields[name]) for name in names}, attrs=fields.attrs)
    result = xr.apply_ufunc(
        Regridder(fields.lat.values, fields.lon.values, grid),
        source.drop_vars(["lat", "lon"]),
        input_core_dims=[plane],
        output_core_dims=[["row", "column"]],
        dask="parallelized",
        output_dtypes=[np.float32],
        dask_gufunc_kwargs={"output_sizes": dict(zip(("row", "column"), grid.shape, strict=True))},
        keep_attrs=True,
    )
    for name in names:
        result[name].encoding = {k: v for k, v in fields[name].encoding.items() if k == "levels"}
    return result.rename(row="lat", column="lon").assign_coords(lat=grid.lat, lon=grid.lon)
