"""What is learned from the training period outside any network: scaling and climatology."""

import numpy as np
import torch
from torch import Tensor, nn

from isotach.data.normals import Normals, NormalsFit
from isotach.data.record import Record
from isotach.data.summary import Scaling
from isotach.data.times import YEAR, apart_in_day, days_apart_in_year, spans_a_year, time_of_day
from isotach.geo.filling import fill_holes
from isotach.progress import tracked

SEASON_DAYS = 15  # either side of a date


def fit_statistics(record: Record, period: np.ndarray, step: int) -> tuple[Scaling, Normals]:
    # Sums are taken about the first field's mean, since pressure varies by 1% of its size.
    origin = record[period[:1]].double().nanmean((0, 2, 3))
    total, squares, changes = torch.zeros(3, len(origin), dtype=torch.float64)
    pairs, fit = 0, NormalsFit(record.times[period], step)
    for block in tracked(record.blocks(period), "Scaling"):
        index = np.append(max(block[0] - 1, period[0]), block)
        values = record[index].double() - origin[:, None, None]
        follows = torch.from_numpy(np.diff(record.times[index]) == step)
        total += values[1:].nanmean((2, 3)).sum(0)
        squares += values[1:].square().nanmean((2, 3)).sum(0)
        changes += values.diff(dim=0).square().nanmean((2, 3))[follows].nansum(0)
        pairs += int(follows.sum())
        fit.add(record.times[block], fill_holes(values[1:]))
    mean = total / len(period)
    std = (squares / len(period) - mean**2).clamp(min=0).sqrt()
    std = torch.where(std > 0, std, 1.0)
    change = torch.maximum((changes / max(pairs, 1)).sqrt(), 1e-4 * std)
    scaling = Scaling((origin + mean).tolist(), std.tolist(), change.tolist())
    return scaling, fit.normals(origin, change)


class Climatology(nn.Module):
    """The mean field for each time of day, with two annual harmonics if the period has a year."""

    hours: Tensor
    coefficients: Tensor

    def __init__(self, record: Record, period: np.ndarray) -> None:
        super().__init__()
        times = torch.from_numpy(record.times)
        self.harmonics = 2 if spans_a_year(record.times[period]) else 0
        self.register_buffer("hours", time_of_day(times[period]).unique())
        solver = torch.linalg.pinv(self._predictors(times[period]))  # (predictor, time)
        fitted = torch.zeros(len(solver), *record.layout.shape, dtype=torch.float64)
        for block in tracked(record.blocks(period), "Climatology"):
            fitted += torch.tensordot(
                solver[:, block - period[0]], fill_holes(record[block]).double(), 1
            )
        self.register_buffer("coefficients", fitted.float())

    def forward(self, times: Tensor) -> Tensor:
        predictors = self._predictors(times)
        return torch.tensordot(predictors, self.coefficients.double(), 1).float()

    def _predictors(self, times: Tensor) -> Tensor:
        apart = apart_in_day(times[:, None], self.hours)
        hour = nn.functional.one_hot(apart.argmin(1), len(self.hours))
        waves = torch.arange(self.harmonics + 1, device=times.device)
        phase = 2 * torch.pi * (times % YEAR).double()[:, None] / YEAR * waves
        season = torch.cat([phase.cos(), phase[:, 1:].sin()], 1)
        return (hour[:, :, None] * season[:, None]).flatten(1)


def climatological_members(
    record: Record, period: np.ndarray, time: int, members: int, seed: int = 0
) -> np.ndarray:
    """Positions of random fields of `period`, at the hour and in the season of `time`."""
    times = record.times[period]
    days = days_apart_in_year(times, time) * spans_a_year(times)
    draws = np.random.default_rng((time + seed) % 2**64).random(len(period))
    order = np.lexsort([draws, days // SEASON_DAYS, apart_in_day(times, time)])
    return period[np.resize(order, members)]
