"""What a filter derives from its model and its network, before the first cycle."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from isotach.assimilation.covariances.model_error import ModelError
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.learned import FilterParameters
from isotach.data.state import FORCING
from isotach.forecast.transition import TransitionModel
from isotach.geo.smoothing import Smoother

GROWN, LONGEST_GROWTH = 0.4, 8  # of the error of persistence in one step; and in steps
# The share of an analysis's narrowing that is given back: everywhere, more where sites are dense,
# and more again there for a variable that is not observed.
RELAXATION, DENSE, UNOBSERVED = 0.2, 0.4, 0.4


@dataclass(frozen=True)
class Setup:
    model: TransitionModel
    experiment: Experiment
    error: ModelError
    learned: FilterParameters | None = None

    @cached_property
    def cutoff_km(self) -> float:
        correlation_km = self.error.correlation_km(self.experiment.data.grid)
        return self.experiment.coverage.cutoff_km(correlation_km)

    @cached_property
    def long_cutoff_km(self) -> float | None:
        return self.experiment.coverage.long_cutoff_km(self.cutoff_km)

    @cached_property
    def neighbourhood(self) -> Smoother | None:
        """Over which the inflation is even. On an even network, that is the whole grid."""
        if self.long_cutoff_km is None:
            return None
        return Smoother(self.experiment.data.grid, self.cutoff_km / 2).to(self.model.device)

    @cached_property
    def observed(self) -> set[int]:
        """The channels that are observed directly."""
        return set(self.experiment.errors(self.model))

    @cached_property
    def relaxation(self) -> Tensor:
        """(channel, lat, lon). It is most where many sites each add their sampling noise."""
        is_unobserved = torch.tensor([k not in self.observed for k in range(self.model.channels)])
        dense = 1 - self.experiment.coverage.sparseness(self.cutoff_km)
        extra = DENSE + UNOBSERVED * is_unobserved[:, None, None]
        return (RELAXATION + extra * dense).to(self.model.device)

    @cached_property
    def growth_steps(self) -> int:
        """A good model's background errors are not those of one step, but have grown over many."""
        return min(int(GROWN / self.relative_errors.median().clamp(min=1e-3)), LONGEST_GROWTH)

    @property
    def is_good(self) -> bool:
        """Whether the model's errors take several steps to grow."""
        return self.growth_steps > 1

    @cached_property
    def static(self) -> Tensor:
        """The samples of the static covariance."""
        steps = self.growth_steps
        data, period = self.experiment.data, self.experiment.period
        samples = len(self.error.residuals)
        if not self.is_good or data.periods[period][0] < 4 * steps:
            return self.error.residuals
        return ModelError.fit(self.model, data, period, samples, steps, whole_state=True).residuals

    @cached_property
    def relative_errors(self) -> Tensor:
        """The model's error in one step over that of persistence, for each variable."""
        relative = self.error.size() / self.model.change.flatten()
        return relative[self.model.summary.state.without(FORCING)].cpu()
