"""Inflation widens an ensemble about its mean."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.observations.vector import Observations

DRIFT = 0.1  # how far the squared factor may move in a cycle, as a standard deviation
LIMITS = (0.5, 4.0)  # of the squared factor
# An analysis allows this power of its σᵇ / σᵃ, and what is not used fades by the second in each
# cycle. With all of it allowed, SPEEDY's surface pressure was a quarter worse in validation.
RESTORED, MEMORY = 0.5, 0.8


def inflate(ensemble: Tensor, factor: Tensor | float) -> Tensor:
    if isinstance(factor, float | int) and factor == 1:
        return ensemble
    mean = ensemble.mean(0)
    return torch.addcmul(ensemble, ensemble - mean, torch.as_tensor(factor - 1).to(ensemble))


def relax_to_prior_perturbations(analysis: Tensor, background: Tensor, share: float) -> Tensor:
    """RTPP: x′ᵃ ← (1 − α) x′ᵃ + α x′ᵇ (Zhang et al. 2004)."""
    if not share:
        return analysis
    change = background - analysis
    return analysis + share * (change - change.mean(0))


def relax_to_prior_spread(analysis: Tensor, background: Tensor, share: float) -> Tensor:
    """RTPS: σᵃ ← (1 − α) σᵃ + α σᵇ at each point (Whitaker and Hamill 2012)."""
    if not share:
        return analysis
    ratio = (background.std(0) / analysis.std(0)).nan_to_num(1, 1)
    return inflate(analysis, 1 + share * (ratio - 1))


class InflationState(NamedTuple):
    squared: Tensor  # the squared factor, by channel
    allowance: Tensor | None = None  # the largest factor at each point, (channel, lat, lon)

    def after(self, background: Tensor, analysis: Tensor) -> "InflationState":
        channels = slice(len(self.squared))
        before, after = (anomalies(x[:, channels]).square().sum(0) for x in (background, analysis))
        contraction = (before / after).nan_to_num(1, 1e12).sqrt().clamp(min=1).float()
        left = 1 if self.allowance is None else self.allowance**MEMORY
        return self._replace(allowance=left * contraction**RESTORED)


@dataclass(frozen=True)
class AdaptiveInflation:
    """A factor for each channel, such that the spread explains the innovations.

    Each cycle gives an estimate of the squared factor, (⟨d²⟩ − ⟨R⟩) / ⟨H P Hᵀ⟩. It is weighed
    against the running value by its own sampling variance, after Miyoshi (2011).

    At each point the factors give back at most a share of what recent analyses took from the
    spread there. So it is 1 where no observation reaches, and nothing grows without bound.
    """

    area_weights: Tensor
    channels: int

    def estimate(
        self, state: InflationState | None, ensemble: Tensor, observations: Observations
    ) -> tuple[InflationState, Tensor]:
        """The new state, and the factor for each layer of `ensemble`, (layer, lat, lon)."""
        state = state or InflationState(ensemble.new_ones(self.channels, dtype=torch.float64))
        observations = observations[observations.channels >= 0]  # not those through an operator
        observed = observations.observe(ensemble)
        areas = self.area_weights.flatten().to(observed)
        weights = areas[observations.corners[:, 0] % len(areas)]
        misses = observations.values - observed.mean(0)
        variances = anomalies(observed).square().sum(0)
        terms = torch.stack([misses.square(), observations.errors.square(), variances, weights**0])
        sums = observed.new_zeros(4, self.channels).index_add(
            1, observations.channels, weights * terms
        )
        innovation, error, spread, count = sums
        estimate = (innovation - error) / spread
        uncertainty = 2 / count * (state.squared + error / spread).square()
        step = DRIFT**2 / (DRIFT**2 + uncertainty) * (estimate - state.squared)
        squared = (state.squared + torch.where(spread > 0, step, 0)).clamp(*LIMITS)
        most = ensemble.new_ones(()) if state.allowance is None else state.allowance
        factor = squared.sqrt().to(ensemble)[:, None, None].clamp(1 / most, most)
        left = most / torch.maximum(factor, 1 / factor)
        return InflationState(squared, left), factor.repeat(
            ensemble.shape[1] // self.channels, 1, 1
        )
