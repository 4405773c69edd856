"""A tile is the part of one variable that one file or GRIB message holds."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import plane_of
from isotach.data.grids.lazy import Keys, lazy, picked
from isotach.data.grids.runs import by_lead, start_of
from isotach.errors import InputError

Labels = Mapping[Hashable, np.ndarray]
FIRST_AXES = "reference_time", "lead", "time", "member"


@dataclass(frozen=True, eq=False)
class Tile:
    """
    Args:
        labels: Along every axis beside the plane. `values` may lack an axis of one label.
        plane: The coordinates of the grid.
        place: The level, statistic and kind of product, as suffixes that tell namesakes apart.
        window: For a total or a mean, the seconds that it covers up to its time.
    """

    name: str
    values: xr.Variable
    labels: Labels
    plane: xr.Dataset
    origin: str
    place: tuple[str, str, str] = ("", "", "")
    window: int | None = None
    level_attrs: Mapping[str, Any] = field(default_factory=dict)

    def along(self, dim: Hashable) -> Iterator[Self]:
        """One tile for each label."""
        if dim not in self.values.dims:
            yield self
            return
        for k in range(len(self.labels[dim])):
            labels = {**self.labels, dim: self.labels[dim][[k]]}
            yield replace(self, values=self.values.isel({dim: k}), labels=labels)

    def by_valid_time(self) -> Iterator[Self]:
        if not {"reference_time", "lead"} <= self.labels.keys():
            yield self
            return
        along = "lead" if len(self.labels["lead"]) > 1 else "reference_time"
        for run in self.along("reference_time" if along == "lead" else "lead"):
            labels, values = dict(run.labels), run.values
            labels["time"] = labels.pop("reference_time") + labels.pop("lead")
            if along in values.dims:
                values = values.copy(deep=False)
                values.dims = tuple("time" if dim == along else dim for dim in values.dims)
            yield replace(run, values=values, labels=labels)


class Conflict(InputError):
    """Two tiles cannot be part of one dataset."""

    def __init__(self, message: str, one: Tile, other: Tile) -> None:
        super().__init__(message)
        self.in_one_file = one.origin == other.origin


def tiles_of(fields: xr.Dataset, origin: str) -> Iterator[Tile]:
    """Of a standardized dataset."""
    fields = by_lead(fields) if start_of(fields) is not None and "time" in fields.dims else fields
    plane = plane_of(fields)
    grid = xr.Dataset(
        coords={k: fields[k].variable for k in {"lat", "lon", *plane} & {*fields.coords}}
    )
    grid.attrs = fields.attrs
    for name, array in fields.data_vars.items():
        if not set(plane) <= set(array.dims):
            continue
        labels = {dim: fields[dim].values for dim in array.dims if dim not in plane}
        if labels:  # a scalar coordinate says nothing about a map that has no time
            scalars = {"member", "level", "reference_time"} & set(array.coords) - set(labels)
            scalars -= set() if "lead" in labels else {"reference_time"}
            labels |= {dim: fields[dim].values[None] for dim in scalars if not fields[dim].ndim}
        height = array.attrs.get("height")
        level = "" if "level" in labels else "_surface" if height is None else f"_{height:g}m"
        level_attrs = fields.level.attrs if "level" in labels else {}
        tile = Tile(
            str(name), array.variable, labels, grid, origin, (level, "", ""), None, level_attrs
        )
        if (windows := array.encoding.get("windows")) is None:
            yield tile
        else:
            parts = tile.along("lead" if "lead" in labels else "time")
            yield from (replace(x, window=int(w)) for x, w in zip(parts, windows, strict=True))


def in_order(dims: Collection[Hashable]) -> list[Hashable]:
    others = [dim for dim in dims if dim not in (*FIRST_AXES, "level")]
    return [dim for dim in (*FIRST_AXES, *others, "level") if dim in dims]


def union(labels: Sequence[np.ndarray]) -> np.ndarray:
    """Sorted, unless all agree on another order."""
    if all(x is labels[0] or np.array_equal(x, labels[0]) for x in labels):
        return labels[0]
    return np.unique(np.concatenate(labels))


def _positions(labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` lies among `labels`, or -1."""
    order = np.argsort(labels)
    found = order[np.searchsorted(labels, wanted, sorter=order).clip(max=len(labels) - 1)]
    return np.where(labels[found] == wanted, found, -1)


