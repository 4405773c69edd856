"""Tapers that damp the covariance between distant places."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from isotach.geo.geometry import Geometry
from isotach.ranks import Ranks

LONGEST_CUTOFF_KM = 20_000  # up to half a circle, the taper is positive definite (Gneiting 2013)
TILE_POINTS, TILES_AT_ONCE = 64, {"cpu": 24, "cuda": 256}
TILE_ROWS = {60: 8, 78: 4, 91: 2}  # by latitude, so that tiles are about square on the Earth


def gaspari_cohn(distance: Tensor, cutoff: float) -> Tensor:
    """Gaspari and Cohn (1999), equation 4.10: 1 at no distance, and 0 from `cutoff` on."""
    z = (distance * (2 / cutoff)).clamp_(max=2)
    near = z.mul(-1 / 4).add_(1 / 2).mul_(z).add_(5 / 8).mul_(z).sub_(5 / 3).mul_(z).mul_(z).add_(1)
    far = z.clamp(min=1)
    far = far.reciprocal().mul_(-1 / 24).add_(far, alpha=1 / 12).add_(1 / 6)
    far.mul_((z - 2).square_().square_())
    return near.lerp_(far, z.clamp_(max=1).floor_())  # faster than torch.where


def gaussian(distance: Tensor, radius: float) -> Tensor:
    """The thesis's decorrelation matrix, exp(−d² / 2r²)."""
    return distance.square().mul_(-0.5 / radius**2).exp_()


class Strip(NamedTuple):
    """Tiles that lie side by side, and the observations that may reach each."""

    rows: slice
    columns: slice
    width: int  # of a tile
    near: Tensor  # (tile, near)
    taper: Tensor  # (tile, near, point)

    def pruned(self) -> "Strip":
        """Without the observations that reach no point of their tile."""
        reach = self.taper.amax(2)
        kept = reach.topk(max(1, int((reach > 0).sum(1).max())), sorted=False).indices
        tiles = torch.arange(len(kept), device=kept.device)[:, None]
        return self._replace(near=self.near[tiles, kept], taper=self.taper[tiles, kept])

    def read(self, fields: Tensor) -> Tensor:
        """(sample, layer, lat, lon) → (tile, sample, layer, point)."""
        return _tiled(fields[..., self.rows, self.columns], self.width)

    def write(self, fields: Tensor, tiles: Tensor) -> None:
        """The inverse of `read`."""
        target = fields[..., self.rows, self.columns]
        strip = tiles.unflatten(-1, (-1, self.width)).movedim(0, -2).flatten(-2)
        target.copy_(strip[..., : target.shape[-1]])


def _tiled(strip: Tensor, width: int) -> Tensor:
    """(a, b, rows, columns) → (tile, a, b, point). A short last tile repeats its edge."""
    if missing := -strip.shape[-1] % width:
        strip = functional.pad(strip, (0, missing, 0, 0), mode="replicate")
    return strip.unflatten(-1, (-1, width)).movedim(-2, 0).flatten(-2)


@dataclass(frozen=True)
class Localization:
    """A Gaspari-Cohn taper that reaches zero at `cutoff`, in the geometry's unit of distance.

    Args:
        vertical_cutoff, layer_heights: A second taper, between the observations' heights and
            those of the state's layers.
        shared: Share the tiles between the ranks of torch.distributed, if there are any.
    """

    geometry: Geometry
    cutoff: float
    vertical_cutoff: float | None = None
    layer_heights: Sequence[float] = ()
    shared: bool = False

    @property
    def ranks(self) -> Ranks:
        return Ranks.current() if self.shared else Ranks()

    def vertical(self, apart: Tensor) -> Tensor:
        return gaspari_cohn(apart.abs(), self.vertical_cutoff or torch.inf)

    def layer_groups(self, heights: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Runs of layers, each with its vertical taper for observations at `heights`."""
        if not self.vertical_cutoff:
            yield slice(None), torch.ones_like(heights)
            return
        stop = 0
        for height, run in groupby(self.layer_heights):
            start, stop = stop, stop + len(list(run))
            yield slice(start, stop), self.vertical(heights - height)

    def between(self, first: Tensor, second: Tensor, dtype: torch.dtype) -> Tensor:
        return gaspari_cohn(self.geometry.distance(first, second, dtype), self.cutoff)

    @cached_property
    def grid_positions(self) -> Tensor:
        return self.geometry.grid_positions().unflatten(0, self.geometry.grid.shape)

    def sweep(self, positions: Tensor) -> Tensor:
        """Distance from the grid's first corner: on a globe, from the south pole.

        Places that differ by the cutoff in this are at least the cutoff apart. Sorted by it,
        the observations near any place are one short run, and their covariance is banded.
        """
        return self.geometry.distance(positions, self.grid_positions[0, :1].to(positions))[:, 0]

    def _blocks(self, tiles: int) -> Iterator[tuple[slice, slice, int]]:
        """The rows and columns of each strip, and the width of its tiles."""
        lat, columns, row = abs(self.geometry.grid.lat), self.geometry.grid.shape[1], 0
        while row < len(lat):
            height = next(n for limit, n in TILE_ROWS.items() if lat[row : row + n].max() <= limit)
            width = math.ceil(columns / math.ceil(columns * height / TILE_POINTS))  # pads least
            for column in range(0, columns, width * tiles):
                yield slice(row, row + height), slice(column, column + width * tiles), width
            row += height

    def strips(self, positions: Tensor, dtype: torch.dtype) -> Iterator[Strip]:
        """Every part of the grid of this rank that `positions`, in sweep order, can reach."""
        sweep, grid = self.sweep(positions).contiguous(), self.grid_positions.to(positions)
        blocks = self._blocks(TILES_AT_ONCE[positions.device.type])
        for rows, columns, width in islice(blocks, self.ranks.rank, None, self.ranks.count):
            points = _tiled(grid[None, rows, columns].movedim(-1, 1), width)[:, 0].mT
            reached = self.sweep(points.flatten(0, 1)).aminmax()
            limits = torch.stack([reached.min - self.cutoff, reached.max + self.cutoff])
            first, last = torch.searchsorted(sweep, limits).tolist()
            centres = points[:, points.shape[1] // width // 2 * width + width // 2]
            radii = self.geometry.distance(centres[:, None], points).amax(2)
            gaps = self.geometry.distance(centres, positions[first:last]) - radii
            # Tiles with fewer neighbours are filled up with observations whose taper is zero.
            if most := int((gaps < self.cutoff).sum(1).max()):
                near = first + gaps.topk(most, largest=False, sorted=False).indices
                taper = self.between(positions[near], points, dtype)
                yield Strip(rows, columns, width, near, taper)
