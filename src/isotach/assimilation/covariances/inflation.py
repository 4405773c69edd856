"""Inflation widens an ensemble about its mean."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from isotach.assimilation.covariances.sample import variance
from isotach.assimilation.observations.vector import Observations
from isotach.geo.smoothing import Smoother

DRIFT = 0.1  # how far the squared factor may move in a cycle, as a standard deviation
LIMITS = (0.5, 4.0)  # of the squared factor
# An analysis allows this power of its σᵇ / σᵃ, and what is not used fades by the second in each
# cycle. With all of it allowed, SPEEDY's surface pressure was a quarter worse in validation.
RESTORED, MEMORY = 0.5, 0.8
POOLED = 0.5  # the weight of all variables' innovations, beside a variable's own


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


def relax_to_prior_spread(
    analysis: Tensor, background: Tensor, share: Tensor | float, most: float = torch.inf
) -> Tensor:
    """RTPS: σᵃ ← (1 − α) σᵃ + α σᵇ at each point (Whitaker and Hamill 2012), by a factor of at
    most `most`."""
    if isinstance(share, float | int) and not share:
        return analysis
    factor = 1 + share * (_contraction(background, analysis) - 1)
    return inflate(analysis, factor.clamp(max=most))


def _contraction(background: Tensor, analysis: Tensor) -> Tensor:
    """σᵇ / σᵃ. Where both are zero it is 1, with a finite gradient."""
    before, after = variance(background), variance(analysis)
    floor = 1e-12 * before.detach().amax((-2, -1), keepdim=True) + 1e-18
    return ((before + floor).log() / 2 - (after + floor).log() / 2).exp()


class InflationState(NamedTuple):
    """Each is (channel, lat, lon), or can be broadcast to that."""

    squared: Tensor  # the squared factor
    allowance: Tensor | None = None  # the largest factor

    @torch.no_grad()
    def after(self, background: Tensor, analysis: Tensor) -> InflationState:
        channels = slice(len(self.squared))
        contraction = _contraction(background[:, channels], analysis[:, channels]).clamp(min=1)
        left = 1 if self.allowance is None else self.allowance**MEMORY
        return self._replace(allowance=left * contraction.float() ** RESTORED)


@dataclass(frozen=True)
class AdaptiveInflation:
    """A factor for each channel and place, such that the spread explains the innovations nearby.

    Each cycle takes a Newton step on their likelihood, shortened by the prior that the factor
    drifts slowly, after Miyoshi (2011). A variable that is not observed follows the others.

    At each point the factors give back at most a share of what recent analyses took from the
    spread there. So it is 1 where no observation reaches, and nothing grows without bound.

    Args:
        smoother: Says what is nearby; by default the whole grid is.
        prior: A further factor, (channel, lat, 1), such as a learned one.
    """

    area_weights: Tensor
    channels: int
    smoother: Smoother | None = None
    prior: Tensor | None = None

    def estimate(
        self, state: InflationState | None, ensemble: Tensor, observations: Observations
    ) -> tuple[InflationState, Tensor]:
        """The new state, and the factor for each layer of `ensemble`, (layer, lat, lon)."""
        state = state or InflationState(ensemble.new_ones(self.channels, dtype=torch.float64))
        squared = state.squared.reshape(self.channels, *(state.squared.shape[1:] or (1, 1)))
        squared = self._adapted(squared, ensemble, observations)
        most = ensemble.new_ones(()) if state.allowance is None else state.allowance
        factor = squared.sqrt().to(ensemble).clamp(1 / most, most)
        left = most / torch.maximum(factor, 1 / factor)
        factor = factor if self.prior is None else factor * self.prior.to(factor)
        return InflationState(squared, left), factor.repeat(
            ensemble.shape[1] // self.channels, 1, 1
        )

    @torch.no_grad()
    def _adapted(self, squared: Tensor, ensemble: Tensor, observations: Observations) -> Tensor:
        shape = self.channels, *self.area_weights.shape
        is_direct = observations.channels >= 0  # and not through an operator
        places = observations.corners[:, 0] * is_direct
        observed = observations.observe(ensemble)
        spread = variance(observed) * is_direct
        if self.prior is not None:
            spread = spread * self.prior.to(spread).expand(shape).flatten()[places].square()
        expected = squared.expand(shape).flatten()[places] * spread + observations.errors.square()
        misses = (observations.values - observed.mean(0)).square() / expected
        share = spread / expected
        terms = torch.stack([share * (misses - 1), share.square()]).nan_to_num(0, 0, 0) / 2
        sums = terms.new_zeros(2, self.channels * self.area_weights.numel())
        sums = sums.index_add(1, places, terms).unflatten(1, shape) * self.area_weights.to(terms)
        if self.smoother is None:
            sums = sums.sum((2, 3), keepdim=True)
        else:  # as many cells count as the kernel covers
            sums = self.smoother(sums) / self.smoother.of_noise(shape[2]).to(sums).square()
        slope, information = sums + POOLED * sums.mean(1, keepdim=True)
        return (squared + slope / (DRIFT**-2 + information)).clamp(*LIMITS)
