"""Superobservations: those of one variable in one grid cell, as their weighted mean."""

from dataclasses import replace

import torch
from torch import Tensor

from isotach.assimilation.observations.vector import Observations


def superobservations(observations: Observations, fewest: int = 2, parts: int = 1) -> Observations:
    """The mean gets the mean of the operators, and the error that independent errors leave it.

    Args:
        fewest: Cells with fewer observations keep them as they are.
        parts: A cell is cut into so many parts along each side, which are merged separately.
    """
    if len(observations) < fewest:
        return observations
    corners, weights = observations.corners, observations.weights
    _, cell, counts = (corners[:, 0] * 2**31 + corners[:, -1]).unique(False, True, True)
    if counts.max() < fewest:
        return observations
    key = cell
    if parts > 1 and corners.shape[1] >= 4:
        shares = weights.unflatten(1, (-1, 2, 2)).sum(
            1
        )  # (observation, south or north, west or east)
        for fraction in (shares[:, 1].sum(1), shares[:, :, 1].sum(1)):
            key = key * parts + (fraction * parts).long().clamp(0, parts - 1)
    numbers = torch.arange(len(key), device=key.device)
    kinds, group = key.where(counts[cell] >= fewest, -1 - numbers).unique(return_inverse=True)

    def summed(values: Tensor) -> Tensor:
        return values.new_zeros(len(kinds), *values.shape[1:]).index_add(0, group, values)

    precisions = observations.errors.clamp(min=1e-60) ** -2
    shares = precisions / summed(precisions)[group]
    # The place is a plain mean, so that the variables of the same sites share it exactly.
    positions = summed(observations.positions) / summed(torch.ones_like(shares))[:, None]
    first = observations[torch.full_like(kinds, len(key)).scatter_reduce(0, group, numbers, "amin")]
    stretch = first.positions.norm(dim=1) / positions.norm(dim=1)  # back onto the sphere
    return replace(
        first,
        values=summed(shares * observations.values),
        errors=summed(precisions).rsqrt(),
        weights=summed(shares[:, None] * weights),
        positions=positions * stretch[:, None],
    )
