"""Open gridded files as one dataset."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import standardize
from isotach.data.grids.files import open_file
from isotach.data.grids.runs import by_lead, single_runs, start_of
from isotach.data.meaning import conversion
from isotach.errors import InputError, listing
from isotach.files import Source, find_files

CHUNK_BYTES = 8 * 2**20
Parts = list[tuple[Path, xr.Dataset]]


def open_fields(path: Source) -> xr.Dataset:
    """Open netCDF, GRIB, Zarr or ZIP files lazily, from a path, a glob or a list of either.

    Variables keep their names and units. Dimensions are time, [member], [level], and then lat and
    lon, or y and x. Times are sorted, latitudes ascend, and longitudes make one eastward run.
    Several model runs have reference_time and lead in place of time.
    """
    parts = [
        (file, standardize(part, str(file)))
        for file in find_files(path)
        for part in open_file(file)
    ]
    if len(parts) == 1:
        return in_time_order(parts[0][1])
    parts = [(file, run) for file, part in _told_apart(parts) for run in single_runs(part)]
    runs: dict[object, Parts] = defaultdict(list)
    for file, part in parts:
        runs[start_of(part)].append((file, part))
    are_analyses = all(
        start is None or (part.time == start).all() for start in runs for _, part in runs[start]
    )
    if len(runs) == 1:
        return _join(parts)
    if None in runs or are_analyses:
        return _join(
            [(file, part.drop_vars("reference_time", errors="ignore")) for file, part in parts]
        )
    joined = _concat([by_lead(_join(run)) for run in runs.values()], "reference_time")
    return joined.sortby("reference_time")


def chunked(field: xr.DataArray) -> xr.DataArray:
    """As a dask array, so that arithmetic on it stays lazy."""
    along = field.dims[0]
    return field.chunk({along: max(1, CHUNK_BYTES * field.sizes[along] // max(1, field.nbytes))})


def _told_apart(parts: Parts) -> Parts:
    """GRIB gives one name to a quantity on every kind of level. Namesakes get a suffix."""
    places = defaultdict(set)
    for _, part in parts:
        for name, field in part.items():
            places[name].add(field.encoding.get("place", ""))

    def renamed(part: xr.Dataset) -> xr.Dataset:
        shared = {
            name: x.encoding.get("place") for name, x in part.items() if len(places[name]) > 1
        }
        return part.rename({name: f"{name}{place}" for name, place in shared.items() if place})

    return [(file, renamed(part)) for file, part in parts]


def _with_like_levels(parts: Parts) -> Parts:
    """Files that are joined need levels of one kind. PSL's lone 2 m and 10 m are dropped."""
    kinds = {
        (name, *np.ravel(x.coords.get("level", [])))
        for _, part in parts
        for name, x in part.items()
    }
    like, units = [], ""
    for file, part in parts:
        own = part.level.attrs.get("units", "") if "level" in part.coords else None
        if own == "m" and part.level.size == 1 and len(kinds) > 1 and _has_other_levels(parts):
            part = part.squeeze("level", drop=True) if part.level.ndim else part.drop_vars("level")
        elif own is not None:
            units = units or own
            if own and conversion(f"The level of {file}", own, units) != (1, 0):
                raise InputError(f"{file} has its levels in {own}, and another file in {units}.")
            part = part if part.level.ndim or len(kinds) == 1 else part.expand_dims("level", -3)
        like.append((file, part))
    return like


def _has_other_levels(parts: Parts) -> bool:
    return any("level" in part.coords and part.level.attrs.get("units") != "m" for _, part in parts)


def in_time_order(fields: xr.Dataset) -> xr.Dataset:
    if "time" not in fields.dims:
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


def _join(parts: Parts) -> xr.Dataset:
    """Join files that are cut by time, by variable or by level."""
    (first_file, first), *_ = parts
    pieces: dict[str, dict[tuple[float, ...], list[xr.Dataset]]] = defaultdict(dict)
    units: dict[str, object] = {}
    static: dict[str, xr.Variable] = {}
    for file, part in _with_like_levels(parts):
        if not all(_same_axis(part[name], first[name]) for name in ("lat", "lon")):
            raise InputError(f"{file} and {first_file} are on different grids.")
        part = part.assign_coords(lat=first.lat.variable, lon=first.lon.variable)
        if "time" not in part.dims and not static_variables(part):
            raise InputError(f"{file} has no time dimension to join it by.")
        static |= {name: part[name].variable for name in static_variables(part)}
        for name in gridded_variables(part):
            field, unit = part[name], part[name].attrs.get("units")
            if units.setdefault(name, unit) != unit:
                raise InputError(f"{name} is in {unit} in {file}, and in {units[name]} elsewhere.")
            levels = tuple(np.ravel(field.level)) if "level" in field.coords else ()
            pieces[name].setdefault(levels, []).append(chunked(field).to_dataset())
    if not pieces:
        raise InputError(f"{first_file} has no variable over time, lat and lon.")
    variables = [_join_variable(name, by_level) for name, by_level in pieces.items()]
    joined = xr.merge(variables, join="outer", compat="minimal", combine_attrs="override")
    for name, by_level in pieces.items():
        # The merge pads each variable to the levels of all; remember which are its own.
        joined[name].encoding["levels"] = [level for levels in by_level for level in levels]
    joined.attrs = first.attrs
    return joined.assign({name: x for name, x in static.items() if name not in joined})


def _join_variable(name: str, by_level: dict[tuple[float, ...], list[xr.Dataset]]) -> xr.Dataset:
    levels = [level for group in by_level for level in group]
    if len(by_level) > 1 and (() in by_level or len(set(levels)) < len(levels)):
        raise InputError(f"The files hold {name} on conflicting levels: {listing(by_level)}.")
    records = [in_time_order(_concat(pieces, "time")) for pieces in by_level.values()]
    if len(records) == 1:
        return records[0]
    stacked = _concat(records, "level")
    return stacked.transpose("time", ..., "level", *_plane(stacked))


def _plane(fields: xr.Dataset) -> list[Hashable]:
    return list(dict.fromkeys((*fields.lat.dims, *fields.lon.dims)))


def _concat(pieces: list[xr.Dataset], dim: str) -> xr.Dataset:
    # Side coordinates that only some files have, such as ERA5's expver, would stop the join.
    shared = set.intersection(*(set(piece.coords) for piece in pieces))
    pieces = [piece.drop_vars(set(piece.coords) - shared) for piece in pieces]
    return xr.concat(
        pieces, dim, data_vars="all", coords="different", compat="equals", join="outer"
    )


def _same_axis(one: xr.DataArray, other: xr.DataArray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=1e-3)


def gridded_variables(fields: xr.Dataset, along: str = "time") -> list[str]:
    needed = {along, *fields.lat.dims, *fields.lon.dims}
    return [str(name) for name, field in fields.data_vars.items() if needed <= set(field.dims)]


def static_variables(fields: xr.Dataset) -> list[str]:
    """Maps that have no time, such as orography."""
    plane = set(_plane(fields))
    return [str(name) for name, field in fields.data_vars.items() if set(field.dims) == plane]
