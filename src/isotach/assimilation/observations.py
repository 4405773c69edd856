"""The observations of one cycle."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isotach.geo.geometry import Geometry


@dataclass(frozen=True)
class Observations:
    values: Tensor  # (observation,)
    errors: Tensor  # (observation,), standard deviations
    channels: Tensor  # (observation,)
    positions: Tensor  # (observation, dimensions), in the geometry's coordinates
    corners: Tensor  # (observation, corner), the grid points around each, as flat indices
    weights: Tensor  # (observation, corner)

    @classmethod
    def at(
        cls,
        geometry: Geometry,
        *,
        lat: np.ndarray,
        lon: np.ndarray,
        channels: np.ndarray,
        values: np.ndarray,
        errors: np.ndarray,
    ) -> Self:
        corners, weights = geometry.grid.bilinear(lat, lon)
        if (weights[:, 0] == 1).all():  # on the grid, one corner is enough
            corners, weights = corners[:, :1], weights[:, :1]
        return cls(
            torch.tensor(values, dtype=torch.float64),
            torch.tensor(errors, dtype=torch.float64),
            torch.tensor(channels, dtype=torch.int64),
            geometry.positions(lat, lon),
            torch.from_numpy(corners),
            torch.from_numpy(weights),
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(getattr(self, field.name).to(device) for field in fields(self)))

    def observe(self, states: Tensor) -> Tensor:
        """The operator H: (member, layer, lat, lon) → (member, observation), in float64."""
        flat = self.channels[:, None] * states.shape[-2:].numel() + self.corners
        around = states.flatten(1).gather(1, flat.T.flatten().expand(len(states), -1))
        return (around.unflatten(1, flat.T.shape) * self.weights.T).sum(1)

    def perturbed(self, members: int, generator: torch.Generator, *, centred: bool) -> Tensor:
        """The values plus draws of their error, (member, observation)."""
        # Drawn on the CPU, so that a seed means the same on every device.
        noise = torch.randn(members, len(self), generator=generator).to(self.values)
        if centred:
            noise -= noise.mean(0)
        return self.values + self.errors * noise
