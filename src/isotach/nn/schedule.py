"""The learning rate through training."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from isotach.errors import InputError

WARM_UP = 0.03  # share of training


def share_done(trainer: Trainer) -> float:
    """How far training has come, from 0 to 1, by whichever of its limits is nearest."""
    done = trainer.global_step / max(trainer.estimated_stepping_batches, 1)
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            spent = timer.time_elapsed() / (timer.time_elapsed() + left)
            done = max(done, trainer.strategy.broadcast(spent))  # ranks must agree
    return min(done, 1.0)


def rise_hold_fall(done: float, decay_share: float) -> float:
    return max(0, min(done / WARM_UP + 0.01, 1, (1 - done) / decay_share))


def scheduled(model: Any, optimizer: Optimizer, build: Callable[..., Any] | None) -> Any:
    """What `configure_optimizers` returns. A scheduler steps with each batch.

    An argument of `build` that is None, such as `T_max`, is set to the number of batches.
    """
    if build is None and model.decay_share is None:
        return optimizer
    if build is None:
        share = model.decay_share
        build = partial(
            LambdaLR, lr_lambda=lambda _: rise_hold_fall(model.share_of_schedule(), share)
        )
    lengths = [name for name, x in getattr(build, "keywords", {}).items() if x is None]
    steps = model.trainer.estimated_stepping_batches
    if lengths and not 0 <= steps < math.inf:
        raise InputError("This scheduler needs trainer.max_epochs or trainer.max_steps.")
    scheduler = build(optimizer, **dict.fromkeys(lengths, steps))
    watches = isinstance(scheduler, ReduceLROnPlateau)
    when = {"interval": "epoch", "monitor": "val_loss"} if watches else {"interval": "step"}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **when}}
