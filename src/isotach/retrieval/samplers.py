"""Two ways from noise to a sample."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor


def linear_schedule(steps: int = 1000, first: float = 1e-6, last: float = 0.01) -> Tensor:
    """γ at each step, where x = √γ x₀ + √(1 − γ) ε and β rises linearly."""
    return (1 - torch.linspace(first, last, steps, dtype=torch.float64)).cumprod(0)


def ancestral(
    predict_noise: Callable[[Tensor, float], Tensor], x: Tensor, gammas: Tensor, limit: float
) -> Tensor:
    """The sampler of Ho et al. (2020), with each estimate of x₀ held within ±`limit`."""
    for gamma, before in pairwise([*gammas.tolist()[::-1], 1.0]):
        clean = (x - (1 - gamma) ** 0.5 * predict_noise(x, gamma)) / gamma**0.5
        beta = 1 - gamma / before
        x = before**0.5 * beta * clean.clamp(-limit, limit) + (1 - beta) ** 0.5 * (1 - before) * x
        x = x / (1 - gamma) + (beta * (1 - before) / (1 - gamma)) ** 0.5 * torch.randn_like(x)
    return x


def multistep(velocity: Callable[[Tensor, float], Tensor], x: Tensor, steps: int) -> Tensor:
    """Follow dx/dθ = v from θ = π/2 to 0, where x = cos θ x₀ + sin θ ε.

    It is the second-order Adams-Bashforth rule, so a step is one call. The velocity
    v = cos θ ε − sin θ x₀ is the target of v-prediction (Salimans and Ho 2022).
    """
    size, last = torch.pi / 2 / steps, None
    for step in range(steps, 0, -1):
        now = velocity(x, step * size)
        x = x - size * (now if last is None else 1.5 * now - 0.5 * last)
        last = now
    return x
