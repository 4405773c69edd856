"""Ensemble forecast sensitivity to observations, or EFSO (Kalnay et al. 2012).

An analysis changes the squared error of a forecast by a sum over its observations. For each,

    Δe² = d R⁻¹ · (L ∘ Yᵃ Zᶠᵀ) C (eᵃ + eᵇ)

d is the innovation, Yᵃ and Zᶠ are the scaled anomalies of the observed analysis and of its
forecast, and eᵃ and eᵇ are the errors of the forecasts from the analysis and from the background.
"""

import torch
from torch import Tensor

from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.localization import Localization


def impacts(
    weighted: Tensor,
    positions: Tensor,
    forecast: Tensor,
    errors: Tensor,
    localization: Localization,
) -> Tensor:
    """(observation,); a negative one has lowered the error.

    Args:
        weighted: d R⁻¹ Yᵃ, (member, observation).
        forecast: The members from the analysis, (member, channel, lat, lon).
        errors: C (eᵃ + eᵇ), (channel, lat, lon).
    """
    sensitivity = (anomalies(forecast) * errors).sum(1, keepdim=True).float()
    sites = localization.sites(positions, grouped=True)
    at_sites = sensitivity.new_zeros(len(sites), len(forecast))
    for strip in localization.strips(sites, torch.float32):
        near = strip.taper @ strip.read(sensitivity)[:, :, 0].mT  # (tile, near, member)
        at_sites.index_add_(0, strip.near.flatten(), near.flatten(0, 1))
    return (weighted * at_sites[sites.index[sites.order.argsort()]].T).sum(0)
