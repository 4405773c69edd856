"""Muon (Jordan et al. 2024) for convolution kernels, which torch's own does not take.

timm's always works in bfloat16. On a CPU that lacks it, a step for the default U-Net took 134 ms
there and 11 ms here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from isotach.nn.training import has_fast_bfloat16

MOMENTUM, ROUNDS = 0.9, 5
RATE_FACTOR = 6  # over AdamW's, for steps of about the same effect


class Muon(torch.optim.AdamW):
    """Inner kernels follow their momentum with its singular values set to one; the rest, AdamW."""

    def __init__(
        self,
        module: nn.Module,
        lr: float,
        weight_decay: float,
        matrices: bool = False,
        head: str = "head",
    ) -> None:
        """With `matrices`, linear layers count as kernels too. `head` names the output layer."""
        learned = {name: x for name, x in module.named_parameters() if x.requires_grad}
        inner = [
            k
            for k, x in learned.items()
            if x.ndim in ((2, 4) if matrices else (4,)) and k.endswith("weight")
        ]
        kernels = [learned.pop(name) for name in inner if head not in name]
        groups: list[dict[str, Any]] = [
            {"params": list(learned.values())},
            {"params": kernels, "lr": RATE_FACTOR * lr},
        ]
        super().__init__(groups, lr, betas=(0.9, 0.98), weight_decay=weight_decay)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        for kernel in group["params"]:
            if kernel.grad is not None:
                self._move(kernel, group["lr"], group["weight_decay"])
                kernel.grad = None  # so that AdamW passes over it
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, kernel: Any, rate: float, decay: float) -> None:
        state = self.state[kernel]
        if not state:
            state.update(momentum=torch.zeros_like(kernel), step=kernel.new_zeros(()))
        ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM)
        ahead = ahead.movedim(1, -1)  # flat without a copy, since kernels are channels-last
        move = orthogonalized(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1)
        kernel.mul_(1 - rate * decay).sub_(move, alpha=rate)


def orthogonalized(matrix: Tensor) -> Tensor:
    """About U Vᵀ for the matrix U S Vᵀ, by Newton-Schulz iteration."""
    x = matrix / (matrix.norm() + 1e-12)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
