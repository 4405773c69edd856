"""Parts of training: bfloat16, dropout, the best weights and averaged weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from isotach.errors import InputError, require_count
from isotach.precision import without_tf32

FLOAT32_SPEED = 0.4  # of a CPU without bfloat16, measured on the default forecast model


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def affordable(budgets: Mapping[str, float], device: str) -> float:
    """The work that a device does in the time in which one with bfloat16 does its budget."""
    is_slow = device == "cpu" and not has_fast_bfloat16(torch.device(device))
    return budgets[device] * (FLOAT32_SPEED if is_slow else 1)


@contextmanager
def in_bfloat16(device: torch.device, wanted: bool = True) -> Iterator[None]:
    """Where it is not wanted or not fast, the Trainer's precision holds: by default, float32."""
    fast = wanted and has_fast_bfloat16(device)
    with torch.autocast(device.type, torch.bfloat16) if fast else without_tf32():
        yield


def dropped(x: Tensor, share: float) -> Tensor:
    """Dropout. torch's own draws its mask several times more slowly on a CPU."""
    return x * ((torch.rand_like(x) >= share).to(x.dtype) / (1 - share)) if share else x


def require_widths(name: str, widths: object) -> None:
    if not isinstance(widths, Sequence) or not widths:
        raise InputError(f"{name} must be a list such as [32,48,64]; got {widths!r}.")
    for width in widths:
        require_count(f"Each of {name}", width)


@dataclass
class BestWeights:
    """A module's weights at its lowest validation loss.

    They stay in memory. For the default U-Net that takes 1 ms, where a ModelCheckpoint takes
    47 ms, needs a folder, and leaves the model with its last weights.
    """

    loss: float = math.inf
    checks_since: int = 0
    weights: dict[str, Tensor] | None = None

    def check(self, module: nn.Module, loss: float) -> None:
        self.checks_since += 1
        if loss < self.loss:
            self.loss, self.checks_since, self.weights = loss, 0, deepcopy(module.state_dict())

    def restore(self, module: nn.Module) -> None:
        if self.weights is not None:
            module.load_state_dict(self.weights)


class Averaged(nn.Module):
    """Trains a network, and predicts with a moving average of its weights over `memory` steps."""

    def __init__(self, network: nn.Module, memory: int = 200) -> None:
        super().__init__()
        # The latest statistics of a batch normalization would not suit the averaged weights.
        move = partial(_move_average, memory=memory)
        average = AveragedModel(network, multi_avg_fn=move, use_buffers=True)
        self.live, self.average = network, average.requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.live(*inputs) if self.training else self.average(*inputs)

    def update(self) -> None:
        self.average.update_parameters(self.live)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if prefix + "updates" in state:  # format 1
            for name in [name for name in state if name.startswith(prefix + "average.")]:
                state[name.replace(prefix + "average.", prefix + "average.module.")] = state.pop(
                    name
                )
            state[prefix + "average.n_averaged"] = state.pop(prefix + "updates")
        super()._load_from_state_dict(state, prefix, *others)


def _move_average(averages: Any, weights: Any, count: Any, memory: int) -> None:
    if averages[0].is_floating_point():  # each call has one type
        torch._foreach_lerp_(averages, weights, max(1 / memory, 9 / (9 + int(count))))
    else:
        torch._foreach_copy_(averages, weights)
