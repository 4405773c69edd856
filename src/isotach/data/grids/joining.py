"""Join tiles that are cut by time, run, member, level or variable into one lazy dataset."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import plane_of
from isotach.data.grids.tiles import Conflict, Mosaic, Tile, in_order, union
from isotach.data.grids.totals import over_one_window
from isotach.data.meaning import conversion, same_quantity
from isotach.errors import InputError, listing

INVARIANTS = ("z", "hgt", "orog", "lsm", "land", "sdor", "slor", "slt")
LEFT_OUT = "isotach_left_out"  # an attribute: a line "name: reason" for each such variable


def left_out(fields: xr.Dataset) -> dict[str, str]:
    return dict(line.split(": ", 1) for line in fields.attrs.get(LEFT_OUT, "").splitlines())


def note_left_out(reasons: Mapping[str, str]) -> dict[str, str]:
    return {LEFT_OUT: "\n".join(f"{k}: {why}" for k, why in reasons.items())} if reasons else {}


def joined(
    tiles: Sequence[Tile],
    wanted: Collection[str] = (),
    *,
    as_runs: bool = False,
    windows: Mapping[str, int] | None = None,
) -> xr.Dataset:
    """The `wanted` variables set the grid and the form of time. Others come along if they fit.

    Args:
        as_runs: Keep starts and leads, even where the runs would make one series.
        windows: For totals, the seconds that each value is to cover.
    """
    variables = told_apart(tiles)
    foreign = [name for name in wanted if name not in variables]  # another provider's names
    asked = [k for k in variables if k in wanted or any(same_quantity(k, x) for x in foreign)]
    if not as_runs:
        variables |= _invariants(variables, asked)
    leading = [variables[name] for name in asked or variables]
    plane = Counter(id(own[0].plane) for own in leading).most_common(1)[0][0]
    first = next(own[0] for own in leading if id(own[0].plane) == plane)
    timed = [own for own in leading if own[0].labels]
    starts = _starts(timed)
    as_runs = len(starts) > 0 and (as_runs or (len(starts) > 1 and not all(map(_tile_time, timed))))
    joiner = _Joiner(first, as_runs)
    mosaics, reasons = {}, {}
    for name in dict.fromkeys((*asked, *variables)):
        try:
            mosaics[name] = joiner.mosaic(name, variables[name], (windows or {}).get(name))
        except Conflict as conflict:
            # What one file holds is its provider's doing; which files are joined is the user's.
            if name in asked or not (asked or conflict.in_one_file):
                raise
            reasons[name] = str(conflict)
    if not mosaics:
        raise InputError(next(iter(reasons.values())))
    fields = joiner.dataset({name: mosaics[name] for name in variables if name in mosaics})
    if len(starts) == 1 and not as_runs:
        fields.coords["reference_time"] = starts[0]
    return fields.assign_attrs(note_left_out(left_out(fields) | reasons))


def told_apart(tiles: Sequence[Tile]) -> dict[str, list[Tile]]:
    """Providers give one name to a quantity on every kind of level. Namesakes get a suffix."""
    places: dict[str, dict[tuple[str, ...], list[Tile]]] = defaultdict(lambda: defaultdict(list))
    for tile in tiles:
        places[tile.name][tile.place].append(tile)
    variables = {}
    for name, by_place in places.items():
        differ = [len(set(suffixes)) > 1 for suffixes in zip(*by_place, strict=True)]
        for place, own in by_place.items():
            variables[name + "".join(x for x, d in zip(place, differ, strict=True) if d)] = own
    return variables


def _invariants(
    variables: Mapping[str, list[Tile]], asked: Collection[str]
) -> dict[str, list[Tile]]:
    """ERA5 and GRIB stamp a fixed map with some time. Beside a series, it loses that time."""
    fixed = {}
    for name, (tile, *others) in variables.items():
        is_one_map = not others and all(len(labels) == 1 for labels in tile.labels.values())
        if (
            is_one_map
            and "level" not in tile.labels
            and (name in asked or tile.name.lower() in INVARIANTS)
        ):
            values = tile.values.isel(dict.fromkeys(tile.labels, 0), missing_dims="ignore")
            fixed[name] = [replace(tile, values=values, labels={})]
    return fixed if fixed and any(_time_count(own) > 2 for own in variables.values()) else {}


def _time_count(tiles: Sequence[Tile]) -> int:
    times = (part.labels.get("time", ()) for tile in tiles for part in tile.by_valid_time())
    return len({time for labels in times for time in labels})


def _starts(variables: Sequence[Sequence[Tile]]) -> np.ndarray:
    """Of all the runs; none if any tile has valid times alone."""
    starts = [tile.labels.get("reference_time") for own in variables for tile in own]
    known = [x for x in starts if x is not None]
    return np.unique(np.concatenate(known)) if known and len(known) == len(starts) else np.array([])


def _tile_time(tiles: Sequence[Tile]) -> bool:
    """Whether each run takes over where the last one ends, as a reanalysis's short ones do."""
    pairs = [np.meshgrid(x.labels["reference_time"], x.labels["lead"]) for x in tiles]
    starts, leads = (np.concatenate([x.ravel() for x in axis]) for axis in zip(*pairs, strict=True))
    starts, valid = np.unique(np.stack([starts, starts + leads]).astype(np.int64), axis=1)
    between, gaps = np.diff(starts) > 0, np.diff(valid)
    if (gaps <= 0).any():
        return False
    if between.all():  # one lead to a run
        return bool((valid - starts).max() <= gaps.min(initial=np.iinfo(np.int64).max))
    return not between.any() or bool(np.median(gaps[between]) <= np.median(gaps[~between]))


