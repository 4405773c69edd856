"""Solve a banded, positive definite system that is never formed whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular

PANEL = 96  # columns factored at a time
Panel = tuple[int, int, int, Tensor]  # its first column, its end in columns and in rows, its values


def solve_banded(block: Callable[[slice, slice], Tensor], ends: Tensor, right: Tensor) -> Tensor:
    """S⁻¹ `right`, by a Cholesky factorization S = C Cᵀ in panels of columns.

    `block(rows, columns)` returns that part of S. Column j is zero from row `ends[j]` on, and
    `ends` never falls. Being direct, the solve costs the same however ill-conditioned S is.
    """
    limits, factor, faults = ends.tolist(), list[Panel](), []
    followed: list[Panel] = []  # the panels of S, if a gradient is wanted for them
    for start in range(0, len(right), PANEL):
        stop = min(start + PANEL, len(right))
        end = max(limits[stop - 1], stop)
        if (panel := block(slice(start, end), slice(start, stop))).requires_grad:
            followed.append((start, stop, end, panel))
            panel = panel.detach().clone()
        faults.append(_factor_panel(panel, start, stop, factor))
        factor.append((start, stop, end, panel))
    if torch.stack(faults).any():  # asked once, since a GPU must stop to answer
        raise torch.linalg.LinAlgError("The matrix is not positive definite.")
    solution = _Solve.apply(right, factor)
    if not followed:
        return solution
    # d(S⁻¹ b) = −S⁻¹ (dS) S⁻¹ b, so the factorization itself needs no gradient.
    product = _product(followed, solution.detach())
    return solution - _Solve.apply(product - product.detach(), factor)


def _factor_panel(panel: Tensor, start: int, stop: int, factor: list[Panel]) -> Tensor:
    for earlier_start, _, earlier_end, earlier in reversed(factor):
        if earlier_end <= start:
            break
        overlap = earlier[start - earlier_start :]
        top = overlap[: stop - start]
        panel[: len(overlap), : len(top)].addmm_(overlap, top.T, alpha=-1)
    diagonal, below = panel[: stop - start], panel[stop - start :]
    lower, fault = torch.linalg.cholesky_ex(diagonal)
    diagonal.copy_(lower)
    below.copy_(solve_triangular(diagonal.T, below, upper=True, left=False))
    return fault


class _Solve(torch.autograd.Function):
    """S⁻¹ times a matrix. S is symmetric, so the backward pass is the same solve."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, factor: list[Panel]) -> Tensor:
        ctx.factor, solution = factor, right.clone()
        for start, stop, end, panel in factor:
            diagonal, below = panel[: stop - start], panel[stop - start :]
            solution[start:stop] = solve_triangular(diagonal, solution[start:stop], upper=False)
            solution[stop:end].addmm_(below, solution[start:stop], alpha=-1)
        for start, stop, end, panel in reversed(factor):
            diagonal, below = panel[: stop - start], panel[stop - start :]
            solution[start:stop].addmm_(below.T, solution[stop:end], alpha=-1)
            solution[start:stop] = solve_triangular(diagonal.T, solution[start:stop], upper=True)
        return solution

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Solve.apply(gradient, ctx.factor), None


def _product(panels: list[Panel], x: Tensor) -> Tensor:
    """S x, from the panels on and below the diagonal."""
    product = torch.zeros_like(x)
    for start, stop, end, panel in panels:
        product[start:end] += panel @ x[start:stop]
        product[start:stop] += panel[stop - start :].T @ x[stop:end]
    return product
