"""Vectors whose Euclidean distance is the distance between weather maps, and the time's cycles."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from isotach.data.layout import Layout
from isotach.data.times import DAY, YEAR, apart_in_day
from isotach.errors import require_choice
from isotach.geo.gradient import gradient

DISTANCES = ("gradient", "euclidean")


class MapFeatures(nn.Module):
    """(batch, channel, lat, lon) → (batch, feature), weighted by area.

    euclidean: each level less its mean map, over its standard deviation.
    gradient: g / |g| · log(1 + |g| / m), where g is a level's gradient in physical distance,
        and m its median magnitude in training. The channels `by_value` add their euclidean part.
    """

    centre: Tensor
    size: Tensor  # (channel,): m or the standard deviation; then that of each channel `by_value`
    weights: Tensor

    def __init__(self, layout: Layout, distance: str, by_value: Sequence[str] = ()) -> None:
        super().__init__()
        require_choice("distance", distance, DISTANCES)
        self.grid, self.gradients = layout.grid, len(layout.channels) * (distance == "gradient")
        self.values = [
            k for k, x in enumerate(layout.labels) if x in by_value or not self.gradients
        ]
        self.count = int(np.prod(layout.grid.shape)) * (2 * self.gradients + len(self.values))
        self.register_buffer("centre", torch.zeros(layout.shape))
        self.register_buffer("size", torch.ones(self.gradients + len(self.values), 1, 1))
        self.register_buffer("weights", layout.grid.area_weights().sqrt(), persistent=False)

    def fit(self, fields: Tensor) -> MapFeatures:
        self.centre.copy_(fields.mean(0))
        # The median along a dimension has no deterministic form on a GPU.
        levels = fields.unbind(1)[: self.gradients]
        sizes = [torch.hypot(*gradient(level, self.grid)).median() for level in levels]
        size = torch.stack(sizes + [(fields[:, k] - self.centre[k]).std() for k in self.values])
        self.size.copy_(torch.where(size > 0, size, 1)[:, None, None])
        return self

    def forward(self, fields: Tensor) -> Tensor:
        median, deviation = self.size.split([self.gradients, len(self.values)])
        parts = [(fields - self.centre)[:, self.values] / deviation]
        if self.gradients:
            east, north = (part / median for part in gradient(fields, self.grid))
            length = torch.hypot(east, north).clamp(min=1e-12)
            factor = length.log1p() / length
            parts = [east * factor, north * factor, *parts]
        return (torch.cat(parts, 1) * self.weights).flatten(1)


def cycles(times: Tensor, times_of_day: Sequence[int]) -> Tensor:
    """Two harmonics of the year and, if training has several, of the nearest trained hour."""
    hours = times.new_tensor(times_of_day)
    turns = [times % YEAR / YEAR]
    if len(hours) > 1:
        turns.append(hours[apart_in_day(times[:, None], hours).argmin(1)] / DAY)
    angles = torch.stack([2 * torch.pi * k * turn for turn in turns for k in (1, 2)], 1)
    return torch.cat([angles.sin(), angles.cos()], 1)


def cycle_count(times_of_day: Sequence[int]) -> int:
    return 4 if len(times_of_day) == 1 else 8
