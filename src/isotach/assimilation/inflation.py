"""Inflation widens an ensemble about its mean."""

import torch
from torch import Tensor

from isotach.assimilation.observations import Observations

DRIFT = 0.1  # how far the squared factor may move in a cycle, as a standard deviation
LIMITS = (0.5, 4.0)  # of the squared factor


def inflate(ensemble: Tensor, factor: Tensor | float) -> Tensor:
    mean = ensemble.mean(0)
    return torch.addcmul(ensemble, ensemble - mean, torch.as_tensor(factor - 1).to(ensemble))


class AdaptiveInflation:
    """One factor for each channel, such that the spread explains the innovations.

    Each cycle gives an estimate of the squared factor, (⟨d²⟩ − ⟨R⟩) / ⟨H P Hᵀ⟩. It is weighed
    against the running value by its own sampling variance, after Miyoshi (2011).
    """

    def __init__(self, area_weights: Tensor, channels: int) -> None:
        self.area_weights = area_weights.flatten().double()
        self.squared = torch.ones(channels, dtype=torch.float64)

    def __call__(self, ensemble: Tensor, observations: Observations) -> Tensor:
        """The factor for each layer of `ensemble`, (layer, 1, 1)."""
        self.squared = self.squared.to(ensemble.device)
        variance, mean = torch.var_mean(observations.observe(ensemble), 0)
        weights = self.area_weights.to(ensemble.device)[observations.corners[:, 0]]
        terms = [(observations.values - mean).square(), observations.errors.square(), variance]
        sums = self.squared.new_zeros(4, len(self.squared))
        sums.index_add_(1, observations.channels, weights * torch.stack([*terms, weights**0]))
        innovation, error, spread, count = sums
        estimate = (innovation - error) / spread
        uncertainty = 2 / count * (self.squared + error / spread).square()
        step = DRIFT**2 / (DRIFT**2 + uncertainty) * (estimate - self.squared)
        self.squared = (self.squared + torch.where(spread > 0, step, 0)).clamp(*LIMITS)
        return self.squared.sqrt().repeat(ensemble.shape[1] // len(self.squared))[:, None, None]
