"""How much the training CRPS rewards spread, as validation asks for it."""

import torch
from torch import Tensor

from isotach.scores.gridded import area_mean

# Spread over error at the end of a validation rollout. It falls a little at longer leads.
WANTED, RESPONSE = 1.03, 0.7
WIDENINGS = 1.0, 1.5


class SpreadReward:
    """A model errs more on new data than in training, so the fair CRPS leaves it too sure.

    With the factor α on the CRPS's term for the spread, the best Gaussian forecast is wider than
    its error by w = α / √(2 − α²). Each validation moves w towards a reliable ensemble.
    """

    def __init__(self, factor: float) -> None:
        self.factor, self.sums = factor, torch.zeros(())

    def add(self, members: Tensor, observed: Tensor, weights: Tensor) -> None:
        """Two members, (member, batch, channel, lat, lon)."""
        variance, error = (members[0] - members[1]).square() / 2, members.mean(0) - observed
        terms = torch.stack([1.5 * variance, error.square()]).where(observed.isfinite(), 0)
        self.sums = self.sums + area_mean(terms, weights).sum(1).cpu()

    def adjust(self, sums: Tensor) -> float:
        """Take the `sums` of all ranks, and return the spread over the error that they show."""
        ratio = float((sums[0] / sums[1]).sqrt().nan_to_num(torch.nan, 1).nanmedian().nan_to_num(1))
        widening = (
            self.factor / (2 - self.factor**2) ** 0.5 * (WANTED / max(ratio, 0.1)) ** RESPONSE
        )
        widening = min(max(widening, WIDENINGS[0]), WIDENINGS[1])
        self.factor = widening * (2 / (1 + widening**2)) ** 0.5
        return ratio
