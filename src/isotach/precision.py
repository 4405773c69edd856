"""Keep float32 exact where torch would round it: in TF32, or under a Trainer's autocast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from isotach.errors import InputError


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32, the default of a GPU's convolutions, keeps three digits. Pressure needs five."""
    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@contextmanager
def exact_float32() -> Iterator[None]:
    """For filters and scores. It also serves as a decorator."""
    cpu, gpu = (torch.autocast(kind, enabled=False) for kind in ("cpu", "cuda"))
    with without_tf32(), cpu, gpu:
        yield


def require_unrounded(precision: object) -> None:
    if precision in ("bf16-true", "16-true"):
        raise InputError(
            f"precision={precision} would round the fields themselves, pressure by hundreds of "
            "Pa. Use bf16-mixed, or leave it out: the networks choose bfloat16 themselves."
        )


def may_round(ensemble: torch.Tensor, rounds: bool | None) -> bool:
    """Whether an update may trade digits for speed. A finite difference in float64 needs them."""
    return ensemble.dtype != torch.float64 if rounds is None else rounds
