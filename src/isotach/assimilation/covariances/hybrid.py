"""A covariance that blends the ensemble's with a static one (Hamill and Snyder 2000)."""

from collections.abc import Collection

import torch
from torch import Tensor

from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.observations.operators import Operators
from isotach.scores.gridded import area_mean


class HybridCovariance:
    """(1 − share) P + c S: P from the model's forecasts, and S from its residuals.

    The members carry only a few draws of model error, so the gain takes that part from all the
    residuals. The factor c gives the blend the members' variance. Both parts are sums over
    samples, so the blend is one longer Z, and the update needs no change.
    The residuals may also hold the earlier times of a state, after its first `channels` layers.

    A channel that is not among the `observed` has a far wider spread, most of which owes nothing
    to them. Its factor is at most theirs, or its regression on them would be as much too steep.
    """

    def __init__(
        self,
        residuals: Tensor,
        area_weights: Tensor,
        share: Tensor | float,
        channels: int | None = None,
        observed: Collection[int] = (),
    ) -> None:
        self.static, self.share = anomalies(residuals), share
        self.weights = area_weights.to(self.static)
        self.static_variance = self._variance(self.static[:, :channels])
        is_observed = [k in observed or not observed for k in range(len(self.static_variance))]
        self.is_observed = torch.tensor(is_observed, device=self.static.device)[:, None, None]

    def __call__(self, forecast: Tensor, background: Tensor, operators: Operators) -> Tensor:
        """Z, from the ensemble before and after model error was added."""
        members = len(forecast)
        samples, channels = len(self.static), len(self.static_variance)
        layers = forecast.shape[1]
        root = self.static.new_zeros(
            members + samples, layers + len(operators.functions), *forecast.shape[2:]
        )
        root[:members] = own = anomalies(operators.extended(forecast)) * (1 - self.share) ** 0.5
        wanted = self._variance(anomalies(background[:, :channels]))
        missing = (wanted - self._variance(own[:, :channels])).clamp(min=0)
        ratio = missing / self.static_variance.where(self.static_variance > 0, torch.inf)
        usual = (ratio * self.is_observed).sum() / self.is_observed.sum()
        ratio = ratio.where(self.is_observed, ratio.minimum(usual))
        factor = (ratio + 1e-60).sqrt().repeat(self.static.shape[1] // channels, 1, 1)
        root[members:, : self.static.shape[1]] = self.static * factor
        if operators.functions:
            # A nonlinear operator must meet states that are as far apart as the members are.
            size = (missing / wanted).detach().nanmean().nan_to_num().clamp(min=1e-6).sqrt() / (
                samples - 1
            ) ** 0.5
            states = background.double().mean(0) + root[members:, :layers] / size
            root[members:, layers:] = (
                anomalies(operators.derived(states)) * size * (samples - 1) ** 0.5
            )
        return root

    def _variance(self, root: Tensor) -> Tensor:
        squares = torch.linalg.vecdot(root, root, dim=0)
        return area_mean(squares, self.weights)[:, None, None]
