"""The stochastic and the deterministic ensemble Kalman filter, localized without an n×n matrix.

    Xᵃ = Xᵇ + B Hᵀ (H B Hᵀ + R)⁻¹ (Y − H Xᵇ),    B = L ∘ (Zᵀ Z)

Z holds the scaled anomalies, Y the perturbed observations, and L the taper. B may be a sum of such
terms, as under `Multiscale`.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding

from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.sites import Sites
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.banded import solve_banded
from isotach.assimilation.updates.batches import over_cases
from isotach.assimilation.updates.iterative import solve_iteratively
from isotach.precision import exact_float32, may_round

# Of the background variance. Keeps exact observations of one place, such as a pole, solvable.
SMALLEST_ERROR_VARIANCE = 1e-12
FEWEST_ITERATIONS = 200  # that conjugate gradients must be able to afford
TOLERANCE = 3e-4  # on a pessimistic estimate of the increment's relative error


@over_cases
def enkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
    rounds: bool | None = None,
) -> Tensor:
    """The analysis of `ensemble`, (member, layer, lat, lon). `root` is Z.

    With `rounds`, float32 is used where it is safe. By default only a float64 ensemble forbids it.
    """
    perturbed = observations.perturbed(len(ensemble), generator, centred=True)
    innovations = perturbed - observations.observe(ensemble)
    rounds = may_round(ensemble, rounds)
    return ensemble + increments(root, observations, innovations, localization, rounds).to(ensemble)


@over_cases
def denkf_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    localization: Localization,
    rounds: bool | None = None,
) -> Tensor:
    """The mean gets the whole gain, and the anomalies half of it (Sakov and Oke 2008)."""
    observed = observations.observe(ensemble)
    innovations = observations.values - (observed + observed.mean(0)) / 2
    rounds = may_round(ensemble, rounds)
    return ensemble + increments(root, observations, innovations, localization, rounds).to(ensemble)


@exact_float32()
def increments(
    root: Tensor,
    observations: Observations,
    innovations: Tensor,
    localization: Localization,
    rounds: bool = True,
) -> Tensor:
    """The gain times `innovations`, (member, observation), as (member, layer, lat, lon)."""
    sites = localization.sites(observations.positions, grouped=True)
    by_site = _is_cheaper_by_site(sites, len(root), root.shape[1], len(innovations))
    if localization.vertical_cutoff or not by_site:
        sites, by_site = localization.sites(observations.positions, grouped=False), False
    observations, ends = observations[sites.order], sites.ends(localization.reach)
    background = observations.observe(root).square().sum(0)
    variances = torch.maximum(observations.errors.square(), SMALLEST_ERROR_VARIANCE * background)
    dtype = _precision((background / variances).nan_to_num(0), ends) if rounds else torch.float64
    # In units of each innovation's spread, so that no choice of units can overflow.
    scale = (background + variances).rsqrt().where(background > 0, 0).detach()
    r = (variances * scale.square()).where(scale > 0, 1).to(dtype)
    terms, heights = localization.terms(root.to(dtype)), observations.heights
    observed = [
        (observations.observe(z) * scale).to(dtype).T.contiguous() for z, _ in terms
    ]  # H Zᵀ

    def innovation_covariance(rows: slice, columns: slice) -> Tensor:
        block, *others = (
            (y[rows] @ y[columns].T).mul_(taper.among(sites, rows, columns, dtype))
            for y, (_, taper) in zip(observed, terms, strict=True)
        )
        block = sum(others, block)
        if localization.vertical_cutoff:
            block = block * localization.vertical(heights[rows, None] - heights[columns])
        block.diagonal().add_(r[columns])
        return block

    right = (innovations[:, sites.order] * scale).to(dtype).T.contiguous()
    weights = None
    if by_site and rounds and not any(x.requires_grad for x in (right, r, *observed)):
        weights = _solve_by_site(observed, [x for _, x in terms], sites, ends, r, right)
    if weights is None:
        weights = solve_banded(innovation_covariance, ends, right)
    spread = _spread_by_site if by_site else partial(_spread_by_observation, heights=heights)
    first, *others = (
        spread(z, y, weights, taper, sites) for y, (z, taper) in zip(observed, terms, strict=True)
    )
    return localization.ranks.summed(sum(others, first))


def _solve_by_site(
    observed: list[Tensor],
    tapers: list[Localization],
    sites: Sites,
    ends: Tensor,
    r: Tensor,
    right: Tensor,
) -> Tensor | None:
    """With many observations at each site, a product costs only as much as the sites' taper.

    It gives up once a factorization would have been as fast.
    """
    count, samples = len(right), sum(y.shape[1] for y in observed)
    cost = (len(sites) ** 2 + 4 * count) * samples * right.shape[1]
    if count**3 / 6 < FEWEST_ITERATIONS * cost or any(x.is_learning for x in tapers):
        return None
    bandwidths = ends - torch.arange(count, device=ends.device)
    if (most := int(bandwidths.double().square().sum() / 2 / cost)) < FEWEST_ITERATIONS:
        return None
    stacked = [sites.stacked(y) for y in observed]
    between = [x.between(sites.positions, sites.positions, right.dtype) for x in tapers]

    def product(x: Tensor) -> Tensor:
        at_sites = sites.stacked(x)
        total = sum(
            y @ (taper @ (y.mT @ at_sites).flatten(1)).unflatten(1, (y.shape[2], -1))
            for y, taper in zip(stacked, between, strict=True)
        )
        return torch.addcmul(total[sites.index, sites.slots[0]], r[:, None], x)  # type: ignore[index]

    return solve_iteratively(product, right, most)


def _spread_by_observation(
    root: Tensor,
    observed: Tensor,
    weights: Tensor,
    taper: Localization,
    sites: Sites,
    heights: Tensor,
) -> Tensor:
    """B Hᵀ times `weights`, (observation, member), by way of H B in each tile."""
    result = root.new_zeros(weights.shape[1], *root.shape[1:])
    for strip in taper.strips(sites, root.dtype):
        local = strip.read(root)  # (tile, sample, layer, point)
        covariance = (embedding(strip.near, observed) @ local.flatten(2)).unflatten(
            2, local.shape[2:]
        )
        covariance.mul_(strip.taper[:, :, None])
        if taper.vertical_cutoff:
            apart = heights[strip.near, None] - heights.new_tensor(taper.layer_heights)
            covariance.mul_(taper.vertical(apart)[..., None])
        increment = embedding(strip.near, weights).mT @ covariance.flatten(2)
        strip.write(result, increment.unflatten(2, local.shape[2:]))
    return result


def _spread_by_site(
    root: Tensor, observed: Tensor, weights: Tensor, taper: Localization, sites: Sites
) -> Tensor:
    """The same, by a matrix from samples to members at each point, which all layers share."""
    result = root.new_zeros(weights.shape[1], *root.shape[1:])
    of_sites = (sites.stacked(observed).mT @ sites.stacked(weights)).flatten(1)
    for strip in taper.strips(sites, root.dtype):
        of_points = (strip.taper.mT @ embedding(strip.near, of_sites)).unflatten(2, (len(root), -1))
        local = strip.read(root).permute(0, 3, 1, 2).contiguous()  # (tile, point, sample, layer)
        strip.write(result, (of_points.mT @ local).permute(0, 2, 3, 1))
    return result


def _is_cheaper_by_site(sites: Sites, samples: int, layers: int, members: int) -> bool:
    by_observation = len(sites.index) * layers * (samples + members)
    return sites.stacks_well and 2 * len(sites) * samples * members < by_observation


def _precision(variance_ratios: Tensor, ends: Tensor) -> torch.dtype:
    """float32 where it is safe: rounding grows with B/R, and with the root of the bandwidth."""
    bandwidths = ends - torch.arange(len(ends), device=ends.device)
    rounding = torch.finfo(torch.float32).eps * variance_ratios * bandwidths.sqrt()
    return torch.float32 if (rounding < TOLERANCE).all() else torch.float64
