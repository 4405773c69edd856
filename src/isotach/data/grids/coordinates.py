"""Give every provider's coordinates the same names and order."""

from functools import reduce

import cf_xarray  # noqa: F401  (adds the .cf accessor)
import numpy as np
import xarray as xr

from isotach.data.grids.projections import with_places
from isotach.data.grids.runs import with_run_axes
from isotach.errors import InputError, listing
from isotach.geo.grid import SAME_DEGREE

# Our name: (cf-xarray's name, the names that providers use).
AXES = {
    "time": ("time", ("valid_time", "time")),
    "lat": ("latitude", ("lat", "latitude")),
    "lon": ("longitude", ("lon", "longitude")),
    "level": ("vertical", ("level", "pressure_level", "isobaricinhpa", "plev", "lev")),
    "member": ("", ("member", "number", "realization")),
}


def standardize(fields: xr.Dataset, origin: str) -> xr.Dataset:
    fields = _without_expver(with_run_axes(fields))
    if not _find(fields, "lat"):
        fields = with_places(fields, origin)
    found = {ours: name for ours in AXES if (name := _find(fields, ours))}
    if "lat" not in found or "lon" not in found:
        raise InputError(
            f"{origin} has no latitude and longitude. Its coordinates: {listing(fields.coords)}."
        )
    if "lead" in fields.dims:
        found.pop("time", None)
    fields = fields.set_coords(found.values())
    fields = fields.rename({name: ours for ours, name in found.items() if name != ours})
    for name in found.keys() & AXES.keys() - set(fields.dims):
        dims = fields[name].dims
        if len(dims) == 1 and dims != ("sample",) and _owns_dimension(fields, name):
            fields = fields.swap_dims({dims[0]: name})
    if "time" in found:
        if fields.time.dtype.kind == "M":
            # Times stored as fractions of a day decode a hair off the hour.
            fields = fields.assign_coords(time=fields.time.dt.round("s").variable)
        if fields.time.ndim == 0:
            fields = fields.expand_dims("time")
    if {"lat", "lon"} <= set(fields.dims):
        fields = _eastward(take(fields, "lat", np.argsort(fields.lat.values)))
    elif (
        fields.lat.ndim == 2 and fields.lat.dims == fields.lon.dims and "sample" not in fields.dims
    ):
        fields = fields.rename(
            {
                a: b
                for a, b in zip(fields.lat.dims, "yx", strict=True)
                if a != b and {*fields.lat.dims} != {*"yx"}
            }
        )
    plane = dict.fromkeys((*fields.lat.dims, *fields.lon.dims))
    order = dict.fromkeys(("reference_time", "lead", "time", "member", ..., "level", *plane))
    return fields.transpose(*order, missing_dims="ignore")


def _without_expver(fields: xr.Dataset) -> xr.Dataset:
    """ERA5's old service put final and early fields side by side. The final ones come first."""
    if "expver" not in fields.dims:
        return fields
    lazy = fields.chunk({dim: "auto" if "time" in str(dim) else -1 for dim in fields.dims})
    versions = [lazy.sel(expver=version, drop=True) for version in np.sort(fields.expver.values)]
    return reduce(xr.Dataset.fillna, versions)


def _find(fields: xr.Dataset, ours: str) -> str | None:
    cf_name, usual = AXES[ours]
    by_lower_case = {str(name).lower(): str(name) for name in fields.variables}
    named = [by_lower_case[name] for name in usual if name in by_lower_case]
    described = fields.cf.coordinates.get(cf_name, [])
    dims = 2 if ours in ("lat", "lon") else None
    described = [k for k in described if k in fields.dims or fields[k].ndim == dims]
    described = [k for k in described if k not in ("lead", "reference_time")]
    return next(iter(named + described), None)


def _owns_dimension(fields: xr.Dataset, name: str) -> bool:
    """False for lists of places, where lat and lon run along the same dimension."""
    others = (other for other in AXES if other != name and other in fields.coords)
    return all(fields[other].dims != fields[name].dims for other in others)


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
    """Like isel, but by a slice where one will do: lazy reads by index list are slow."""
    everything = np.arange(fields.sizes[dim])
    for run in (slice(len(order)), slice(None, None, -1)):
        if np.array_equal(order, everything[run]):
            return fields.isel({dim: run})
    return fields.isel({dim: order})


def require_regular(fields: xr.Dataset) -> None:
    if "lead" in fields.dims:
        raise InputError("The data holds several model runs. Give one, or a series of analyses.")
    if not {"lat", "lon"} <= set(fields.dims):
        advice = " Give data.box and data.spacing to interpolate to one." * ("y" in fields.dims)
        advice = " It suits experiment=retrieval." if "sample" in fields.dims else advice
        raise InputError(
            f"A latitude-longitude grid is needed; the data has {listing(fields.dims)}.{advice}"
        )


def box_edges(box: object) -> tuple[float, float, float, float]:
    """South, north, west, and the degrees from there to east."""
    try:
        south, north, west, east = np.array(box, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"A box is [south, north, west, east] in degrees, not {box}.") from None
    return south, north, west, 360 if east - west >= 360 else (east - west) % 360


def cut_box(fields: xr.Dataset, box: object) -> xr.Dataset:
    """The points inside [south, north, west, east], in either longitude convention."""
    south, north, west, width = box_edges(box)
    require_regular(fields)
    lat, lon = fields.lat.values, fields.lon.values
    rows = np.flatnonzero((lat >= south - SAME_DEGREE) & (lat <= north + SAME_DEGREE))
    columns = np.flatnonzero((lon - west + SAME_DEGREE) % 360 <= width + 2 * SAME_DEGREE)
    if min(len(rows), len(columns)) < 2:
        raise InputError(
            f"The box {box} (south, north, west, east) holds fewer than 2×2 grid points. The data "
            f"covers latitude {lat[0]:g} to {lat[-1]:g} and longitude {lon[0]:g} to {lon[-1]:g}."
        )
    return _eastward(fields.isel(lat=slice(rows[0], rows[-1] + 1), lon=columns))
