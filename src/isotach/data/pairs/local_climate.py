"""How each fine point usually departs from the interpolated field, from the training period.

A coast or a ridge bends the weather in the same way whenever the same weather comes. A patch does
not show where it lies, so without maps of the terrain a network cannot learn that by itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from isotach.data.layout import Channel
from isotach.data.pairs.patches import cut
from isotach.data.state import is_component
from isotach.geo.grid import Grid

RIDGE = 5  # the regression is drawn toward none, as if by so many further times
SMALLEST_ERROR = 0.1  # of the domain's, so that an exact point has a finite logarithm


@dataclass(frozen=True)
class LocalClimate:
    """At each point, the error of interpolation is linear in the interpolated value.

    A component of a vector also depends on the other component, its partner.
    """

    maps: Tensor  # the two slopes, the constant and the log size of the rest, (4, target, lat, lon)
    partners: list[int]

    @classmethod
    def fit(cls, blocks: Iterable[tuple[Tensor, Tensor]], targets: Sequence[Channel]) -> Self:
        """From blocks of interpolated and of true fields, (time, target, lat, lon)."""
        partners, count = _partners(targets), 0
        origin = sums = products = torch.zeros(())
        for interpolated, truth in blocks:
            terms = [interpolated, interpolated[:, partners], truth - interpolated]
            values = torch.stack(terms, -1).double()
            origin = origin if count else values[0]  # so that a constant has no variance
            values, count = values - origin, count + len(values)
            sums = sums + values.sum(0)
            products = products + torch.einsum("t...i,t...j->...ij", values, values)
        mean = sums / count
        covariance = products / count - mean[..., None] * mean[..., None, :]
        among, with_error = covariance[..., :2, :2], covariance[..., :2, 2]
        ridge = RIDGE / count * among.diagonal(dim1=-2, dim2=-1) + 1e-30
        slopes = torch.linalg.solve(among + ridge.diag_embed(), with_error)
        mean = mean + origin
        constant = mean[..., 2] * count / (count + RIDGE) - (slopes * mean[..., :2]).sum(-1)
        left = (covariance[..., 2, 2] - (slopes * with_error).sum(-1)).clamp(min=1e-30)
        relative = (left / left.mean((1, 2), keepdim=True)).sqrt()
        log_size = ((relative + SMALLEST_ERROR) / (1 + SMALLEST_ERROR)).log()
        return cls(torch.stack([*slopes.unbind(-1), constant, log_size]).float(), partners)

    def __call__(self, interpolated: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """On patches: each target's expected departure, and then the log size of the rest."""
        maps = cut(self.maps.flatten(0, 1).expand(len(rows), -1, -1, -1), rows, columns)
        own, partner, constant, log_size = maps.chunk(4, 1)
        departure = constant + own * interpolated + partner * interpolated[:, self.partners]
        return torch.cat([departure, log_size], 1)

    def moved(self, fitted_on: Grid, other: Grid) -> LocalClimate:
        """Beyond the grid that it was fitted on, it is zero."""
        lat, lon = other.points()
        inside: Any = np.isfinite(np.add(*fitted_on.locate(lat, lon)))
        maps = self.maps.new_zeros(*self.maps.shape[:2], other.size)
        maps[..., inside] = self.maps.flatten(2)[..., fitted_on.nearest(lat[inside], lon[inside])]
        return LocalClimate(maps.unflatten(2, other.shape), self.partners)

    @staticmethod
    def names(targets: Sequence[Channel]) -> list[str]:
        return [f"local {kind} of {x.label}" for kind in ("departure", "error") for x in targets]


def _partners(targets: Sequence[Channel]) -> list[int]:
    """The components of vectors pair up in their order. Any other target is its own partner."""
    east, north = (
        [k for k, x in enumerate(targets) if is_component(x, way)]
        for way in ("eastward", "northward")
    )
    pairs = dict(zip(east, north, strict=False)) | dict(zip(north, east, strict=False))
    return [pairs.get(k, k) for k in range(len(targets))]
