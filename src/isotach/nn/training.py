"""What every model that learns by gradient shares."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor, nn

from isotach.errors import InputError, require_count

WARM_UP = 0.03  # share of training


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(device: torch.device, wanted: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, wanted and has_fast_bfloat16(device))


def dropped(x: Tensor, share: float) -> Tensor:
    """Dropout. torch's own draws its mask several times more slowly on a CPU."""
    return x * ((torch.rand_like(x) >= share).to(x.dtype) / (1 - share)) if share else x


def require_widths(name: str, widths: object) -> None:
    if not isinstance(widths, Sequence) or not widths:
        raise InputError(f"{name} must be a list such as [32,48,64]; got {widths!r}.")
    for width in widths:
        require_count(f"Each of {name}", width)


def set_learning_rates(optimizer: torch.optim.Optimizer, done: float, decay: float) -> None:
    """Rise briefly, hold, and fall to zero over the last `decay` share of training."""
    for group in optimizer.param_groups:
        peak = group.setdefault("peak_lr", group["lr"])
        group["lr"] = peak * max(0, min(done / WARM_UP + 0.01, 1, (1 - done) / decay))


def share_done(trainer: Trainer) -> float:
    """How far training has come, from 0 to 1, by whichever of its limits is nearest."""
    done = trainer.global_step / max(trainer.estimated_stepping_batches, 1)
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            spent = timer.time_elapsed() / (timer.time_elapsed() + left)
            done = max(done, trainer.strategy.broadcast(spent))  # ranks must agree
    return min(done, 1.0)


class BestWeights:
    """Remembers a module's weights at its lowest validation loss."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.loss, self.checks_since = module, math.inf, 0
        self.weights: dict[str, Tensor] | None = None

    def check(self, loss: float) -> None:
        self.checks_since += 1
        if loss < self.loss:
            self.loss, self.checks_since = loss, 0
            self.weights = deepcopy(self.module.state_dict())

    def restore(self) -> None:
        if self.weights is not None:
            self.module.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "module"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Scheduled(LightningModule):
    """Adam with clipping and a falling rate. It ends with the weights of its lowest `val_loss`.

    A subclass saves the hyperparameter `learning_rate`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.best = BestWeights(self)

    def share_of_schedule(self) -> float:
        return share_done(self.trainer)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.parameters(),
            self.hparams["learning_rate"],
            betas=(0.9, 0.98),
            fused=True,
        )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        set_learning_rates(optimizer, self.share_of_schedule(), decay=0.7)

    def on_validation_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.best.check(float(self.trainer.callback_metrics["val_loss"]))

    def on_train_end(self) -> None:
        self.best.restore()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best.load_state_dict(checkpoint["best"])


class Averaged(nn.Module):
    """Trains a network, and predicts with a moving average of its weights."""

    updates: Tensor

    def __init__(self, network: nn.Module, memory: int = 200) -> None:
        super().__init__()
        self.live, self.average = network, deepcopy(network).requires_grad_(False)
        self.memory = memory  # steps
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, x: Tensor) -> Tensor:
        return self.live(x) if self.training else self.average(x)

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        weight = max(1 / self.memory, 9 / (8 + int(self.updates)))
        torch._foreach_lerp_(list(self.average.parameters()), list(self.live.parameters()), weight)
