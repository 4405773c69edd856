"""Find the axes of a dataset by their usual names, or else by their units and attributes."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from isotach.data.meaning import is_pressure

USUAL_NAMES = {
    "time": ("valid_time", "time"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude"),
    "level": ("level", "pressure_level", "isobaricinhpa", "plev", "lev"),
    "member": (
        *("member", "number", "realization", "member_id", "members"),
        *("ens", "ensemble", "ensemble0", "ensemble_member", "ens_member"),
    ),
}
CF_CRITERIA: dict[str, list[Any]] = {
    "time": [coordinate_criteria["time"]],
    "lat": [coordinate_criteria["latitude"]],
    "lon": [coordinate_criteria["longitude"]],
    "level": [coordinate_criteria["vertical"], {"axis": ("Z",)}],
    "member": [{"standard_name": ("realization",)}],
}


def axis_names(fields: xr.Dataset) -> dict[str, str]:
    """The dataset's own name for each of time, lat, lon, level and member that it has."""
    names = {str(name).lower(): str(name) for name in (*fields.dims, *fields.variables)}
    found = {}
    for axis, usual in USUAL_NAMES.items():
        named = [names[name] for name in usual if name in names]
        labelled = [name for name in named if name in fields.variables]
        if options := labelled or _described(fields, axis) or (named if axis == "member" else []):
            found[axis] = options[0]
    return found


def _described(fields: xr.Dataset, axis: str) -> list[str]:
    """Dimensions first, and coordinates before variables."""
    ranks = (1, 2) if axis in ("lat", "lon") else (1,) if axis == "time" else ()
    names = [
        str(name)
        for name, x in fields.variables.items()
        if (name in fields.dims or x.ndim in ranks or _is_scalar_axis(fields, name, axis))
        and name not in ("lead", "reference_time", *USUAL_NAMES)  # members may be labelled by date
        and _fits(x, axis)
    ]
    return sorted(names, key=lambda name: (name not in fields.dims, name not in fields.coords))


def _is_scalar_axis(fields: xr.Dataset, name: Hashable, axis: str) -> bool:
    """One member or one pressure. A scalar height is an attribute of its variable."""
    x = fields.variables[name]
    is_level = axis == "level" and x.attrs.get("standard_name") == "air_pressure"
    return not x.ndim and name in fields.coords and (axis == "member" or is_level)


def _fits(variable: xr.Variable, axis: str) -> bool:
    attrs = {key: value for key, value in variable.attrs.items() if isinstance(value, str)}
    if any(attrs.get(key) in values for one in CF_CRITERIA[axis] for key, values in one.items()):
        return True
    if axis == "time":
        return variable.dtype.kind == "M" or "calendar" in variable.encoding
    return axis == "level" and is_pressure(attrs.get("units", ""))


def with_one_axis_each(fields: xr.Dataset) -> list[xr.Dataset]:
    """Split a file whose variables differ in their time, level or latitude dimension."""
    groups = defaultdict(list)
    claims = [
        [k for k in fields.dims if k in fields.coords and _fits(fields.variables[k], axis)]
        for axis in ("time", "level", "lat", "lon")
    ]
    contested = {dim for dims in claims if len(dims) > 1 for dim in dims}
    maps = {name: x for name, x in fields.data_vars.items() if x.ndim > 1 and "bnds" not in x.dims}
    for name, field in maps.items():
        groups[frozenset(contested & set(field.dims))].append(name)
    return [fields[names] for names in groups.values()] if len(groups) > 1 else [fields]
