"""A model's error in one step, learned from its residuals before the cycled period."""

from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.splits import unbroken_windows
from isotach.errors import InputError
from isotach.forecast.transition import TransitionModel
from isotach.geo.grid import Grid
from isotach.scores.gridded import area_mean

POINTS_PER_BATCH = 200_000


@dataclass(frozen=True)
class ModelError:
    residuals: Tensor  # (sample, channel, lat, lon)

    @classmethod
    def fit(cls, model: TransitionModel, data: FieldsDataModule, period: str, samples: int) -> Self:
        """Take the latest residuals before `period`, at the size that they have in validation.

        A model is too good on its training data for those residuals to be used as they are.
        """
        times, periods = data.record.times, data.periods
        earlier = np.arange(periods[period][0])
        pairs = unbroken_windows(times, earlier, 2, data.step)[-samples:]
        if len(pairs) < 2:
            raise InputError("Model error needs at least three times before the cycled period.")
        residuals = _residuals(model, data, pairs)
        fitted = pairs[:, 1] < periods["val"][0]
        if fitted.any():
            unseen = residuals[~fitted]
            if not len(unseen):
                unseen = _residuals(model, data, data.windows("val", 2).positions[-samples:])
            weights = data.grid.area_weights().to(residuals)
            sizes = [area_mean(r.square(), weights).mean(0) for r in (unseen, residuals[fitted])]
            residuals[fitted] *= (sizes[0] / sizes[1]).sqrt().nan_to_num(1, 1)[:, None, None]
        return cls(residuals)

    def __call__(self, ensemble: Tensor, generator: torch.Generator) -> Tensor:
        """Add a residual to each member's newest fields, leaving the ensemble mean as it is."""
        members, (samples, channels) = len(ensemble), self.residuals.shape[:2]
        drawn = torch.randperm(max(members, samples), generator=generator)[:members] % samples
        signs = torch.randint(2, (members, 1, 1, 1), generator=generator) * 2 - 1
        noise = self.residuals[drawn].to(ensemble) * signs.to(ensemble)
        ensemble = ensemble.clone()
        ensemble[:, :channels] += noise - noise.mean(0)
        return ensemble

    def size(self) -> Tensor:
        """The root mean square residual of each channel."""
        return self.residuals.square().mean((0, 2, 3)).sqrt()

    def correlation_km(self, grid: Grid) -> float:
        """The north-south distance at which the residuals' correlation falls to one half."""
        scaled = self.residuals / self.residuals.square().mean(0).sqrt().clamp(min=1e-30)
        weights, row_km = grid.area_weights().to(scaled), grid.row_spacing_km
        last = 1.0
        for lag in range(1, grid.shape[0]):
            products = scaled[..., lag:, :] * scaled[..., :-lag, :]
            correlation = float(area_mean(products, weights[lag:] / weights[lag:].mean()).mean())
            if correlation < 0.5:
                return row_km * (lag - (0.5 - correlation) / (last - correlation))
            last = correlation
        return row_km * grid.shape[0]


@torch.no_grad()
def _residuals(model: TransitionModel, data: FieldsDataModule, pairs: np.ndarray) -> Tensor:
    record, residuals = data.record, []
    for batch in torch.from_numpy(pairs).split(max(1, POINTS_PER_BATCH // data.grid.size)):
        now, then = batch.numpy().T
        state = record.states(now, model.history, data.step).to(model.device)
        time = torch.from_numpy(record.times[now]).to(model.device)
        calm = repeat(model.calm(state))
        residual = record[then].to(model.device) - next(model.rollout(state, time, 1, noise=calm))
        residuals.append(model.constraints.blanked(residual).nan_to_num())
    return torch.cat(residuals).contiguous()
