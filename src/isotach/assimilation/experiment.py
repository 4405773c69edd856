"""What a filter and its baselines have in common: data, observations and a first ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from isotach.assimilation.networks import Network
from isotach.data.datamodule import FieldsDataModule
from isotach.data.times import apart_in_day
from isotach.forecast.transition import TransitionModel
from isotach.progress import tracked

WIDEST = 10  # standard deviations


@dataclass(frozen=True)
class Experiment:
    """No first ensemble sees a field of the cycled period."""

    data: FieldsDataModule
    network: Network
    period: str = "test"
    seed: int = 0

    def errors(self, model: TransitionModel) -> dict[int, float]:
        return self.network.errors(self.data.layout, model.summary.scaling.std)

    def site_count(self) -> int:
        return len(self.network.sites(self.data.grid, np.random.default_rng(0))[0])

    def describe(self, model: TransitionModel) -> dict[str, str]:
        channels = self.data.layout.channels
        errors = ", ".join(
            f"{channels[k].label} {error:.3g} {channels[k].units}".strip()
            for k, error in self.errors(model).items()
        )
        return {"Observations": f"{self.site_count()} sites, sampled from the data; error {errors}"}

    def climatological_ensemble(self, model: TransitionModel, members: int) -> Tensor:
        """Random earlier states, of the right time of day as far as they go round."""
        random = np.random.default_rng([self.seed, 1])
        earlier = random.permutation(self.data.periods[self.period][0])
        earlier = earlier[np.argsort(self._hours_apart(earlier, self._start), kind="stable")]
        states = self.data.record.states(np.resize(earlier, members), model.history, self.data.step)
        return states.to(model.device)

    @torch.no_grad()
    def spun_up_ensemble(
        self, model: TransitionModel, members: int, steps: int, noise: Sequence[float]
    ) -> Tensor:
        """Copies of one earlier state, after `steps` model steps, each followed by noise."""
        record, step = self.data.record, self.data.step
        first = self._start - steps * step
        earlier = np.arange(self.data.periods[self.period][0])
        order = np.lexsort([abs(record.times[earlier] - first), self._hours_apart(earlier, first)])
        ensemble = record.states(order[:1].repeat(members), model.history, step).to(model.device)
        random = np.random.default_rng([self.seed, 1])
        shape, size = (members, *self.data.layout.shape), np.reshape(noise, (-1, 1, 1))
        # A network trained on a short record can blow up in so long a run. A stable one never
        # meets these bounds.
        bounds = model.mean - WIDEST * model.std, model.mean + WIDEST * model.std
        for time in tracked(range(first, self._start, step), "First ensemble"):
            ensemble = model(ensemble, torch.full((members,), time, device=model.device))
            ensemble[:, : model.channels] += torch.tensor(random.normal(0, size, shape)).to(
                ensemble
            )
            ensemble = ensemble.clamp(*(bound.repeat(model.history, 1, 1) for bound in bounds))
        return ensemble

    @property
    def _start(self) -> int:
        return int(self.data.times(self.period)[0]) - self.data.step

    def _hours_apart(self, index: np.ndarray, time: int) -> np.ndarray:
        return apart_in_day(self.data.record.times[index], time)
