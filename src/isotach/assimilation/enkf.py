"""The stochastic ensemble Kalman filter, localized without an n×n matrix.

    Xᵃ = Xᵇ + B Hᵀ (H B Hᵀ + R)⁻¹ (Y − H Xᵇ),    B = L ∘ (Zᵀ Z)

Z holds the scaled anomalies, Y the perturbed observations, and L the taper.
"""

import torch
from torch import Tensor

from isotach.assimilation.banded import solve_banded
from isotach.assimilation.localization import Localization
from isotach.assimilation.observations import Observations

# Of the background variance. Keeps exact observations of one place, such as a pole, solvable.
SMALLEST_ERROR_VARIANCE = 1e-12


def anomalies(ensemble: Tensor) -> Tensor:
    """Z, such that Zᵀ Z is the sample covariance; in float64."""
    ensemble = ensemble.to(torch.float64, copy=True)
    return ensemble.sub_(ensemble.mean(0)).div_((len(ensemble) - 1) ** 0.5)


def enkf_update(
    ensemble: Tensor,
    observations: Observations,
    generator: torch.Generator,
    localization: Localization,
    root: Tensor | None = None,
) -> Tensor:
    """The analysis of `ensemble`, (member, layer, lat, lon). `root` replaces its anomalies as Z."""
    perturbed = observations.perturbed(len(ensemble), generator, centred=True)
    innovations = perturbed - observations.observe(ensemble)
    root = anomalies(ensemble) if root is None else root
    return ensemble + increments(root, observations, innovations, localization).to(ensemble)


def increments(
    root: Tensor, observations: Observations, innovations: Tensor, localization: Localization
) -> Tensor:
    """The gain times `innovations`, (member, observation), as (member, layer, lat, lon)."""
    sweep, order = localization.sweep(observations.positions).sort()
    observations = observations[order]
    positions = observations.positions
    observed = observations.observe(root).T.contiguous()  # H Zᵀ, (observation, sample)
    floor = SMALLEST_ERROR_VARIANCE * observed.square().sum(1)
    variances = torch.maximum(observations.errors.square(), floor)

    def innovation_covariance(rows: slice, columns: slice) -> Tensor:
        block = observed[rows] @ observed[columns].T
        block *= localization.between(positions[rows], positions[columns])
        block.diagonal().add_(variances[columns])
        return block

    ends = torch.searchsorted(sweep, sweep + localization.cutoff, right=True)
    weights = solve_banded(innovation_covariance, ends, innovations.T[order])

    result = root.new_zeros(len(innovations), *root.shape[1:])
    for rows, columns, near, taper in localization.tiles(positions):
        local = root[..., rows, columns]
        covariance = observed[near] @ local.flatten(1)  # H B, (near, layer × point)
        covariance.view(len(near), -1, taper.shape[1]).mul_(taper[:, None])
        result[..., rows, columns] = (weights[near].T @ covariance).view(-1, *local.shape[1:])
    return result
