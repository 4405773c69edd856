"""Open gridded files as one dataset."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import plane_of, standardize
from isotach.data.grids.files import is_grib, members_of, open_grib, open_netcdf_or_zarr
from isotach.data.grids.joining import joined, left_out, note_left_out
from isotach.data.grids.models import conventional
from isotach.data.grids.tiles import Tile, tiles_of
from isotach.data.grids.totals import with_windows
from isotach.errors import InputError, listing
from isotach.paths import Source, find_files

FieldSource = Source | xr.Dataset | xr.DataArray


def open_fields(path: FieldSource, variables: Sequence[str] | str | None = None) -> xr.Dataset:
    """Open netCDF, GRIB, Zarr or ZIP files lazily, from a path, a glob or a list of either.

    Variables keep their names and units. Dimensions are time, [member], [level], and then lat and
    lon, or y and x. Times are sorted, latitudes ascend, and longitudes make one eastward run.
    Several model runs have reference_time and lead in place of time, unless they tile time.

    Args:
        variables: Those that matter. Any other is left out if it does not fit beside them.
    """
    with ExitStack() as on_failure:
        contents = Contents.of(path, on_failure)
        fields = contents.dataset([] if variables is None else np.ravel(variables).tolist())
        on_failure.pop_all()
    fields.set_close(partial(_close, contents.opened))
    return fields


def _close(datasets: Sequence[xr.Dataset]) -> None:
    for dataset in datasets:
        dataset.close()


@dataclass
class Contents:
    """What files hold, before it is joined: standardized datasets, and GRIB's tiles."""

    parts: list[tuple[xr.Dataset, str]] = field(default_factory=list)
    messages: list[Tile] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    opened: list[xr.Dataset] = field(default_factory=list)

    @classmethod
    def of(cls, source: FieldSource, closing: ExitStack | None = None) -> Self:
        contents = cls()
        if isinstance(source, xr.DataArray):
            source = source.to_dataset(name=source.name or "field")
        if isinstance(source, xr.Dataset):
            contents._add(source, "The dataset")
            return contents
        if closing is not None:
            closing.callback(_close, contents.opened)
        for file in find_files(source):
            for member in members_of(file):
                contents._open(member)
        return contents

    def _open(self, file: Path) -> None:
        if is_grib(file):
            tiles, unread = open_grib(file)
            self.messages += tiles
            self.unread |= unread
        else:
            self.opened.append(open_netcdf_or_zarr(file))
            self._add(self.opened[-1], str(file))

    def _add(self, raw: xr.Dataset, origin: str) -> None:
        for part in conventional(raw, origin):
            self.parts.append((with_windows(in_time_order(standardize(part, origin))), origin))

    def tiles(self) -> list[Tile]:
        tiles = [tile for part in self.parts for tile in tiles_of(*part)] + self.messages
        if not tiles:
            reasons = [*self.unread.values(), "No file has a variable over lat and lon."]
            raise InputError(reasons[0])
        return tiles

    def dataset(self, wanted: Collection[str]) -> xr.Dataset:
        if len(self.parts) == 1 and not self.messages:
            only = self.parts[0][0]
            has_runs = {"reference_time", "lead"} <= set(only.dims)
            if not has_runs and not any("windows" in x.encoding for x in only.values()):
                return only  # with its side variables
        for part, origin in self.parts:
            if "sample" in part.dims:
                raise InputError(f"{origin} has no time dimension to join it by.")
        fields = joined(self.tiles(), wanted)
        unread = {name: why for name, why in self.unread.items() if name not in fields}
        return fields.assign_attrs(note_left_out(left_out(fields) | unread))


def in_time_order(fields: xr.Dataset) -> xr.Dataset:
    if "time" not in fields.indexes:
        return fields
    times = fields.indexes["time"]
    if times.is_monotonic_increasing and times.is_unique:
        return fields
    _, first, group = np.unique(times, return_index=True, return_inverse=True)
    for repeat in np.flatnonzero(times.duplicated()):
        one, other = (fields.isel(time=k, drop=True) for k in (repeat, first[group[repeat]]))
        if not one.reset_coords(drop=True).equals(other.reset_coords(drop=True)):
            raise InputError(f"The time {times[repeat]} appears twice, with different values.")
    return fields.isel(time=first)


def on_own_times(fields: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Only the times, or leads, that the files have for each of these variables."""
    dim = "lead" if "lead" in fields.dims else "time"
    own = [fields[name].encoding["times"] for name in names if "times" in fields[name].encoding]
    if not own or dim not in fields.dims:
        return fields
    shared = np.all([fields.indexes[dim].isin(times) for times in own], 0)
    if not shared.any():
        raise InputError(f"No time has all of {listing(names)}. Choose with data.variables.")
    return fields if shared.all() else fields.isel({dim: shared})


def require_variable(fields: xr.Dataset, name: str, available: Sequence[str]) -> None:
    if name not in available:
        reason = left_out(fields).get(name)
        raise InputError(reason or f"No variable {name!r}. Available: {listing(available)}.")


def gridded_variables(fields: xr.Dataset, along: str = "time") -> list[str]:
    needed = {along, *plane_of(fields)}
    return [str(name) for name, field in fields.data_vars.items() if needed <= set(field.dims)]


def static_variables(fields: xr.Dataset) -> list[str]:
    """Maps that have no time, such as orography."""
    plane = set(plane_of(fields)) - {"sample"}
    return [str(name) for name, field in fields.data_vars.items() if set(field.dims) == plane]
