"""Open gridded files as one dataset."""

import glob
import warnings
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from isotach.data.coordinates import standardize
from isotach.errors import InputError, listing

Source = str | PathLike[str] | Sequence[str | PathLike[str]]
CHUNK_BYTES = 8 * 2**20


def open_fields(path: Source) -> xr.Dataset:
    """Open netCDF files or Zarr stores lazily, from a path, a glob or a list of either.

    Variables keep their names and units. Dimensions are time, [member], [level], lat, lon, with
    times sorted, latitudes ascending and longitudes in one unbroken eastward run.
    """
    parts = {file: standardize(_open(file), str(file)) for file in find_files(path)}
    if len(parts) == 1:
        return in_time_order(*parts.values())
    return _join(parts)


def find_files(path: Source) -> list[Path]:
    patterns = [path] if isinstance(path, str | PathLike) else path
    if not isinstance(patterns, Sequence) or not patterns:
        raise InputError(f"{path!r} is not a path, a glob or a list of them.")
    found: list[Path] = []
    for pattern in (Path(str(pattern)).expanduser() for pattern in patterns):
        matches = [pattern] if pattern.exists() else glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        if not matches:
            folder = next(parent for parent in pattern.absolute().parents if parent.is_dir())
            names = sorted(entry.name for entry in folder.glob("[!.]*"))
            raise InputError(f"No file matches {pattern}. {folder} holds: {listing(names)}.")
        found += sorted(map(Path, matches))
    return found


def _open(file: Path) -> xr.Dataset:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(multiple fill values|onsolidated metadata).*")
            engine = "zarr" if file.is_dir() else "netcdf4"
            return xr.open_dataset(file, engine=engine, decode_timedelta=True, cache=False)
    except (OSError, ValueError) as error:
        if file.is_dir():
            raise InputError(
                f"{file} is not a Zarr store. For the files in a folder, give '{file}/*.nc'."
            ) from error
        raise InputError(f"{file} cannot be read as netCDF: {error}") from error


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


def _join(parts: dict[Path, xr.Dataset]) -> xr.Dataset:
    """Join files that are cut by time, by variable or by level."""
    (first_file, first), *_ = parts.items()
    pieces: dict[str, dict[tuple[float, ...], list[xr.Dataset]]] = defaultdict(dict)
    units: dict[str, object] = {}
    for file, part in parts.items():
        if "time" not in part.dims:
            raise InputError(f"{file} has no time dimension to join it by.")
        if not all(_same_axis(part[name], first[name]) for name in ("lat", "lon")):
            raise InputError(f"{file} and {first_file} are on different grids.")
        part = part.assign_coords(lat=first.lat.variable, lon=first.lon.variable)
        for name in gridded_variables(part):
            field, unit = part[name], part[name].attrs.get("units")
            if units.setdefault(name, unit) != unit:
                raise InputError(f"{name} is in {unit} in {file}, and in {units[name]} elsewhere.")
            levels = tuple(np.ravel(field.level)) if "level" in field.coords else ()
            times_per_chunk = max(1, CHUNK_BYTES * len(field.time) // field.nbytes)
            piece = field.chunk(time=times_per_chunk).to_dataset()
            pieces[name].setdefault(levels, []).append(piece)
    variables = [_join_variable(name, by_level) for name, by_level in pieces.items()]
    joined = xr.merge(variables, join="outer", compat="minimal", combine_attrs="override")
    for name, by_level in pieces.items():
        # The merge pads each variable to the levels of all; remember which are its own.
        joined[name].encoding["levels"] = [level for levels in by_level for level in levels]
    joined.attrs = first.attrs
    return joined


def _join_variable(name: str, by_level: dict[tuple[float, ...], list[xr.Dataset]]) -> xr.Dataset:
    levels = [level for group in by_level for level in group]
    if len(by_level) > 1 and (() in by_level or len(set(levels)) < len(levels)):
        raise InputError(f"The files hold {name} on conflicting levels: {listing(by_level)}.")
    records = [in_time_order(_concat(pieces, "time")) for pieces in by_level.values()]
    if len(records) == 1:
        return records[0]
    stacked = _concat(records, "level")
    return stacked.transpose("time", ..., "level", "lat", "lon")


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
