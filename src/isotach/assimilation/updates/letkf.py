"""The local ensemble transform Kalman filter (Hunt et al. 2007), in gain form.

At a grid point, z is its column of Z, S = R^-½ H Zᵀ, W holds the taper, and A = I + Sᵀ W S.

    mean       x̄ᵃ = x̄ᵇ + (W S A⁻¹ z) · R^-½ (y − H x̄ᵇ)
    anomalies  x′ᵃ = x′ᵇ − (W S h(A) z) · R^-½ H X′,    h(A) = (A + √A)⁻¹

When Z is the ensemble's own anomalies, the second line is the symmetric square root A^-½ x′ᵇ.
This form also takes a hybrid Z (Bishop et al. 2017), and needs no matrix for each point.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding

from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.local_gains import local_gains, transform_functions
from isotach.precision import exact_float32

SMALLEST_ERROR_VARIANCE = 1e-9  # of the background's; keeps A within reach of float64
LEAST_DAMPING = 0.02  # so no regulated observation has under 2% of the background's variance


@exact_float32()
def letkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
    regulated: bool = False,
) -> Tensor:
    """The analysis of `ensemble`, (member, layer, lat, lon). With no cutoff, it is the ETKF.

    A taper on the inverse of a tiny error variance hardly damps anything. `regulated` reshapes it
    to damp the gain as a taper on B would (Nerger et al. 2012).
    """
    observations = observations[localization.sweep(observations.positions).argsort()]
    observed, members = observations.observe(root), observations.observe(ensemble)
    floor = SMALLEST_ERROR_VARIANCE * observed.square().sum(0)
    scale = torch.maximum(observations.errors.square(), floor).rsqrt().where(floor > 0, 0)
    s, mean = (observed * scale).T.contiguous(), members.mean(0)
    innovation = (observations.values - mean) * scale
    anomalies = ((members - mean) * scale).T.contiguous()
    if math.isinf(localization.cutoff):
        return ensemble + _global_increments(root, s, innovation, anomalies).to(ensemble)
    result, ratios = torch.zeros_like(ensemble), s.square().sum(1).float()
    for whole in localization.strips(observations.positions, torch.float32):
        strip = whole.pruned()
        local, increments = strip.read(root), []  # (tile, sample, layer, point)
        for layers, height in localization.layer_groups(observations.heights[strip.near]):
            z = local[:, :, layers].flatten(2).mT
            taper = (strip.taper * height[..., None]).mT
            if regulated:
                taper = taper / (
                    1 + (1 - taper).clamp(min=LEAST_DAMPING) * ratios[strip.near][:, None]
                )
            for_mean, for_anomalies = local_gains(embedding(strip.near, s), taper, z)
            shift = for_mean @ innovation[strip.near, None].to(for_mean)
            near = embedding(strip.near, anomalies).to(for_mean)
            increment = torch.baddbmm(shift, for_anomalies, near, alpha=-1)
            increments.append(increment.mT.unflatten(2, (-1, local.shape[3])).to(result))
        strip.write(result, torch.cat(increments, 2))
    return localization.ranks.summed(result).add_(ensemble)


def _global_increments(root: Tensor, s: Tensor, innovation: Tensor, anomalies: Tensor) -> Tensor:
    left, singular, right = torch.linalg.svd(s, full_matrices=False)
    for_mean, for_anomalies = singular * transform_functions(1 + singular.square())
    weights = (innovation @ left) * for_mean - (anomalies.T @ left) * for_anomalies
    return torch.tensordot(weights @ right, root, 1)


def rotated(ensemble: Tensor, generator: torch.Generator) -> Tensor:
    """Mix the members at random, keeping their mean and covariance (Sakov and Oke 2008)."""
    members = len(ensemble)
    draws = torch.randn(2, members, members - 1, generator=generator, dtype=torch.float64)
    bases, triangles = torch.linalg.qr(draws - draws.mean(1, keepdim=True))
    first, second = bases * triangles.diagonal(0, 1, 2).sign()[:, None]
    mean = ensemble.mean(0)
    return mean + torch.tensordot((first @ second.T).to(ensemble), ensemble - mean, 1)
