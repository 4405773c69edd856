"""A covariance that blends the ensemble's with a static one (Hamill and Snyder 2000)."""

import torch
from torch import Tensor

from isotach.assimilation.enkf import anomalies
from isotach.scores.gridded import area_mean


class HybridCovariance:
    """(1 − share) P + c S: P from the model's forecasts, and S from its residuals.

    The members carry only a few draws of model error, so the gain takes that part from all the
    residuals. The factor c gives the blend the members' variance. Both parts are sums over
    samples, so the blend is one longer Z, and the update needs no change.
    """

    def __init__(self, residuals: Tensor, area_weights: Tensor, share: float) -> None:
        self.static, self.share = anomalies(residuals), share
        self.weights = area_weights.to(self.static)
        self.static_variance = self._variance(self.static)

    def __call__(self, forecast: Tensor, background: Tensor) -> Tensor:
        """Z, from the ensemble before and after model error was added."""
        members, (samples, channels) = len(forecast), self.static.shape[:2]
        root = self.static.new_zeros(members + samples, *forecast.shape[1:])
        root[:members] = anomalies(forecast).mul_((1 - self.share) ** 0.5)
        wanted = self._variance(anomalies(background[:, :channels]))
        missing = (wanted - self._variance(root[:members, :channels])).clamp(min=0)
        factor = (missing / self.static_variance).nan_to_num(0, 0).sqrt()
        torch.mul(self.static, factor[:, None, None], out=root[members:, :channels])
        return root

    def _variance(self, root: Tensor) -> Tensor:
        return area_mean(root.square().sum(0), self.weights)
