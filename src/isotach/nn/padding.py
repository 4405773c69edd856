"""Padding that knows what lies beyond the edges of a grid."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from isotach.geo.grid import SAME_DEGREE, Grid


@dataclass(frozen=True)
class Edges:
    """By default every edge repeats itself, as suits a regional grid or an image.

    `south` and `north` name the row that lies across that pole, half a turn away.
    """

    wraps: bool = False
    south: int | None = None
    north: int | None = None

    @classmethod
    def of(cls, grid: Grid) -> Self:
        # Across a row that is the pole itself lies the next row; otherwise, the same row.
        on_south, on_north = (int(abs(lat) > 90 - SAME_DEGREE) for lat in grid.lat[[0, -1]])
        south, north = grid.reaches_poles
        return cls(grid.wraps, on_south if south else None, -1 - on_north if north else None)

    def pad(self, x: Tensor) -> Tensor:
        """Add one cell on every side of (batch, channel, lat, lon)."""
        return _Pad.apply(x, self)

    def rows(self, height: int, width: int) -> list[tuple[int, int, int]]:
        """Each padded row, the row that fills it, and the turn in columns between them."""
        return [
            (edge, edge, 0) if across is None else (edge, across % height, width // 2)
            for edge, across in ((0, self.south), (-1, self.north))
        ]

    def columns(self) -> list[tuple[int, int]]:
        """Each padded column and the padded column that fills it."""
        return [(0, -2), (-1, 1)] if self.wraps else [(0, 1), (-1, -2)]


class _Pad(torch.autograd.Function):
    """One copy in each direction, where autograd through torch.cat makes several."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: Edges) -> Tensor:
        ctx.edges = edges
        batch, channels, height, width = x.shape
        padded = x.new_empty(batch, height + 2, width + 2, channels).permute(0, 3, 1, 2)
        padded[..., 1:-1, 1:-1] = x
        for edge, source, turn in edges.rows(height, width):
            padded[..., edge, 1:-1] = x[..., source, :].roll(turn, -1)
        for edge, source in edges.columns():
            padded[..., edge] = padded[..., source]
        return padded

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.clone()
        for edge, source in ctx.edges.columns():
            gradient[..., source] += gradient[..., edge]
        inner = gradient[..., 1:-1, 1:-1]
        for edge, source, turn in ctx.edges.rows(*inner.shape[-2:]):
            inner[..., source, :] += gradient[..., edge, 1:-1].roll(-turn, -1)
        return inner, None


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until `multiple` divides both sides; channels last."""
    rows, columns = (-side % multiple for side in x.shape[-2:])
    padded = torch.nn.functional.pad(x, (0, columns, 0, rows), "replicate")
    return padded.contiguous(memory_format=torch.channels_last)
