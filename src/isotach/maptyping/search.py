"""Find each sample's nearest prototypes, in chunks of bounded size."""

import torch
from torch import Tensor

from isotach.nn.training import has_fast_bfloat16

SCORES_AT_ONCE = 2**20  # samples × neurons


def nearest(x: Tensor, prototypes: Tensor, count: int = 1) -> Tensor:
    """(sample, count), in the precision of `x`. The nearest w has the least ‖w‖² / 2 − x · w."""
    half_norms, prototypes = (prototypes.square().sum(1) / 2).to(x), prototypes.to(x)
    chunks = x.split(max(1, SCORES_AT_ONCE // len(prototypes)))
    scores = (torch.addmm(half_norms, chunk, prototypes.T, alpha=-1) for chunk in chunks)
    if count == 1:
        return torch.cat([score.min(1, keepdim=True).indices for score in scores])
    return torch.cat([score.topk(count, largest=False).indices for score in scores])


def rounded(x: Tensor) -> Tensor:
    """In bfloat16, where the hardware has it."""
    return x.bfloat16() if has_fast_bfloat16(x.device) else x


def leading_columns(
    matrix: Tensor, rank: int, generator: torch.Generator, refinements: int = 0
) -> Tensor:
    """An orthonormal basis for most of the column space (Halko, Martinsson and Tropp 2011)."""
    basis = torch.randn(len(matrix), rank, generator=generator).to(matrix)
    for _ in range(1 + refinements):
        basis = torch.linalg.qr((matrix @ (matrix.T @ basis)).float()).Q.to(matrix)
    return basis