class _Joiner:
    """Holds each variable against the first tile's grid, and the first levels and calendar."""

    def __init__(self, first: Tile, as_runs: bool) -> None:
        self.first, self.as_runs = first, as_runs
        self.first_along: dict[Hashable, Tile] = {}
        self.planes: dict[int, bool] = {}
        self.same_units = cache(_same_units)

    def mosaic(self, name: str, tiles: Sequence[Tile], window: int | None) -> Mosaic:
        one = tiles[0]
        if not self.as_runs:
            tiles = [part for tile in tiles for part in tile.by_valid_time()]
        members = {x for tile in tiles for x in np.ravel(tile.labels.get("member", [])).tolist()}
        if len(members) == 1:  # a lone number makes no ensemble
            tiles = [_without("member", tile) for tile in tiles]
        for tile in tiles:
            self._require_fit(name, tile, tiles[0])
        if not tiles[0].labels:
            return Mosaic(name, tiles[:1], [])  # every file of a series may repeat its orography
        if not (tiles := over_one_window(tiles, window)):
            problem = f"{name} in {one.origin} gives no total over {(window or 0) / 3600:g} h."
            raise Conflict(problem, one, one)
        mosaic = Mosaic(name, tiles, in_order(tiles[0].labels))
        self.first_along = dict.fromkeys(mosaic.axes, tiles[0]) | self.first_along
        return mosaic

    def _require_fit(self, name: str, tile: Tile, like: Tile) -> None:
        if id(tile.plane) not in self.planes:
            self.planes[id(tile.plane)] = _same_plane(tile.plane, self.first.plane)
        if not self.planes[id(tile.plane)]:
            problem = f"{name} in {tile.origin} and {self.first.name} in {self.first.origin}"
            advice = "A moving nest cannot be used, and " * (tile.plane.lat.ndim == 2)
            advice += "data.variables chooses among variables."
            raise Conflict(f"{problem} are on different grids. {advice}", tile, self.first)
        own, other = (x.values.attrs.get("units", "") for x in (tile, like))
        if not self.same_units(own, other):
            problem = f"{name} is in {own or 'no units'} in {tile.origin}"
            raise Conflict(f"{problem}, and in {other or 'none'} in {like.origin}.", tile, like)
        if tile.labels.keys() != like.labels.keys() or (self.as_runs and "time" in tile.labels):
            problem = f"{name} runs over {listing(tile.labels)} in {tile.origin}"
            raise Conflict(f"{problem}, and over {listing(like.labels)} elsewhere.", tile, like)
        if "level" in tile.labels:
            like = self.first_along.get("level", like)
            own, other = (x.level_attrs.get("units", "") for x in (tile, like))
            if own and other and not self.same_units(own, other):
                problem = f"{name} in {tile.origin} has its levels in {own}"
                raise Conflict(f"{problem}, and {like.name} in {other}.", tile, like)
        if "time" in tile.labels:
            like = self.first_along.get("time", like)
            if type(tile.labels["time"][0]) is not type(like.labels["time"][0]):
                problem = f"{tile.origin} and {like.origin} have different calendars."
                raise Conflict(problem, tile, like)

    def dataset(self, mosaics: Mapping[str, Mosaic]) -> xr.Dataset:
        plane = self.first.plane
        sizes = {dim: plane.sizes[dim] for dim in plane_of(plane)}
        axes = {
            dim: union([x.axes[dim] for x in mosaics.values() if dim in x.axes])
            for dim in in_order(self.first_along)
        }
        variables = {}
        for name, mosaic in mosaics.items():
            variables[name] = mosaic.on(axes, sizes)
            for dim, key in {"level": "levels", "time": "times", "lead": "times"}.items():
                if dim in mosaic.axes:
                    variables[name].encoding[key] = mosaic.axes[dim]
        fields = xr.Dataset(variables, {**axes, **plane.coords.variables}, plane.attrs)
        if (leveled := self.first_along.get("level")) is not None:
            fields.level.attrs = dict(leveled.level_attrs)
            timed = sum(bool(mosaic.axes) for mosaic in mosaics.values())
            if timed == len(axes["level"]) == 1 and "level" not in leveled.values.dims:
                return fields.squeeze("level")  # as the file has it
        return fields


def _without(dim: str, tile: Tile) -> Tile:
    return replace(tile, labels={k: x for k, x in tile.labels.items() if k != dim})


def _same_units(one: str, other: str) -> bool:
    try:
        return conversion("", one, other) == (1, 0)
    except InputError:
        return False


def _same_plane(one: xr.Dataset, other: xr.Dataset) -> bool:
    pairs = [(one[name], other[name]) for name in ("lat", "lon")]
    return all(
        a.dims == b.dims and a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-3)
        for a, b in pairs
    )
