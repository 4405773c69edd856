"""Open what a job names: files or a dataset, and the part of them that is wanted."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from isotach.data.grids.coordinates import cut_box, standardize
from isotach.data.grids.fields import in_time_order, open_fields
from isotach.data.grids.regridding import regridded
from isotach.files import Source


def as_fields(source: Source | xr.Dataset) -> xr.Dataset:
    if isinstance(source, xr.Dataset):
        return in_time_order(standardize(source, "The dataset"))
    return open_fields(source)


def open_domain(
    source: Source | xr.Dataset,
    variables: Sequence[str] | None = None,
    box: Sequence[float] | None = None,
    spacing: float | None = None,
    select: Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """The fields cut to `box`, and interpolated if there is a `spacing`."""
    fields = as_fields(source).sel(select or {}, drop=True)
    stated = {name: fields[name].assign_attrs(units=text) for name, text in (units or {}).items()}
    fields = fields.assign(stated)
    if spacing is not None:
        return regridded(fields, variables, box, spacing)
    return fields if box is None else cut_box(fields, box)
