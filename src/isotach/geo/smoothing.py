"""Gaussian smoothing over a distance on the Earth, first along the rows and then across them."""

import numpy as np
import torch
from torch import Tensor

from isotach.geo.grid import EARTH_RADIUS_KM, Grid

NEGLIGIBLE = 1e-17
MOST_AT_ONCE = 2**23  # values; with more, a CPU spends longer on fetching memory than on the sums


class Smoother:
    """For fields of (..., lat, lon). `radius_km` is the kernel's standard deviation."""

    def __init__(self, grid: Grid, radius_km: float | Tensor) -> None:
        lat, lon = (torch.from_numpy(np.deg2rad(x)) for x in (grid.lat, grid.eastward))
        radius = torch.as_tensor(radius_km, dtype=torch.float64) / EARTH_RADIUS_KM
        lat, lon, self.wraps = lat.to(radius), lon.to(radius), grid.wraps
        self.across = _kernel(lat, radius)
        if grid.wraps:  # by row and zonal wavenumber
            waves = torch.arange(len(lon) // 2 + 1).to(radius)
            self.along = (-((waves * radius / lat.cos().clamp(min=1e-3)[:, None]) ** 2) / 2).exp()
        else:
            self.along = _kernel(lon * lat.cos().mean(), radius)
        # In float32 the far tails would be subnormal, which some CPUs multiply very slowly.
        self.across, self.along = (x * (x > NEGLIGIBLE) for x in (self.across, self.along))

    def to(self, device: torch.device) -> Smoother:
        self.across, self.along = self.across.to(device), self.along.to(device)
        return self

    def __call__(self, fields: Tensor) -> Tensor:
        if fields.is_cpu and fields.ndim > 2 and fields.numel() > MOST_AT_ONCE:
            return torch.stack([self(x) for x in fields])
        across, along = self.across.to(fields), self.along.to(fields)
        if self.wraps:
            return across @ torch.fft.irfft(torch.fft.rfft(fields) * along, fields.shape[-1])
        return across @ (fields @ along.T)

    def of_noise(self, columns: int) -> Tensor:
        """The standard deviation that white noise of one has after smoothing, (lat, lon or 1)."""
        if self.wraps:
            along = torch.fft.irfft(self.along, columns).square().sum(1, keepdim=True)
        else:
            along = self.along.square().sum(1).expand(len(self.across), -1)
        return (self.across.square() @ along).sqrt()


def _kernel(positions: Tensor, radius: Tensor) -> Tensor:
    return (-(((positions[:, None] - positions) / radius) ** 2) / 2).softmax(1)
