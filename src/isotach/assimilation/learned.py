"""What a filter can learn: departures from the localization and inflation that it derives."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from isotach.geo.grid import Grid

KNOTS = 7  # latitudes, between which a parameter is linear
RANK = 3  # of the taper between variables
FIRST_TILT = 0.15  # radians between variables at first; at zero they would have no gradient


class FilterParameters(nn.Module):
    """They start near the derived filter. Relative to it, they carry over to other networks."""

    latitudes: Tensor

    def __init__(self, channels: int, grid: Grid) -> None:
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(3))  # long and short cutoff, and smoothing
        self.static_share = nn.Parameter(torch.zeros(()))  # on its logit
        self.angles, self.inflation, self.relaxation = (
            _ByChannelAndLatitude(channels) for _ in range(3)
        )
        tilts = torch.randn(2, RANK - 1, channels, generator=torch.Generator().manual_seed(0))
        self.tilts = nn.Parameter(FIRST_TILT * tilts * (channels > 1))
        position = torch.linspace(0, KNOTS - 1, len(grid.lat))[:, None]
        hats = (1 - (position - torch.arange(KNOTS)).abs()).clamp(min=0)
        self.register_buffer("latitudes", hats, persistent=False)

    @classmethod
    def restored(cls, stored: dict[str, Any], channels: int, grid: Grid) -> Self:
        parameters = cls(channels, grid)
        parameters.load_state_dict(stored)
        return parameters.requires_grad_(False)

    def by_row(self, name: str) -> Tensor:
        """`angles`, `inflation` or `relaxation`, as (channel, lat, 1)."""
        return (getattr(self, name)() @ self.latitudes.T)[..., None]

    def inflation_factor(self) -> Tensor:
        return (0.1 * self.by_row("inflation")).exp()

    def added_relaxation(self) -> Tensor:
        return 0.3 * self.by_row("relaxation").tanh()

    def variables(self) -> Tensor | None:
        """(2, rank, channel), as `Multiscale` takes them."""
        if self.tilts.shape[2] == 1:
            return None
        return nn.functional.normalize(nn.functional.pad(self.tilts, (0, 0, 1, 0), value=1), dim=1)


class _ByChannelAndLatitude(nn.Module):
    """A sum of parts, so that what all channels or latitudes share is learned from all of them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Parameter(torch.zeros(channels, 1))
        self.latitude = nn.Parameter(torch.zeros(KNOTS))

    def forward(self) -> Tensor:
        return (self.channel + self.latitude) / 2
