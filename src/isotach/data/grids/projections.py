"""Latitudes and longitudes for grids that have only a CF grid mapping."""

import numpy as np
import pyproj
import xarray as xr

from isotach.data.meaning import conversion
from isotach.errors import InputError

PLANE_AXES = {
    "x": ("projection_x_coordinate", "grid_longitude"),
    "y": ("projection_y_coordinate", "grid_latitude"),
}


def with_places(fields: xr.Dataset, origin: str) -> xr.Dataset:
    """Add 2-D `lat` and `lon`, if the dataset says how its plane lies on the Earth."""
    mappings = [x.attrs for x in fields.variables.values() if "grid_mapping_name" in x.attrs]
    axes = [
        fields[dim]
        for short, names in PLANE_AXES.items()
        for dim in fields.dims
        if dim in fields.coords
        and (dim == short or fields[dim].attrs.get("standard_name") in names)
    ]
    if len(mappings) != 1 or len(axes) != 2:
        return fields
    try:
        system = pyproj.CRS.from_cf(mappings[0])
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(f"{origin} has a grid mapping that cannot be used: {error}") from error
    plane = [axis.values.astype(float) for axis in axes]
    if system.is_projected:
        sizes = (conversion(str(x.name), x.attrs.get("units", ""), "m")[0] for x in axes)
        plane = [values * size for values, size in zip(plane, sizes, strict=True)]
    earth = system.source_crs or system.geodetic_crs
    transformer = pyproj.Transformer.from_crs(system, earth, always_xy=True)
    lon, lat = transformer.transform(*np.meshgrid(*plane))
    dims = axes[1].name, axes[0].name
    return fields.assign_coords(lat=(dims, lat), lon=(dims, lon))