class Mosaic:
    """One variable's tiles, and a table of which one holds each map."""

    def __init__(self, name: str, tiles: Sequence[Tile], dims: Sequence[Hashable]) -> None:
        self.tiles = tiles
        self.axes = {dim: union([tile.labels[dim] for tile in tiles]) for dim in dims}
        self.dtype = np.result_type(np.float32, *{tile.values.dtype for tile in tiles})
        # One more entry on each axis, where position -1 finds that no tile holds the map.
        self.owner = np.full([len(axis) + 1 for axis in self.axes.values()], -1, np.int32)
        self.spans: list[Sequence[np.ndarray]] = [[] for _ in tiles]
        for dim, axis in self.axes.items():
            own = [tile.labels[dim] for tile in tiles]
            found, start = _positions(axis, np.concatenate(own)), 0
            for k, labels in enumerate(own):
                self.spans[k] = [*self.spans[k], found[start : (start := start + len(labels))]]
        for k, span in enumerate(self.spans):
            region = np.ix_(*span)
            if (taken := self.owner[region] >= 0).any():
                for at in np.argwhere(taken):
                    self._require_same(name, k, [x[[j]] for x, j in zip(span, at, strict=True)])
            self.owner[region] = k

    def _require_same(self, name: str, number: int, at: list[np.ndarray]) -> None:
        other = self.owner[tuple(at)].item()
        one, two = self.tiles[other], self.tiles[number]
        plane = {dim: np.arange(one.plane.sizes[dim]) for dim in plane_of(one.plane)}
        first, second = (self._read(k, at, plane) for k in (other, number))
        if not np.array_equal(first, second, equal_nan=True):
            where = {dim: axis[k[0]] for (dim, axis), k in zip(self.axes.items(), at, strict=True)}
            when = where.get("time") or where.get("reference_time", 0) + where.get("lead", 0)
            files = " and ".join(dict.fromkeys((one.origin, two.origin)))
            raise Conflict(
                f"{name} appears twice at {str(when)[:16]}, with different values, in {files}.",
                one,
                two,
            )

    def _read(self, number: int, at: Sequence[np.ndarray], plane: Keys) -> np.ndarray:
        local = map(_positions, self.spans[number], at, strict=False)
        return picked(
            self.tiles[number].values, dict(zip(self.axes, local, strict=True)) | {**plane}
        )

    def on(self, axes: Labels, plane: Mapping[Hashable, int]) -> xr.Variable:
        """Over longer axes, with NaN wherever it has no map."""
        own = {dim: _positions(labels, axes[dim]) for dim, labels in self.axes.items()}
        sizes = {dim: len(axes[dim]) for dim in self.axes} | dict(plane)
        return lazy(sizes, self.dtype, partial(self._gather, own), self.tiles[0].values.attrs)

    def _gather(self, own: Keys, keys: Keys) -> np.ndarray:
        at = [own[dim][keys[dim]] for dim in self.axes]
        plane = {dim: index for dim, index in keys.items() if dim not in self.axes}
        owners = self.owner[np.ix_(*at)]
        if owners.min() == owners.max() >= 0:
            return self._read(owners.min(), at, plane)
        values = np.full([len(index) for index in keys.values()], np.nan, self.dtype)
        for number in np.unique(owners[owners >= 0]):
            where = [np.unique(index) for index in np.nonzero(owners == number)]
            chosen = [x[index] for x, index in zip(at, where, strict=True)]
            values[np.ix_(*where)] = self._read(number, chosen, plane)
        return values
