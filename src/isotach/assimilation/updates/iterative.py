"""Conjugate gradients, for a system whose product is far cheaper than its factorization."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

TOLERANCE = 2e-5  # on each residual, relative to its right side
BETWEEN_CHECKS = 10  # iterations; a GPU must stop for each check


def solve_iteratively(
    product: Callable[[Tensor], Tensor], right: Tensor, most: int
) -> Tensor | None:
    """S⁻¹ `right`, (row, column), or None if `most` iterations do not reach it."""
    solution, residual, direction = torch.zeros_like(right), right.clone(), right.clone()
    first = size = vecdot(right, right, dim=0)
    for count in range(1, most + 1):
        image = product(direction)
        step = (size / vecdot(direction, image, dim=0)).nan_to_num(0, 0, 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        before, size = size, vecdot(residual, residual, dim=0)
        direction = torch.addcmul(residual, direction, (size / before).nan_to_num(0, 0, 0))
        if count % BETWEEN_CHECKS == 0 and (size <= TOLERANCE**2 * first).all():
            return solution
    return None
