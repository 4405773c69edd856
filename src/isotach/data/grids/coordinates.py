"""Give every provider's coordinates the same names and order."""

from collections.abc import Hashable
from functools import partial, reduce

import numpy as np
import xarray as xr

from isotach.data.grids.axes import axis_names
from isotach.data.grids.lazy import as_slice, on_other_plane, transposed, with_axis
from isotach.data.grids.projections import with_places
from isotach.data.grids.runs import with_run_axes
from isotach.data.meaning import is_metres
from isotach.errors import InputError, listing
from isotach.geo.grid import SAME_DEGREE

KEPT_DIMENSIONS = ("reference_time", "lead", "time", "level", "sample")  # even with length 1


def standardize(fields: xr.Dataset, origin: str) -> xr.Dataset:
    fields = with_our_names(_without_expver(with_run_axes(fields)), origin)
    if "time" in fields.coords:
        if fields.time.dtype.kind == "M":
            # Times stored as fractions of a day decode a hair off the hour.
            fields = fields.assign_coords(time=fields.time.dt.round("s").variable)
        if fields.time.ndim == 0:
            fields = with_axis(fields, "time")
    if "sample" not in fields.dims:
        fields = _with_plain_levels(_on_a_plane(fields))
    plane = plane_of(fields)
    lone = [k for k, size in fields.sizes.items() if size == 1]
    fields = fields.squeeze([dim for dim in lone if dim not in (*KEPT_DIMENSIONS, *plane)])
    order = list(dict.fromkeys(("reference_time", "lead", "time", "member", ..., "level", *plane)))
    turned = {name: transposed(x, order) for name, x in fields.variables.items() if x.ndim > 1}
    return fields.assign({k: x for k, x in turned.items() if x.dims != fields[k].dims})


def plane_of(fields: xr.Dataset) -> list[Hashable]:
    return list(dict.fromkeys((*fields.lat.dims, *fields.lon.dims)))


def with_our_names(fields: xr.Dataset, origin: str) -> xr.Dataset:
    if "lat" not in (found := axis_names(fields)):
        found = axis_names(fields := with_places(fields, origin))
    if "lat" not in found or "lon" not in found:
        raise InputError(
            f"{origin} has no latitude and longitude. Its coordinates: {listing(fields.coords)}."
        )
    if "lead" in fields.dims:
        found.pop("time", None)
    fields = fields.set_coords([name for name in found.values() if name in fields.variables])
    for ours, name in found.items():
        dims = fields[name].dims
        # Lists of places have lat and lon along one dimension.
        is_own = sum(fields[other].dims == dims for other in found.values()) == 1
        if len(dims) == 1 and dims not in ((name,), ("sample",)) and is_own:
            fields = fields.swap_dims({dims[0]: name})
        fields = fields.rename({name: ours}) if name != ours else fields
        found[ours] = ours
    return fields


def _on_a_plane(fields: xr.Dataset) -> xr.Dataset:
    if fields.lat.ndim == 1 and fields.lat.dims == fields.lon.dims:
        fields = _unflattened(fields)
    if {"lat", "lon"} <= set(fields.dims):
        return _eastward(take(fields, "lat", np.argsort(fields.lat.values)))
    if fields.lat.ndim == 2 and fields.lat.dims == fields.lon.dims:
        names = dict(zip(fields.lat.dims, "yx", strict=True))
        return fields if {*names} == {*"yx"} else fields.rename(names)
    return fields


def _unflattened(fields: xr.Dataset) -> xr.Dataset:
    """A list of points that holds each of its latitudes at each of its longitudes is a grid."""
    (lat, rows), (lon, columns) = (
        np.unique(fields[axis].values.round(6), return_inverse=True) for axis in ("lat", "lon")
    )
    cells, (dim,) = rows * len(lon) + columns, fields.lat.dims
    if (
        not len(cells) == len(lat) * len(lon) == len(np.unique(cells))
        or min(len(lat), len(lon)) < 2
    ):
        return fields
    gather = partial(np.take, indices=np.argsort(cells).reshape(len(lat), len(lon)))
    sizes: dict[Hashable, int] = {"lat": len(lat), "lon": len(lon)}
    maps = {
        k: on_other_plane(x.variable, [dim], sizes, gather)
        for k, x in fields.items()
        if dim in x.dims
    }
    coords = {"lat": ("lat", lat, fields.lat.attrs), "lon": ("lon", lon, fields.lon.attrs)}
    return fields.drop_dims(dim).assign_coords(coords).assign(maps)


