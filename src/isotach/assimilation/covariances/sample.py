"""The ensemble's own covariance."""

import torch
from torch import Tensor


def anomalies(ensemble: Tensor) -> Tensor:
    """Z, such that Zᵀ Z is the sample covariance; in float64. A batch has its cases first."""
    if ensemble.ndim == 5:
        return torch.stack([anomalies(case) for case in ensemble])
    # From the first member, so that equal members give exactly zero.
    departures = ensemble.to(torch.float64, copy=True).sub_(ensemble[0].double())
    return departures.sub_(departures.mean(0)).div_(max(len(ensemble) - 1, 1) ** 0.5)


def variance(ensemble: Tensor) -> Tensor:
    """Over the members, in their own precision. torch.var is several times slower on a CPU."""
    departures = ensemble - ensemble[0]
    departures = departures - departures.mean(0)
    return torch.linalg.vecdot(departures, departures, dim=0) / max(len(ensemble) - 1, 1)
