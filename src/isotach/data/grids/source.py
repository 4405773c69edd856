"""Open what a job names: files or a dataset, and the part of them that is wanted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from isotach.data.grids.axes import USUAL_NAMES
from isotach.data.grids.coordinates import cut_box, plane_of
from isotach.data.grids.fields import FieldSource, on_own_times, open_fields
from isotach.data.grids.joining import left_out
from isotach.data.grids.regridding import regridded, regular_grid
from isotach.data.meaning import same_quantity
from isotach.errors import InputError, listing, require_mapping
from isotach.progress import say


def open_domain(
    source: FieldSource,
    variables: Sequence[str] | None = None,
    box: Sequence[float] | None = None,
    spacing: float | None = None,
    select: Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """The fields at the times of `variables`, cut to `box`, and interpolated to `spacing`.

    Other variables stay if they fit, and so do maps that have no time.
    """
    fields = with_units(selected(open_fields(source, variables), select), units)
    names = None if variables is None else np.ravel(variables).tolist()
    if names is None and (reasons := left_out(fields)):
        say(f"Left out: {listing(reasons, 8)}. `isotach inspect` says why.")
    fields = on_own_times(fields, [name for name in names or () if name in fields])
    if spacing is not None:
        return regridded(fields, regular_grid(box, spacing), names)
    return fields if box is None else cut_box(fields, box)


def selected(fields: xr.Dataset, select: Mapping[str, Any] | None) -> xr.Dataset:
    """One value of each dimension: by its label, or by position where labels are not numbers."""
    for key, value in require_mapping("data.select", select, "{member:0}").items():
        dim = key if key in fields.dims else _our_name(key)
        if dim in fields.coords and not fields[dim].ndim and fields[dim].item() == value:
            continue  # the file has no other
        free = [
            k for k in fields.dims if k not in ("time", "reference_time", "lead", *plane_of(fields))
        ]
        if dim not in free:
            raise InputError(f"data.select: no dimension {key!r}. Available: {listing(free)}.")
        labels = fields[dim].values
        if labels.dtype.kind in "fiu" and isinstance(value, int | float):
            found = np.isclose(labels, value, rtol=1e-6, atol=0)
        elif isinstance(value, int):
            found = np.arange(len(labels)) == value
        else:
            found = labels.astype(str) == str(value)
        if not found.any():
            raise InputError(f"data.select: no {key} {value!r}. Available: {listing(labels)}.")
        position = int(found.argmax())
        # The level stays a dimension, since a checkpoint must know it.
        fields = fields.isel({dim: [position] if dim == "level" else position}, drop=True)
    return fields


def _our_name(name: str) -> str:
    return next((axis for axis, usual in USUAL_NAMES.items() if name.lower() in usual), name)


def with_units(fields: xr.Dataset, units: Mapping[str, str] | None) -> xr.Dataset:
    """State the units of variables or of `level`. A name for another file's namesake is allowed."""
    fields = fields.copy()
    for name, text in require_mapping("data.units", units, '{z:"m2 s-2"}').items():
        if name in fields.variables:
            fields[name].attrs["units"] = str(text)
        elif not any(same_quantity(name, str(own)) for own in fields.data_vars):
            raise InputError(f"data.units: no variable {name!r}. Available: {listing(fields)}.")
    return fields
