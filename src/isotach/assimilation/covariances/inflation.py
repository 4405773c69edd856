"""Inflation widens an ensemble about its mean."""

import torch
from torch import Tensor

from isotach.assimilation.observations.vector import Observations

DRIFT = 0.1  # how far the squared factor may move in a cycle, as a standard deviation
LIMITS = (0.5, 4.0)  # of the squared factor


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


class AdaptiveInflation(torch.nn.Module):
    """One factor for each channel, such that the spread explains the innovations.

    Each cycle gives an estimate of the squared factor, (⟨d²⟩ − ⟨R⟩) / ⟨H P Hᵀ⟩. It is weighed
    against the running value by its own sampling variance, after Miyoshi (2011).
    """

    area_weights: Tensor
    squared: Tensor

    def __init__(self, area_weights: Tensor, channels: int) -> None:
        super().__init__()
        self.register_buffer("area_weights", area_weights.flatten().double(), persistent=False)
        self.register_buffer("squared", torch.ones(channels, dtype=torch.float64))

    def forward(self, ensemble: Tensor, observations: Observations) -> Tensor:
        """The factor for each layer of `ensemble`, (layer, 1, 1)."""
        observations = observations[observations.channels >= 0]  # not those through an operator
        observed = observations.observe(ensemble)
        mean = observed.mean(0)
        variance = (observed - mean).square().sum(0) / (len(ensemble) - 1)
        weights = self.area_weights[observations.corners[:, 0] % len(self.area_weights)]
        terms = [(observations.values - mean).square(), observations.errors.square(), variance]
        sums = self.squared.new_zeros(4, len(self.squared))
        sums.index_add_(1, observations.channels, weights * torch.stack([*terms, weights**0]))
        innovation, error, spread, count = sums
        estimate = (innovation - error) / spread
        uncertainty = 2 / count * (self.squared + error / spread).square()
        step = DRIFT**2 / (DRIFT**2 + uncertainty) * (estimate - self.squared)
        self.squared = (self.squared + torch.where(spread > 0, step, 0)).clamp(*LIMITS)
        return self.squared.sqrt().repeat(ensemble.shape[1] // len(self.squared))[:, None, None]
