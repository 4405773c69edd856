"""The stochastic and the deterministic ensemble Kalman filter, localized without an n×n matrix.

    Xᵃ = Xᵇ + B Hᵀ (H B Hᵀ + R)⁻¹ (Y − H Xᵇ),    B = L ∘ (Zᵀ Z)

Z holds the scaled anomalies, Y the perturbed observations, and L the taper.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.banded import solve_banded
from isotach.precision import exact_float32

# Of the background variance. Keeps exact observations of one place, such as a pole, solvable.
SMALLEST_ERROR_VARIANCE = 1e-12
TOLERANCE = 3e-4  # on a pessimistic estimate of the increment's relative error


def enkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
) -> Tensor:
    """The analysis of `ensemble`, (member, layer, lat, lon). `root` is Z."""
    perturbed = observations.perturbed(len(ensemble), generator, centred=True)
    innovations = perturbed - observations.observe(ensemble)
    return increments(root, observations, innovations, localization).to(ensemble).add_(ensemble)


def denkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
) -> Tensor:
    """The mean gets the whole gain, and the anomalies half of it (Sakov and Oke 2008)."""
    observed = observations.observe(ensemble)
    innovations = observations.values - (observed + observed.mean(0)) / 2
    return increments(root, observations, innovations, localization).to(ensemble).add_(ensemble)


@exact_float32()
def increments(
    root: Tensor, observations: Observations, innovations: Tensor, localization: Localization
) -> Tensor:
    """The gain times `innovations`, (member, observation), as (member, layer, lat, lon)."""
    sweep, order = localization.sweep(observations.positions).sort()
    ends = torch.searchsorted(sweep, sweep + localization.cutoff, right=True)
    observations = observations[order]
    observed, positions = observations.observe(root), observations.positions
    heights = observations.heights
    background = observed.square().sum(0)
    variances = torch.maximum(observations.errors.square(), SMALLEST_ERROR_VARIANCE * background)
    dtype = _precision((background / variances).nan_to_num(0), ends)
    # In units of each innovation's spread, so that no choice of units can overflow.
    scale = (background + variances).rsqrt().where(background > 0, 0)
    observed = (observed * scale).to(dtype).T.contiguous()  # H Zᵀ, (observation, sample)

    def innovation_covariance(rows: slice, columns: slice) -> Tensor:
        block = observed[rows] @ observed[columns].T
        block *= localization.between(positions[rows], positions[columns], dtype)
        if localization.vertical_cutoff:
            block *= localization.vertical(heights[rows, None] - heights[columns])
        block.diagonal().fill_(1)  # H B Hᵀ + R, in these units
        return block

    right = (innovations[:, order] * scale).to(dtype).T.contiguous()
    weights = solve_banded(innovation_covariance, ends, right)

    root = root.to(dtype)
    result = root.new_zeros(len(innovations), *root.shape[1:])
    for strip in localization.strips(positions, dtype):
        local = strip.read(root)  # (tile, sample, layer, point)
        covariance = embedding(strip.near, observed) @ local.flatten(2)  # H B, before the taper
        covariance.unflatten(2, local.shape[2:]).mul_(strip.taper[:, :, None])
        if localization.vertical_cutoff:
            apart = heights[strip.near, None] - heights.new_tensor(localization.layer_heights)
            covariance.unflatten(2, local.shape[2:]).mul_(localization.vertical(apart)[..., None])
        increment = embedding(strip.near, weights).mT @ covariance
        strip.write(result, increment.unflatten(2, local.shape[2:]))
    return localization.ranks.summed(result)


def _precision(variance_ratios: Tensor, ends: Tensor) -> torch.dtype:
    """float32 where it is safe: rounding grows with B/R, and with the root of the bandwidth."""
    bandwidths = ends - torch.arange(len(ends), device=ends.device)
    rounding = torch.finfo(torch.float32).eps * variance_ratios * bandwidths.sqrt()
    return torch.float32 if (rounding < TOLERANCE).all() else torch.float64
