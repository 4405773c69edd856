"""Tapers that damp the covariance between distant places."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from isotach.geo.geometry import Geometry

TILE = 12  # grid points along each side


def gaspari_cohn(distance: Tensor, cutoff: float) -> Tensor:
    """Gaspari and Cohn (1999), equation 4.10: 1 at no distance, and 0 from `cutoff` on."""
    z = (distance * (2 / cutoff)).clamp_(max=2)
    near = z.mul(-1 / 4).add_(1 / 2).mul_(z).add_(5 / 8).mul_(z).sub_(5 / 3).mul_(z).mul_(z).add_(1)
    far = (z - 2).square_().square_().mul_((z + 2).sub_(0.5 / z)).div_(12)
    return torch.where(z < 1, near, far)


def gaussian(distance: Tensor, radius: float) -> Tensor:
    """The thesis's decorrelation matrix, exp(−d² / 2r²)."""
    return distance.square().mul_(-0.5 / radius**2).exp_()


class Tile(NamedTuple):
    rows: slice
    columns: slice
    near: Tensor  # the observations that may reach the tile
    taper: Tensor  # (near, points of the tile)


@dataclass(frozen=True)
class Localization:
    """A Gaspari-Cohn taper that reaches zero at `cutoff`, in the geometry's unit of distance."""

    geometry: Geometry
    cutoff: float

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        return gaspari_cohn(self.geometry.distance(first, second), self.cutoff)

    @cached_property
    def grid_positions(self) -> Tensor:
        return self.geometry.grid_positions().unflatten(0, self.geometry.grid.shape)

    def sweep(self, positions: Tensor) -> Tensor:
        """Distance from the grid's first corner: on a globe, from the south pole.

        Places that differ by the cutoff in this are at least the cutoff apart. Sorted by it,
        the observations near any place are one short run, and their covariance is banded.
        """
        return self.geometry.distance(positions, self.grid_positions[0, :1].to(positions))[:, 0]

    def tiles(self, positions: Tensor) -> Iterator[Tile]:
        """The grid in small blocks, with their share of `positions`, which are in sweep order."""
        sweep, grid = self.sweep(positions), self.grid_positions.to(positions)
        for row in range(0, grid.shape[0], TILE):
            rows = slice(row, row + TILE)
            reached = self.sweep(grid[rows].flatten(0, 1)).aminmax()
            limits = torch.stack([reached.min - self.cutoff, reached.max + self.cutoff])
            first, last = torch.searchsorted(sweep.contiguous(), limits).tolist()
            for column in range(0, grid.shape[1], TILE):
                columns = slice(column, column + TILE)
                block = grid[rows, columns]
                points, centre = block.flatten(0, 1), block[len(block) // 2, block.shape[1] // 2]
                reach = self.cutoff + self.geometry.distance(centre[None], points).max()
                close = self.geometry.distance(centre[None], positions[first:last])[0] < reach
                near = first + close.nonzero()[:, 0]
                if len(near):
                    yield Tile(rows, columns, near, self.between(positions[near], points))
