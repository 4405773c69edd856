"""Spectra: zonal ones on a globe, and elsewhere by the cosine transform (Denis et al. 2002)."""

import torch
from torch import Tensor, nn


class CosineTransform(nn.Module):
    """The orthonormal DCT of the last two axes, with its coefficients grouped into rings.

    Ring k holds the waves that fit about k/2 times into the shorter side.
    """

    rows: Tensor
    columns: Tensor
    rings: Tensor
    counts: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.side = min(shape)
        north, east = (torch.arange(size) * self.side / size for size in shape)
        rings = north[:, None].hypot(east).round().long().clamp(1, self.side)
        rings[0, 0] = 0
        counts = rings.flatten().bincount(minlength=self.side + 1).clamp(min=1)
        held = {"rows": _basis(shape[0]), "columns": _basis(shape[1])}
        for name, value in (held | {"rings": rings, "counts": counts}).items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        return self.rows @ fields @ self.columns.T

    def power(self, fields: Tensor) -> Tensor:
        """The mean square coefficient in each ring, (..., ring). White noise gives its variance."""
        mean = fields.mean((-2, -1), keepdim=True)  # taken out first, to spare float32
        squares = self(fields - mean).square().flatten(-2)
        squares[..., 0] = mean[..., 0, 0].square() * self.rings.numel()
        total = squares.new_zeros(*squares.shape[:-1], len(self.counts))
        return total.index_add_(-1, self.rings.flatten(), squares) / self.counts

    def filter(self, fields: Tensor, gains: Tensor) -> Tensor:
        """Multiply each ring of (..., channel, y, x) by its gain, (channel, ring)."""
        return self.rows.T @ (self(fields) * gains[:, self.rings]) @ self.columns

    def bands(self) -> Tensor:
        """Weights that average the rings' power over bands, (ring, band).

        A band is half an octave, or three rings if that is less. The first is the mean,
        and the last ends at two pixels a wave.
        """
        rings = torch.arange(len(self.counts), device=self.counts.device)
        bands = (2 * (self.side / rings.clamp(2, self.side - 1)).log2()).long()
        bands = bands.where(rings < 8, (rings.clamp(max=self.side - 1) - self.side) // 3)
        bands = bands.where(rings > 0, 99).unique_consecutive(return_inverse=True)[1]
        weights = nn.functional.one_hot(bands) * self.counts[:, None]
        return weights / weights.sum(0)


def zonal_power(fields: Tensor, weights: Tensor) -> Tensor:
    """(..., lat, lon) round the globe → (..., wavenumber), averaged over the rows by their area.

    The powers add up to the mean square, as in WeatherBench 2 (Rasp et al. 2024).
    """
    mean = fields.mean(-1, keepdim=True)  # taken out first, to spare float32
    power = 2 * torch.fft.rfft(fields - mean, norm="forward").abs().square()
    power[..., 0] = mean[..., 0].square()
    power[..., -1] /= 2 - fields.shape[-1] % 2  # the shortest wave of an even count has no twin
    return (power * weights.mean(-1, keepdim=True)).mean(-2)


def _basis(size: int) -> Tensor:
    waves = torch.arange(size, dtype=torch.float64)
    basis = (torch.pi * waves[:, None] * (waves + 0.5) / size).cos()
    return nn.functional.normalize(basis, dim=1).float()
