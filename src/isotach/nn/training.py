"""Small aids that every trainable model shares."""

import math
from copy import deepcopy

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch import nn

WARM_UP = 0.03  # share of training


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def set_learning_rates(optimizer: torch.optim.Optimizer, trainer: Trainer, decay: float) -> None:
    """Rise briefly, hold, and fall to zero over the last `decay` share of training."""
    done = share_done(trainer)
    for group in optimizer.param_groups:
        peak = group.setdefault("peak_lr", group["lr"])
        group["lr"] = peak * min(done / WARM_UP + 0.01, 1, (1 - done) / decay)


def share_done(trainer: Trainer) -> float:
    """How far training has come, from 0 to 1, by whichever of its limits is nearest."""
    shares = [trainer.global_step / max(trainer.estimated_stepping_batches, 1)]
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            shares.append(timer.time_elapsed() / (timer.time_elapsed() + left))
    return min(max(shares), 1.0)


class BestWeights:
    """Remembers a module's weights at its lowest validation loss."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.loss, self.checks_since = module, math.inf, 0
        self.weights: dict[str, torch.Tensor] | None = None

    def check(self, loss: float) -> None:
        self.checks_since += 1
        if loss < self.loss:
            self.loss, self.checks_since = loss, 0
            self.weights = deepcopy(self.module.state_dict())

    def restore(self) -> None:
        if self.weights is not None:
            self.module.load_state_dict(self.weights)
