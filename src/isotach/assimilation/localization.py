"""Tapers that damp the covariance between distant places."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from isotach.assimilation.observations.sites import Sites
from isotach.errors import require_between
from isotach.geo.geometry import Geometry
from isotach.ranks import Ranks

LONGEST_CUTOFF_KM = 20_000  # up to half a circle, the taper is positive definite (Gneiting 2013)
TILE_POINTS, TILES_AT_ONCE = 64, {"cpu": 24, "cuda": 256}
MOST_KEPT = 2**26  # pairs of a site and a grid point or an observation, for which tapers are kept
TILE_ROWS = {60: 8, 78: 4, 91: 2}  # by latitude, so that tiles are about square on the Earth


def require_cutoff(cutoff_km: float | None) -> None:
    if cutoff_km not in (None, math.inf):
        require_between("filter.cutoff_km", cutoff_km, 1, LONGEST_CUTOFF_KM)


def cutoff_text(cutoff_km: float) -> str:
    return "no localization" if math.isinf(cutoff_km) else f"cutoff {cutoff_km:.0f} km"


def gaspari_cohn(distance: Tensor, cutoff: float | Tensor) -> Tensor:
    """Gaspari and Cohn (1999), equation 4.10: 1 at no distance, and 0 from `cutoff` on."""
    return _GaspariCohn.apply(distance * (2 / cutoff))


class _GaspariCohn(torch.autograd.Function):
    """Works in place, which autograd could not follow."""

    @staticmethod
    def forward(ctx: Any, ratio: Tensor) -> Tensor:
        ctx.save_for_backward(ratio)
        z = ratio.clamp(max=2)
        near = z.mul(-1 / 4).add_(1 / 2).mul_(z).add_(5 / 8).mul_(z).sub_(5 / 3).mul_(z).mul_(z)
        far = z.clamp(min=1)
        far = far.reciprocal().mul_(-1 / 24).add_(far, alpha=1 / 12).add_(1 / 6)
        far.mul_((z - 2).square_().square_())
        return near.add_(1).lerp_(far, z.clamp_(max=1).floor_())  # faster than torch.where

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        z = ctx.saved_tensors[0].clamp(max=2)
        near = z * (((2 - 5 / 4 * z) * z + 15 / 8) * z - 10 / 3)
        far = (((5 / 12 * z - 2) * z + 15 / 8) * z + 10 / 3) * z - 5 + 2 / 3 / z.clamp(min=1) ** 2
        return gradient * near.where(z < 1, far)


def gaussian(distance: Tensor, radius: float | Tensor) -> Tensor:
    """The thesis's decorrelation matrix, exp(−d² / 2r²)."""
    return (distance.square() * (-0.5 / radius**2)).exp_()


class Strip(NamedTuple):
    """Tiles that lie side by side, and the sites that may reach each."""

    rows: slice
    columns: slice
    width: int  # of a tile
    near: Tensor  # (tile, near), of the sites
    taper: Tensor  # (tile, near, point)

    def pruned(self) -> Strip:
        """Without the sites that reach no point of their tile."""
        reach = self.taper.detach().amax(2)
        kept = reach.topk(max(1, int((reach > 0).sum(1).max())), sorted=False).indices
        tiles = torch.arange(len(kept), device=kept.device)[:, None]
        return self._replace(near=self.near[tiles, kept], taper=self.taper[tiles, kept])

    def read(self, fields: Tensor) -> Tensor:
        """(sample, layer, lat, lon) → (tile, sample, layer, point), with zero beyond the grid."""
        return _tiled(fields[..., self.rows, self.columns], self.width, "constant")

    def write(self, fields: Tensor, tiles: Tensor) -> None:
        """The inverse of `read`."""
        target = fields[..., self.rows, self.columns]
        strip = tiles.unflatten(-1, (-1, self.width)).movedim(0, -2).flatten(-2)
        target.copy_(strip[..., : target.shape[-1]])


