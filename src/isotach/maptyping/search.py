"""Find each sample's nearest prototypes, in chunks of bounded size."""

import torch
from torch import Tensor

from isotach.nn.training import has_fast_bfloat16

SCORES_AT_ONCE = 2**22  # samples × neurons
SPARE_RANK = 12
SMALLEST_ROUGH_SEARCH = 2 * 10**8  # samples × neurons × features


def nearest(x: Tensor, prototypes: Tensor, count: int = 1) -> Tensor:
    """(sample, count). The nearest w has the least ‖w‖² / 2 − x · w."""
    half_norms = prototypes.square().sum(1) / 2
    chunks = x.split(max(1, SCORES_AT_ONCE // len(prototypes)))
    scores = (torch.addmm(half_norms, chunk, prototypes.T, alpha=-1) for chunk in chunks)
    return torch.cat([score.topk(count, largest=False).indices for score in scores])


def leading_columns(
    matrix: Tensor, rank: int, generator: torch.Generator, refinements: int = 0
) -> Tensor:
    """An orthonormal basis for most of the column space (Halko, Martinsson and Tropp 2011)."""
    basis = torch.randn(len(matrix), rank, generator=generator).to(matrix)
    for _ in range(1 + refinements):
        basis = torch.linalg.qr(matrix @ (matrix.T @ basis)).Q
    return basis


class RoughSearch:
    """For epochs in which a near miss does no harm, since the neighbourhood blurs it.

    A map smoothed at σ spans about neurons / σ² dimensions, so the search is made in those,
    and in bfloat16 where the hardware has it.
    """

    def __init__(self, x: Tensor, generator: torch.Generator) -> None:
        self.x, self.generator = x.bfloat16() if has_fast_bfloat16(x.device) else x, generator

    @staticmethod
    def pays(x: Tensor, prototypes: Tensor) -> bool:
        return (
            x.shape[1] > len(prototypes) / 2 and len(x) * prototypes.numel() > SMALLEST_ROUGH_SEARCH
        )

    def winners(self, prototypes: Tensor, sigma: float) -> Tensor:
        rank = min(int(0.6 * len(prototypes) / sigma**2) + SPARE_RANK, *prototypes.shape)
        basis = leading_columns(prototypes, rank, self.generator)  # (neuron, rank)
        directions = basis.T @ prototypes
        half_norms = (basis @ (directions @ directions.T) * basis).sum(1) / 2
        winners = []
        for chunk in self.x.split(max(1, SCORES_AT_ONCE // len(prototypes))):
            along = (chunk @ directions.to(chunk).T).float()
            winners.append(torch.addmm(half_norms, along, basis.T, alpha=-1).min(1).indices)
        return torch.cat(winners)
