"""The LETKF's matrices at each point. They pay where many layers share them, and have gradients.

The root comes from an iteration, since the gradient of an eigendecomposition is not finite where
eigenvalues repeat, as they do wherever a point has fewer observations than there are samples.
"""

import torch
from torch import Tensor


def transforms(products: Tensor, bound: float) -> Tensor:
    """(..., sample, member), which turns a point's z into its increments.

    `products` is Sᵀ W [S, d, Y], (..., sample, sample + 1 + member), with the innovation d and the
    observed anomalies Y. No eigenvalue of A = I + Sᵀ W S exceeds `bound`.
    """
    samples = products.shape[-2]
    parts = products.tensor_split([samples, samples + 1], -1)
    for_mean, for_anomalies = solved_both(parts[0], parts[1], parts[2], bound)
    return for_mean - for_anomalies


def solved_both(gram: Tensor, first: Tensor, second: Tensor, bound: float) -> tuple[Tensor, Tensor]:
    """A⁻¹ `first` and (A + √A)⁻¹ `second`, for A = I + `gram`."""
    a = gram + torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return _solved(a, first), _solved(a + square_root(a, bound), second)


def square_root(a: Tensor, bound: float) -> Tensor:
    """For eigenvalues from 1 to `bound`, by scaled Newton-Schulz steps (Chen and Chow 2014)."""
    root = (a / bound).reshape(-1, *a.shape[-2:])
    inverse = identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
    least = bound**-0.5  # of the eigenvalues of √(inverse × root), which all go to 1
    while 1 - least > torch.finfo(a.dtype).eps ** 0.6:
        scale = (3 / (1 + least + least**2)) ** 0.5
        first, second = 1.5 * scale, -0.5 * scale**3
        if inverse is identity:
            inverse = step = torch.add(first * identity, root, alpha=second)
        else:
            step = torch.baddbmm(identity, inverse, root, beta=first, alpha=second)
            inverse = step @ inverse
        root, least = root @ step, least * (first + second * least**2)
    return (root * bound**0.5).view_as(a)


def _solved(matrix: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.solve_ex(matrix, right).result
