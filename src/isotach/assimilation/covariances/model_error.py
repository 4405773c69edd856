"""A model's error in one step, learned from its residuals before the cycled period."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.splits import unbroken_windows
from isotach.data.times import days_apart_in_year
from isotach.errors import InputError
from isotach.forecast.transition import TransitionModel, mean_step
from isotach.geo.grid import Grid
from isotach.scores.gridded import area_mean

POINTS_PER_BATCH = 200_000


@dataclass(frozen=True)
class ModelError:
    residuals: Tensor  # (sample, channel, lat, lon)

    @classmethod
    def fit(
        cls,
        model: TransitionModel,
        data: FieldsDataModule,
        period: str,
        samples: int,
        steps: int = 1,
        whole_state: bool = False,
    ) -> Self:
        """Take errors from before `period` and of its season, at the size of those in validation.

        A model is too good on its training data for those residuals to be used as they are.

        Args:
            steps: The lead of the forecasts.
            whole_state: Also keep the errors of the state's earlier times.
        """
        times, periods = data.record.times, data.periods
        windows = unbroken_windows(times, np.arange(periods[period][0]), steps + 1, data.step)
        if len(windows) < 2:
            raise InputError(
                f"Model error needs {steps + 2} times in a row before the cycled period."
            )
        windows = windows[::-1][:: max(1, min(steps // 2, len(windows) // samples))]
        apart = days_apart_in_year(times[windows[:, 0]], times[periods[period][0]])
        windows = windows[np.sort(np.argsort(apart // 1, kind="stable")[:samples])[::-1]]
        residuals = _residuals(model, data, windows)
        fitted = windows[:, -1] < periods["val"][0]
        unseen = unbroken_windows(times, periods["val"], steps + 1, data.step)[
            :: max(1, steps // 2)
        ]
        if fitted.any() and len(unseen):
            new = _residuals(model, data, unseen[-32:]) if fitted.all() else residuals[~fitted]
            weights = data.grid.area_weights().to(residuals)
            sizes = [area_mean(r.square(), weights).mean(0) for r in (new, residuals[fitted])]
            residuals[fitted] *= (sizes[0] / sizes[1]).sqrt().nan_to_num(1, 1)[:, None, None]
        return cls(residuals if whole_state else residuals[:, : model.channels].contiguous())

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
def _residuals(model: TransitionModel, data: FieldsDataModule, windows: np.ndarray) -> Tensor:
    """The true state at the end of each window, less the forecast from its start."""
    record, residuals = data.record, []
    for batch in torch.from_numpy(windows.copy()).split(max(1, POINTS_PER_BATCH // data.grid.size)):
        first, *between, last = batch.numpy().T
        state, truth = (
            record.states(x, model.history, data.step).to(model.device) for x in (first, last)
        )
        for now in (first, *between):
            time = torch.from_numpy(record.times[now]).to(model.device)
            state = mean_step(model, state, time, next(model.noise(time.tolist(), 1)))
        errors = (truth - state).unflatten(1, (model.history, -1))
        residuals.append(model.constraints.blanked(errors).nan_to_num().flatten(1, 2))
    return torch.cat(residuals).contiguous()
