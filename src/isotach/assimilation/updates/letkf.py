"""The local ensemble transform Kalman filter (Hunt et al. 2007), in gain form.

At a grid point, z is its column of Z, S = R^-½ H Zᵀ, W holds the taper, and A = I + Sᵀ W S.

    mean       x̄ᵃ = x̄ᵇ + (W S A⁻¹ z) · R^-½ (y − H x̄ᵇ)
    anomalies  x′ᵃ = x′ᵇ − (W S h(A) z) · R^-½ H X′,    h(A) = (A + √A)⁻¹

When Z is the ensemble's own anomalies, the second line is the symmetric square root A^-½ x′ᵇ.
This form also takes a hybrid Z (Bishop et al. 2017). With few layers, `local_gains` applies it
without a matrix for each point. With many, or for a gradient, `local_transforms` forms them.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding

from isotach.assimilation.localization import Localization, Strip
from isotach.assimilation.observations.sites import Sites
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.batches import over_cases
from isotach.assimilation.updates.local_gains import (
    FLOAT32_CONDITION,
    local_gains,
    transform_functions,
)
from isotach.assimilation.updates.local_transforms import transforms
from isotach.precision import exact_float32, may_round
from isotach.threads import for_each

SMALLEST_ERROR_VARIANCE = 1e-9  # of the background's; keeps A within reach of float64
LEAST_DAMPING = 0.02  # so no regulated observation has under 2% of the background's variance

Tapers = Callable[[torch.dtype], Iterator[tuple[Strip, slice, Tensor]]]


@over_cases
@exact_float32()
def letkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
    regulated: bool = False,
    rounds: bool | None = None,
) -> Tensor:
    """The analysis of `ensemble`, (member, layer, lat, lon). With no cutoff, it is the ETKF.

    A taper on the inverse of a tiny error variance hardly damps anything. `regulated` reshapes it
    to damp the gain as a taper on B would (Nerger et al. 2012). `rounds` is as for `enkf_update`.
    """
    given = ensemble, root, observations.values, observations.errors
    is_followed = localization.is_learning or (
        torch.is_grad_enabled() and any(x.requires_grad for x in given)
    )
    sites = localization.sites(observations.positions, grouped=not localization.vertical_cutoff)
    rounds = may_round(ensemble, rounds)
    has_matrices = (
        is_followed or not rounds or root.shape[1] * len(observations) >= len(root) * len(sites)
    )
    if not (has_matrices and sites.stacks_well):
        sites = localization.sites(observations.positions, grouped=False)
    observations = observations[sites.order]
    observed, members = observations.observe(root), observations.observe(ensemble)
    floor = SMALLEST_ERROR_VARIANCE * observed.square().sum(0)
    variances = torch.maximum(observations.errors.square(), floor)
    scale = variances.where(floor > 0, torch.inf).rsqrt()
    s, mean = (observed * scale).T.contiguous(), members.mean(0)
    innovation = (observations.values - mean) * scale
    anomalies = ((members - mean) * scale).T.contiguous()
    if math.isinf(localization.reach) and not is_followed:
        return ensemble + _global_increments(root, s, innovation, anomalies).to(ensemble)
    ratios = sites.stacked(s.square().sum(1))  # of the background's variance to the error's
    regulating = ratios.amax(1) if regulated else None
    tapers = partial(_tapers, localization, sites, observations.heights, regulating)
    result = torch.zeros_like(ensemble)
    if has_matrices:
        terms = sites.stacked(torch.cat([s, innovation[:, None], anomalies], 1))
        _by_matrices(result, root, terms, ratios.sum(1), tapers, rounds)
    else:
        _by_gains(result, root, s, innovation, anomalies, tapers)
    return ensemble + localization.ranks.summed(result)


def _tapers(
    localization: Localization,
    sites: Sites,
    heights: Tensor,
    ratios: Tensor | None,
    dtype: torch.dtype,
) -> Iterator[tuple[Strip, slice, Tensor]]:
    """Each strip and run of layers, with its W, (tile, point, near)."""
    for strip in localization.strips(sites, dtype):
        for layers, vertical in localization.layer_groups(heights, strip.near):
            taper = strip.taper if vertical is None else strip.taper * vertical[..., None]
            if ratios is not None:
                near = ratios.to(dtype)[strip.near, None]
                taper = taper / (1 + (1 - taper).clamp(min=LEAST_DAMPING) * near)
            yield strip, layers, taper.mT


def _by_gains(
    result: Tensor, root: Tensor, s: Tensor, innovation: Tensor, anomalies: Tensor, tapers: Tapers
) -> None:
    def analyse(part: tuple[Strip, slice, Tensor]) -> None:
        whole, layers, weights = part
        strip = whole._replace(taper=weights.mT).pruned()
        local = strip.read(root[:, layers])  # (tile, sample, layer, point)
        z = local.flatten(2).mT
        for_mean, for_anomalies = local_gains(embedding(strip.near, s), strip.taper.mT, z)
        shift = for_mean @ innovation[strip.near, None].to(for_mean)
        near = embedding(strip.near, anomalies).to(for_mean)
        increment = torch.baddbmm(shift, for_anomalies, near, alpha=-1)
        strip.write(result[:, layers], increment.mT.unflatten(2, local.shape[2:]))

    for_each(analyse, tapers(torch.float32), root.device)


def _by_matrices(
    result: Tensor, root: Tensor, terms: Tensor, sizes: Tensor, tapers: Tapers, rounds: bool
) -> None:
    """`terms` is [S, d, Y], (site, slot, sample + 1 + member). `sizes` are the sites' traces."""
    dtype = torch.float32 if rounds else torch.float64
    parts = list(tapers(dtype))
    traces = [(w @ sizes.to(w)[strip.near, None]).max() for strip, _, w in parts]
    bounds = (1.01 + torch.stack(traces)).tolist() if parts else []
    if not math.isfinite(sum(bounds)):
        raise torch.linalg.LinAlgError("The background is not finite.")
    terms = terms.to(dtype if max(bounds, default=0) < FLOAT32_CONDITION else torch.float64)
    of_sites = (terms[..., : len(root)].mT @ terms).flatten(1)
    for (strip, layers, weights), bound in zip(parts, bounds, strict=True):
        products = (weights.to(terms) @ embedding(strip.near, of_sites)).unflatten(
            2, (len(root), -1)
        )
        local = strip.read(root[:, layers]).permute(0, 3, 1, 2)  # (tile, point, sample, layer)
        local = local.to(terms, memory_format=torch.contiguous_format)
        strip.write(result[:, layers], (transforms(products, bound).mT @ local).permute(0, 2, 3, 1))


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
