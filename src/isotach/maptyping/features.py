"""Vectors whose Euclidean distance is the distance between weather maps."""

import numpy as np
import torch
from torch import Tensor, nn

from isotach.data.layout import Layout
from isotach.errors import require_choice
from isotach.geo.gradient import gradient

DISTANCES = ("gradient", "euclidean")


class MapFeatures(nn.Module):
    """(batch, channel, lat, lon) → (batch, feature), weighted by area.

    euclidean: each level less its mean map, over its standard deviation.
    gradient: g / |g| · log(1 + |g| / m), where g is a level's gradient in physical distance,
        and m its median magnitude in training.
    """

    centre: Tensor
    size: Tensor
    weights: Tensor

    def __init__(self, layout: Layout, distance: str) -> None:
        super().__init__()
        require_choice("distance", distance, DISTANCES)
        self.grid, self.distance = layout.grid, distance
        self.count = int(np.prod(layout.shape)) * (2 if distance == "gradient" else 1)
        self.register_buffer("centre", torch.zeros(layout.shape))
        self.register_buffer("size", torch.ones(len(layout.channels), 1, 1))
        self.register_buffer("weights", layout.grid.area_weights().sqrt(), persistent=False)

    def fit(self, fields: Tensor) -> "MapFeatures":
        if self.distance == "gradient":
            size = (
                torch.hypot(*gradient(fields, self.grid))
                .transpose(0, 1)
                .flatten(1)
                .median(1)
                .values
            )
        else:
            self.centre.copy_(fields.mean(0))
            size = (fields - self.centre).std((0, 2, 3))
        self.size.copy_(torch.where(size > 0, size, 1)[:, None, None])
        return self

    def forward(self, fields: Tensor) -> Tensor:
        if self.distance == "euclidean":
            return ((fields - self.centre) / self.size * self.weights).flatten(1)
        east, north = (part / self.size for part in gradient(fields, self.grid))
        length = torch.hypot(east, north).clamp(min=1e-12)
        factor = length.log1p() / length * self.weights
        return torch.stack([east * factor, north * factor], 1).flatten(1)
