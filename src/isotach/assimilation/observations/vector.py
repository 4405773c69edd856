"""The observations of one cycle."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isotach.errors import InputError
from isotach.geo.geometry import Geometry


@dataclass(frozen=True)
class Observations:
    """Each is a weighted sum of the state's values. Negative channels count from its end."""

    values: Tensor  # (observation,), or for a batch of ensembles (case, observation)
    errors: Tensor  # (observation,), standard deviations
    channels: Tensor  # (observation,); between two levels, the nearer
    positions: Tensor  # (observation, dimensions), in the geometry's coordinates
    heights: Tensor  # (observation,), in scale heights: −ln of the pressure
    corners: Tensor  # (observation, corner), flat indices into (layer, lat, lon)
    weights: Tensor  # (observation, corner)
    places: Tensor  # (observation, 3): latitude, longitude, and a level or NaN
    offsets: Tensor  # (observation,), seconds after the cycle's time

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
        heights: np.ndarray | None = None,
        other_levels: tuple[np.ndarray, np.ndarray] | None = None,
        levels: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> Self:
        """`other_levels` gives each observation a second channel, and that channel's share."""
        points, weights = geometry.grid.bilinear(lat, lon)
        if (weights[:, 0] == 1).all():  # on the grid, one corner is enough
            points, weights = points[:, :1], weights[:, :1]
        corners = points + geometry.grid.size * np.asarray(channels)[:, None]
        if other_levels is not None and other_levels[1].any():
            others, shares = (x[:, None] for x in other_levels)
            corners = np.hstack([corners, points + geometry.grid.size * others])
            weights = np.hstack([weights * (1 - shares), weights * shares])
        return cls(
            torch.tensor(values, dtype=torch.float64),
            torch.tensor(errors, dtype=torch.float64),
            torch.tensor(channels, dtype=torch.int64),
            geometry.positions(lat, lon),
            torch.tensor(np.zeros(len(lat)) if heights is None else heights, dtype=torch.float32),
            torch.from_numpy(corners),
            torch.from_numpy(weights),
            torch.tensor(np.stack([lat, lon, lat * np.nan if levels is None else levels], 1)),
            torch.tensor(np.zeros(len(lat)) if offsets is None else offsets, dtype=torch.float64),
        )

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, index: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(getattr(self, field.name).to(device) for field in fields(self)))

    def observe(self, states: Tensor) -> Tensor:
        """The operator H: (member, layer, lat, lon) → (member, observation), in float64."""
        flat = self.corners.T % states[0].numel()
        around = states.flatten(1).gather(1, flat.flatten().expand(len(states), -1))
        return (around.unflatten(1, flat.shape) * self.weights.T).sum(1)

    def perturbed(self, members: int, generator: torch.Generator, *, centred: bool) -> Tensor:
        """The values plus draws of their error, (member, observation)."""
        # Drawn on the CPU, so that a seed means the same on every device.
        noise = torch.randn(members, len(self), generator=generator).to(self.values)
        if centred:
            noise -= noise.mean(0)
        return self.values + self.errors * noise

    def by_channel(self, points: int) -> Iterator[tuple[int, Self]]:
        """For filters that treat each variable alone: its observations, as of a lone layer."""
        mixed = (self.corners // points != self.channels[:, None]) & (self.weights != 0)
        if mixed.any() or (self.channels < 0).any():
            raise InputError(
                "This filter updates each variable and level alone, so it takes no observation "
                "between levels or through an operator. Use filter=enkf, denkf or letkf."
            )
        for channel in self.channels.unique().tolist():
            own = self[self.channels == channel]
            yield channel, replace(own, corners=own.corners % points)
