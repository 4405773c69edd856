"""Solve a banded, positive definite system that is never formed whole."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import solve_triangular

PANEL = 96  # columns factored at a time


def solve_banded(block: Callable[[slice, slice], Tensor], ends: Tensor, right: Tensor) -> Tensor:
    """S⁻¹ `right`, by a Cholesky factorization S = C Cᵀ in panels of columns.

    `block(rows, columns)` returns that part of S. Column j is zero from row `ends[j]` on, and
    `ends` never falls. Being direct, the solve costs the same however ill-conditioned S is.
    """
    solution, limits = right.clone(), ends.tolist()
    panels: list[tuple[int, int, int, Tensor]] = []
    for start in range(0, len(right), PANEL):
        stop = min(start + PANEL, len(right))
        end = max(limits[stop - 1], stop)
        panel = block(slice(start, end), slice(start, stop))
        for earlier_start, _, earlier_end, earlier in reversed(panels):
            if earlier_end <= start:
                break
            overlap = earlier[start - earlier_start :]
            top = overlap[: stop - start]
            panel[: len(overlap), : len(top)].addmm_(overlap, top.T, alpha=-1)
        diagonal, below = panel[: stop - start], panel[stop - start :]
        diagonal.copy_(torch.linalg.cholesky(diagonal))
        below.copy_(solve_triangular(diagonal.T, below, upper=True, left=False))
        panels.append((start, stop, end, panel))

        solution[start:stop] = solve_triangular(diagonal, solution[start:stop], upper=False)
        solution[stop:end].addmm_(below, solution[start:stop], alpha=-1)
    for start, stop, end, panel in reversed(panels):
        diagonal, below = panel[: stop - start], panel[stop - start :]
        solution[start:stop].addmm_(below.T, solution[stop:end], alpha=-1)
        solution[start:stop] = solve_triangular(diagonal.T, solution[start:stop], upper=True)
    return solution
