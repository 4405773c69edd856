"""Lightning Trainers that show progress, stop on divergence and are otherwise quiet."""

import inspect
import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import CSVLogger

from isotach.errors import DivergenceError, InputError, require_choice
from isotach.progress import Progress

TrainerOptions = Mapping[str, Any] | None
NEEDLESS_ADVICE = (
    ".*does not have many workers",  # a batch is one gather; workers would slow it down
    ".*smaller than the logging interval",
    ".*exists and is not empty",
    ".*`training_step` returned `None`",
    ".*LeafSpec",
    ".*module.s. in eval mode",
)


class ShowProgress(Callback):
    def __init__(self, description: str) -> None:
        self.description = description

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches  # endless if only max_time limits it
        self.progress = Progress(self.description, int(steps) if 0 <= steps < math.inf else None)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.progress = Progress(self.description, int(sum(trainer.num_test_batches)))

    def advance(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        figures = trainer.callback_metrics.items()
        shown = [(k, v) for k, v in figures if k.startswith(("val_loss", "analysis_rmse"))]
        self.progress.advance(", ".join(f"{name} {float(value):.4g}" for name, value in shown[:1]))

    def close(self, *_: Any, **__: Any) -> None:
        self.progress.close()

    on_train_batch_end = on_test_batch_end = advance
    on_train_end = on_test_end = close


class StopOnDivergence(Callback):
    def on_before_backward(
        self, trainer: Trainer, module: LightningModule, loss: torch.Tensor
    ) -> None:
        if not loss.isfinite():
            raise DivergenceError(
                f"Training diverged in epoch {trainer.current_epoch + 1}. "
                "Try a lower model.learning_rate."
            )


@contextmanager
def quiet_trainer(
    options: TrainerOptions,
    description: str,
    *,
    callbacks: Sequence[Callback] = (),
    log_to: Path | None = None,
) -> Iterator[Trainer]:
    """A Trainer with the user's options. With `log_to`, it writes `metrics.csv` there."""
    options = dict(options or {})
    for name in options:
        require_choice("trainer option", name, sorted(inspect.signature(Trainer).parameters))
    if options.get("accelerator", "auto") == "auto":
        # Lightning would also choose Apple's GPUs, which lack the float64 that the filter needs.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    own = [*callbacks, StopOnDivergence(), ShowProgress(description)]
    defaults = {
        "devices": 1,
        "logger": CSVLogger(log_to, name="", version="") if log_to else False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    logs = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        for advice in NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        try:
            for log in logs:
                log.setLevel(logging.WARNING)
            yield _build(defaults | options | {"callbacks": [*options.get("callbacks", []), *own]})
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)


def scoring_options(options: TrainerOptions) -> dict[str, Any]:
    """The options that choose hardware. Limits on training must not cut a score short."""
    return {k: v for k, v in (options or {}).items() if k in ("accelerator", "devices")}


def device_for(options: TrainerOptions) -> torch.device:
    with quiet_trainer(options, "") as trainer:
        return trainer.strategy.root_device


def _build(options: dict[str, Any]) -> Trainer:
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The trainer's settings cannot be used: {error}") from error
    if trainer.world_size > 1:
        raise InputError("A job runs on one device. Set trainer.devices=1, or [N] to pick a GPU.")
    return trainer
