"""Fields on any grid, interpolated lazily to a regular one."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import box_edges, plane_of
from isotach.data.grids.joining import left_out, note_left_out
from isotach.data.grids.lazy import on_other_plane
from isotach.errors import InputError, require_positive
from isotach.geo.grid import Grid
from isotach.geo.regrid import Regridder

ALONG_THE_GRID = ("x_wind", "y_wind", "grid_eastward_wind", "grid_northward_wind")
GRIB_WINDS = (131, 132, 165, 166, 228246, 228247)  # on levels, at 10 m and at 100 m


def regular_grid(box: object, spacing: float) -> Grid:
    require_positive("data.spacing", spacing)
    south, north, west, width = box_edges([-90, 90, 0, 360] if box is None else box)
    width = min(width, 360 - spacing)
    west -= 360 * (west + width >= 360)
    ends = (south, north), (west, west + width)
    return Grid(*(np.arange(first, last + 1e-6, spacing) for first, last in ends))


def regridded(fields: xr.Dataset, grid: Grid, needed: Sequence[str] | None = None) -> xr.Dataset:
    """Every map, with or without time. Winds along the source's axes are refused if needed."""
    plane, lat, lon = plane_of(fields), fields.lat.values, fields.lon.values
    function = Regridder(lat, lon, grid) if len(plane) == 2 else _from_points(lat, lon, grid)
    sizes: dict[Hashable, int] = dict(zip(("lat", "lon"), grid.shape, strict=True))
    maps, reasons = {}, left_out(fields)
    for name, field in fields.data_vars.items():
        if _is_along_the_grid(field):
            problem = f"{name} is a wind along the grid's axes. Turn it to east and north first."
            if needed is None or name in needed:
                raise InputError(f"{problem} data.variables can leave it out.")
            reasons[str(name)] = problem
        elif set(plane) <= set(field.dims):
            maps[name] = on_other_plane(field.variable, plane, sizes, function)
    rest = fields.drop_dims(plane).assign_attrs(note_left_out(reasons))
    return rest.assign_coords(lat=grid.lat, lon=grid.lon).assign(maps)


def _is_along_the_grid(field: xr.DataArray) -> bool:
    attrs = field.attrs
    is_wind = attrs.get("standard_name") in ("eastward_wind", "northward_wind")
    is_wind = is_wind or attrs.get("GRIB_paramId") in GRIB_WINDS
    turned = is_wind and attrs.get("GRIB_uvRelativeToGrid") and field.lat.ndim == 2
    return bool(turned) or attrs.get("standard_name") in ALONG_THE_GRID


def _from_points(
    lat: np.ndarray, lon: np.ndarray, grid: Grid
) -> Callable[[np.ndarray], np.ndarray]:
    rings, counts = np.unique(lat, return_counts=True)
    members = np.split(np.argsort(lat, kind="stable"), np.cumsum(counts)[:-1])
    if all(len(ring) > 2 and Grid(rings[:2], np.sort(lon[ring])).wraps for ring in members):
        return partial(_by_rings, members, lon, Regridder(rings, grid.lon, grid), grid.lon)
    return partial(_by_triangles, Regridder(lat[:, None], lon[:, None], grid))


def _by_rings(
    rings: Sequence[np.ndarray],
    lon: np.ndarray,
    between: Regridder,
    wanted: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """A reduced Gaussian grid: along each of its latitudes, and then between them."""
    return between(np.stack([np.interp(wanted, lon[k], values[k], period=360) for k in rings]))


def _by_triangles(regrid: Regridder, values: np.ndarray) -> np.ndarray:
    return regrid(values[:, None])