def _tiled(strip: Tensor, width: int, padding: str = "replicate") -> Tensor:
    """(a, b, rows, columns) → (tile, a, b, point). A short last tile is padded."""
    if missing := -strip.shape[-1] % width:
        strip = functional.pad(strip, (0, missing, 0, 0), mode=padding)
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
    cutoff: float | Tensor
    vertical_cutoff: float | None = None
    layer_heights: Sequence[float] = ()
    shared: bool = False
    last: dict[bool, tuple[Tensor, Sites]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @cached_property
    def reach(self) -> float:
        """The cutoff as a plain number."""
        return float(torch.as_tensor(self.cutoff, dtype=torch.float64).detach())

    @property
    def is_learning(self) -> bool:
        """Whether a gradient is wanted for it."""
        return torch.is_grad_enabled() and getattr(self.cutoff, "requires_grad", False)

    def terms(self, root: Tensor) -> list[tuple[Tensor, Localization]]:
        """Each Zⱼ and Lⱼ of the localized covariance, Σ Lⱼ ∘ (Zⱼᵀ Zⱼ)."""
        return [(root, self)]

    def sites(self, positions: Tensor, grouped: bool) -> Sites:
        """A network that has not moved since the last call keeps its sites, and their tapers."""
        known, sites = self.last.get(grouped, (None, None))
        if sites is None or known is None or not _same(known, positions):
            sites = Sites.of(positions, self.sweep(positions), grouped)
            self.last[grouped] = positions, sites
        return sites

    def _kept(self, sites: Sites, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        pairs = len(sites) * max(self.geometry.grid.size, len(sites.index))
        if self.is_learning or pairs > MOST_KEPT:
            return make()
        key = (id(self), torch.is_inference_mode_enabled(), *key)
        if key not in sites.tapers:
            made = make()
            sites.tapers[key] = list(made) if isinstance(made, Iterator) else made
        return sites.tapers[key]

    @property
    def ranks(self) -> Ranks:
        return Ranks.current() if self.shared else Ranks()

    def vertical(self, apart: Tensor) -> Tensor:
        return gaspari_cohn(apart.abs(), self.vertical_cutoff or torch.inf)

    def layer_groups(self, heights: Tensor, near: Tensor) -> Iterator[tuple[slice, Tensor | None]]:
        """Runs of layers, each with its vertical taper, if any, for those of `heights`."""
        if not self.vertical_cutoff:
            yield slice(None), None
            return
        stop = 0
        for height, run in groupby(self.layer_heights):
            start, stop = stop, stop + len(list(run))
            yield slice(start, stop), self.vertical(heights[near] - height)

    def between(self, first: Tensor, second: Tensor, dtype: torch.dtype) -> Tensor:
        return gaspari_cohn(self.geometry.distance(first, second, dtype), self.cutoff)

    def among(self, sites: Sites, rows: slice, columns: slice, dtype: torch.dtype) -> Tensor:
        """The horizontal taper between two runs of the observations, in the order of `sites`."""

        def taper() -> Tensor:
            if len(sites) == len(sites.index):
                return self.between(sites.positions[rows], sites.positions[columns], dtype)
            runs = [(sites.listed[x.start], sites.listed[x.stop - 1] + 1) for x in (rows, columns)]
            first, second = (sites.positions[slice(*run)] for run in runs)
            block = self.between(first, second, dtype)
            block = block.index_select(1, sites.index[columns] - runs[1][0])
            return block.index_select(0, sites.index[rows] - runs[0][0])

        return self._kept(sites, (rows.start, rows.stop, columns.stop, dtype), taper)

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

    def strips(self, sites: Sites, dtype: torch.dtype) -> Iterator[Strip]:
        """Every part of the grid of this rank that the sites can reach."""
        return iter(self._kept(sites, (dtype,), lambda: self._strips(sites, dtype)))

    def _strips(self, sites: Sites, dtype: torch.dtype) -> Iterator[Strip]:
        positions, reach = sites.positions, self.reach
        grid, blocks = (
            self.grid_positions.to(positions),
            self._blocks(TILES_AT_ONCE[positions.device.type]),
        )
        for rows, columns, width in islice(blocks, self.ranks.rank, None, self.ranks.count):
            points = _tiled(grid[None, rows, columns].movedim(-1, 1), width)[:, 0].mT
            reached = self.sweep(points.flatten(0, 1)).aminmax()
            limits = torch.stack([reached.min - reach, reached.max + reach])
            first, last = torch.searchsorted(sites.sweep, limits).tolist()
            centres = points[:, points.shape[1] // width // 2 * width + width // 2]
            radii = self.geometry.distance(centres[:, None], points).amax(2)
            gaps = self.geometry.distance(centres, positions[first:last]) - radii
            # Tiles with fewer neighbours are filled up with sites whose taper is zero.
            if most := int((gaps < reach).sum(1).max()):
                near = first + gaps.topk(most, largest=False, sorted=False).indices
                distances = self.geometry.distance(positions[near], points, dtype)
                yield self.tapered(Strip(rows, columns, width, near, distances))

    def tapered(self, distances: Strip) -> Strip:
        """The strip with the taper in place of the distances that it holds."""
        return distances._replace(taper=gaspari_cohn(distances.taper, self.cutoff))


def _same(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and first.equal(second)
