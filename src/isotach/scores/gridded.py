"""Area-weighted scores of fields. Each reduces the last two axes, (lat, lon)."""

import numpy as np
import torch
from torch import Tensor


def area_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean under weights that average one."""
    return (values * weights).mean((-2, -1))


def anomaly_correlation(forecast: Tensor, truth: Tensor, *, weights: Tensor) -> Tensor:
    """Σ w f o / √(Σ w f² Σ w o²) of anomalies from climatology (Rasp et al. 2020).

    It is 0 for a forecast with no anomaly.
    """
    size = area_mean(forecast.square(), weights).sqrt() * area_mean(truth.square(), weights).sqrt()
    return torch.where(size > 0, area_mean(forecast * truth, weights) / size, 0)


def crps_of_errors(errors: Tensor, *, weights: Tensor) -> Tensor:
    """The fair CRPS, mean |eᵢ| − Σ |eᵢ − eⱼ| / (2 N (N − 1)), with members first (Ferro 2014)."""
    members, errors = len(errors), errors.movedim(0, -1).contiguous()
    # NumPy's vectorized sort is ten times as fast as torch's on a CPU.
    by_numpy = errors.is_cpu and not errors.requires_grad
    ordered = torch.from_numpy(np.sort(errors.numpy())) if by_numpy else errors.sort().values
    # In sorted order, the sum over pairs is a weighted sum over members.
    ranks = torch.arange(1 - members, members, 2).to(errors) / (members * (members - 1))
    return area_mean(errors.abs().mean(-1) - ordered @ ranks, weights)


def rank_histogram(ensemble: Tensor, truth: Tensor, *, weights: Tensor) -> Tensor:
    """The share of the area where k members lie below the truth, (..., members + 1)."""
    ranks = (ensemble < truth).sum(0).flatten(-2)
    shares = (weights.flatten(-2) / ranks.shape[-1]).expand_as(ranks)
    return shares.new_zeros(*ranks.shape[:-1], len(ensemble) + 1).scatter_add_(-1, ranks, shares)
