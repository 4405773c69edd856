"""The normal field of each time of day and season, as a few harmonics at every grid point."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from isotach.data.times import DAY, YEAR, spans_a_year, time_of_day

DAILY_WAVES = 2  # the second is the pressure tide, and the skew of a day's temperature
ABOVE_CHANCE = 3  # times the variance that as many harmonics would explain of noise


def harmonics(times: Tensor, daily: int, annual: int) -> Tensor:
    """(time, term): each daily wave times each annual one. The terms of no daily wave are first."""

    def waves(turns: Tensor, count: int) -> Tensor:
        phase = 2 * torch.pi * turns[:, None] * torch.arange(count + 1, device=times.device)
        return torch.cat([phase.cos(), phase[:, 1:].sin()], 1)

    day = waves(time_of_day(times).double() / DAY, daily)
    return (day[:, :, None] * waves((times % YEAR).double() / YEAR, annual)[:, None]).flatten(1)


def zonal_waves(fields: Tensor) -> Tensor:
    """(..., lon) → (..., wavenumber, real and imaginary part). The first is the zonal mean."""
    return torch.view_as_real(torch.fft.rfft(fields, norm="forward"))


@dataclass(frozen=True)
class Normals:
    coefficients: Tensor  # (term, channel, lat, lon)
    daily: int  # waves
    annual: int
    spread: list[float]  # of each channel's anomalies
    wave_spread: Tensor  # of the anomalies' zonal waves, (channel, lat, wavenumber)


class NormalsFit:
    """Least squares, from sums that are gathered block by block."""

    def __init__(self, times: np.ndarray, step: int) -> None:
        self.times, self.step = torch.from_numpy(times), step
        self.daily = DAILY_WAVES * (len(np.unique(time_of_day(times))) > 1)
        self.annual = int(spans_a_year(times))
        self.moments = self.squares = self.wave_squares = torch.zeros((), dtype=torch.float64)

    def add(self, times: np.ndarray, fields: Tensor) -> None:
        terms = harmonics(torch.from_numpy(times), self.daily, self.annual)
        self.moments = self.moments + torch.tensordot(terms.T, fields, 1)
        self.squares = self.squares + fields.square().mean((2, 3)).sum(0)
        self.wave_squares = self.wave_squares + zonal_waves(fields).square().sum((0, -1))

    def normals(self, origin: Tensor, change: Tensor) -> Normals:
        """`origin` was taken from the fields, and `change` is each channel's in one step.

        The daily waves are left out if they explain no more of that change than chance would.
        """
        daily, coefficients = self.daily, self._solved(self.daily)
        later, now = (harmonics(self.times + k, daily, self.annual) for k in (self.step, 0))
        flat = coefficients.flatten(2).movedim(1, 0)  # (channel, term, point)
        explained = (((later - now).T @ (later - now) @ flat) * flat).sum(1).mean(1)
        if (explained < ABOVE_CHANCE * len(coefficients) * change.square()).all():
            daily, coefficients = 0, self._solved(0)
        moments = self.moments[: len(coefficients)]
        spread = self._left(self.squares, (coefficients * moments).mean((2, 3)))
        fitted = (zonal_waves(coefficients) * zonal_waves(moments)).sum(-1)
        waves = self._left(self.wave_squares, fitted).float()
        coefficients[0] += origin[:, None, None]
        # A channel that the normals explain wholly must not have its rounding magnified.
        return Normals(
            coefficients.float(), daily, self.annual, spread.maximum(change).tolist(), waves
        )

    def _left(self, squares: Tensor, fitted: Tensor) -> Tensor:
        """The standard deviation that the terms leave unexplained."""
        return ((squares - fitted.sum(0)) / len(self.times)).clamp(min=0).sqrt()

    def _solved(self, daily: int) -> Tensor:
        terms = harmonics(self.times, daily, self.annual)
        inverse = torch.linalg.pinv(terms.T @ terms, rtol=1e-9, hermitian=True)
        return torch.tensordot(inverse, self.moments[: len(inverse)], 1)
