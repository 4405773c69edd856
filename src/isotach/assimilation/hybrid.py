"""A covariance that blends the ensemble's with a static one (Hamill and Snyder 2000)."""

import torch
from torch import Tensor

from isotach.assimilation.enkf import anomalies
from isotach.scores.gridded import area_mean


class HybridCovariance:
    """(1 − share) P + share S, where S is the covariance of `samples` at the size of P.

    Both are sums over samples, so the blend is one longer Z and the update needs no change.
    """

    def __init__(self, samples: Tensor, area_weights: Tensor, share: float) -> None:
        self.static, self.share = anomalies(samples), share
        self.weights = area_weights.to(self.static)
        self.static_variance = self._variance(self.static)

    def root(self, ensemble: Tensor) -> Tensor:
        own = anomalies(ensemble)
        if self.share == 0:
            return own
        members, (samples, channels) = len(own), self.static.shape[:2]
        ratio = (self._variance(own[:, :channels]) / self.static_variance).nan_to_num(0, 0)
        root = own.new_zeros(members + samples, *own.shape[1:])
        torch.mul(own, (1 - self.share) ** 0.5, out=root[:members])
        root[members:, :channels] = self.static * (self.share * ratio).sqrt()[:, None, None]
        return root

    def _variance(self, root: Tensor) -> Tensor:
        return area_mean(root.square().sum(0), self.weights)
