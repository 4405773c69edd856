"""Inputs that are known ahead: place, local time of day, and season."""

import torch
from torch import Tensor, nn

from isotach.data.summary import DataSummary
from isotach.data.times import DAY, YEAR


class PlaceAndTime(nn.Module):
    """times (batch,) → (batch, channels, lat, lon).

    A cycle is left out unless training sees all of it, since the rest would be extrapolated.
    """

    lat: Tensor
    lon: Tensor

    def __init__(self, summary: DataSummary, daily: bool) -> None:
        super().__init__()
        grid = summary.layout.grid
        for name, degrees in zip(("lat", "lon"), grid.points(), strict=True):
            radians = torch.tensor(degrees).deg2rad().float().view(grid.shape)
            self.register_buffer(name, radians, persistent=False)
        self.daily, self.seasonal = daily, summary.seasonal
        self.channels = 2 + 4 * self.daily + 2 * self.seasonal

    def forward(self, times: Tensor, mirrored: bool = False) -> Tensor:
        """In a mirror image, each hemisphere has the other's latitudes and seasons."""
        sign = -1 if mirrored else 1
        turns = 2 * torch.pi * torch.stack([times % DAY / DAY, times % YEAR / YEAR])
        day, year = turns[..., None, None]
        fields = [sign * self.lat.sin(), self.lat.cos()]
        if self.daily:
            # The second harmonic is the pressure tide. Local time means nothing at a pole.
            solar = day + self.lon
            fields += [
                fields[1] * wave(k * solar) for k in (1, 2) for wave in (torch.sin, torch.cos)
            ]
        if self.seasonal:
            fields += [sign * year.sin(), sign * year.cos()]
        return torch.stack([field.expand(len(times), *self.lat.shape) for field in fields], 1)