def _with_plain_levels(fields: xr.Dataset) -> xr.Dataset:
    """Levels lose their rounding errors. A lone height, such as 2 m, becomes an attribute."""
    if "level" in fields.coords and fields.level.dtype.kind == "f":
        rounded = np.char.mod("%.6g", fields.level.values).astype(float)
        fields = fields.assign_coords(level=(fields.level.dims, rounded, fields.level.attrs))
    for name, height in list(fields.coords.items()):
        is_height = name == "level" or height.attrs.get("standard_name") == "height"
        if is_height and height.size == 1 and is_metres(height.attrs.get("units", "")):
            metres = height.item() * (-1 if height.attrs.get("positive") == "down" else 1)
            marked = {
                key: x.variable.copy(deep=False).isel(dict.fromkeys(height.dims, 0))
                for key, x in fields.items()
                if x.ndim > 1 and _lies_at(x, height)
            }
            for variable in marked.values():
                variable.attrs = variable.attrs | ({"height": float(metres)} if metres else {})
            fields = fields.squeeze(height.dims).drop_vars([name]).assign(marked)
    return fields


def _lies_at(field: xr.DataArray, height: xr.DataArray) -> bool:
    """xarray gives a scalar coordinate to every variable, but the file says whose it is."""
    if height.ndim:
        return height.dims[0] in field.dims
    return (
        height.name == "level"
        or height.name in field.encoding.get("coordinates", height.name).split()
    )


def _without_expver(fields: xr.Dataset) -> xr.Dataset:
    """ERA5's old service put final and early fields side by side. The final ones come first."""
    if "expver" not in fields.dims:
        return fields
    lazy = fields.chunk({dim: "auto" if "time" in str(dim) else -1 for dim in fields.dims})
    versions = [lazy.sel(expver=version, drop=True) for version in np.sort(fields.expver.values)]
    return reduce(xr.Dataset.fillna, versions)


def _eastward(fields: xr.Dataset) -> xr.Dataset:
    order, lon = eastward_order(fields.lon.values)
    return take(fields, "lon", order).assign_coords(lon=("lon", lon, fields.lon.attrs))


def eastward_order(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns from west to east, and their longitudes.

    A repeated end longitude is dropped, and a box that straddles the seam is made whole.
    """
    order = np.argsort(stored)
    order = order[stored[order] < stored.min() + 360 - SAME_DEGREE]
    lon = stored[order]
    gaps = np.diff(lon, append=lon[0] + 360)
    if gaps.max() > 1.5 * max(gaps[-1], np.median(gaps)):
        west = gaps.argmax() + 1
        order, lon = np.roll(order, -west), np.concatenate([lon[west:], lon[:west] + 360])
        lon = lon - 360 if lon[-1] >= 360 else lon
    return order, lon


def take(fields: xr.Dataset, dim: str, order: np.ndarray) -> xr.Dataset:
    return fields.isel({dim: as_slice(order)})


def require_regular(fields: xr.Dataset) -> None:
    if "lead" in fields.dims:
        raise InputError("The data holds several model runs. Give one, or a series of analyses.")
    if not {"lat", "lon"} <= set(fields.dims):
        advice = " Give data.box and data.spacing to interpolate to one."
        advice = " It suits experiment=retrieval." if "sample" in fields.dims else advice
        raise InputError(
            f"A latitude-longitude grid is needed; the data has {listing(fields.dims)}.{advice}"
        )


def box_edges(box: object) -> tuple[float, float, float, float]:
    """South, north, west, and the degrees from there to east."""
    try:
        south, north, west, east = np.array(box, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"A box is [south, north, west, east] in degrees, not {box}.") from None
    return south, north, west, 360 if east - west >= 360 else (east - west) % 360


def points_in(lat: np.ndarray, lon: np.ndarray, box: object) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns inside [south, north, west, east], in either longitude convention."""
    south, north, west, width = box_edges(box)
    rows = np.flatnonzero((lat >= south - SAME_DEGREE) & (lat <= north + SAME_DEGREE))
    return rows, np.flatnonzero((lon - west + SAME_DEGREE) % 360 <= width + 2 * SAME_DEGREE)


def cut_box(fields: xr.Dataset, box: object) -> xr.Dataset:
    require_regular(fields)
    lat, lon = fields.lat.values, fields.lon.values
    rows, columns = points_in(lat, lon, box)
    if min(len(rows), len(columns)) < 2:
        raise InputError(
            f"The box {box} (south, north, west, east) holds fewer than 2×2 grid points. The data "
            f"covers latitude {lat[0]:g} to {lat[-1]:g} and longitude {lon[0]:g} to {lon[-1]:g}."
        )
    return _eastward(fields.isel(lat=slice(rows[0], rows[-1] + 1), lon=columns))
