"""Lightning Trainers that show progress, stop on divergence and are otherwise quiet."""

import inspect
import logging
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from isotach.errors import DivergenceError, InputError, require_choice, require_count
from isotach.memory import allotted_cores, keep_freed_memory
from isotach.precision import require_unrounded
from isotach.progress import Progress
from isotach.runs.run import Run

TrainerOptions = Mapping[str, Any] | None
OPTIMIZATION = "optimizer", "scheduler"  # among the options, but for the model
NEEDLESS_ADVICE = (
    ".*Early stopping conditioned",
    ".*will create . worker processes",
    ".*does not have many workers",  # a batch is one gather; workers would slow it down
    ".*smaller than the logging interval",
    ".*exists and is not empty",
    ".*`training_step` returned `None`",
    ".*LeafSpec",
    ".*Grad strides do not match",
    ".*find_unused_parameters=True",
    ".*sync_dist=True",
    ".*resuming from a checkpoint that ended before",
    ".*module.s. in eval mode",
)


class ShowProgress(Callback):
    """In a log this writes a line every 10 s, where Lightning's bar writes 130 bytes a batch."""

    def __init__(self, description: str) -> None:
        self.description = description

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches - trainer.global_step  # endless under max_time
        self.progress = Progress(self.description, int(steps) if 0 <= steps < math.inf else None)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.progress = Progress(self.description, int(sum(trainer.num_test_batches)))

    def advance(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.received_sigterm:
            raise SIGTERMException
        figures = trainer.callback_metrics.items()
        shown = [(k, v) for k, v in figures if k == "val_loss"]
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
    log_to: Run | None = None,
) -> Iterator[Trainer]:
    """A Trainer with the user's options. With `log_to`, it logs to that run."""
    options = {k: x for k, x in (options or {}).items() if k not in OPTIMIZATION}
    for name in options:
        require_choice("trainer option", name, sorted(inspect.signature(Trainer).parameters))
    if options.get("accelerator", "auto") == "auto":
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"  # never mps
    if options["accelerator"] == "mps" or (
        options["accelerator"] == "gpu" and torch.mps.is_available()
    ):
        raise InputError(
            "Apple's GPUs lack the float64 that filters and scores need. Use trainer=cpu."
        )
    own = [*options.get("callbacks", ()), *callbacks, StopOnDivergence(), ShowProgress(description)]
    defaults: dict[str, Any] = {
        "devices": 1,
        "logger": _loggers(log_to) if log_to else False,
        "use_distributed_sampler": False,  # it would pad validation; our samplers share the rest
        "enable_checkpointing": any(isinstance(x, ModelCheckpoint) for x in own),
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    if device_count(options) > 1:
        environment = [] if "TORCHELASTIC_RUN_ID" in os.environ else [LightningEnvironment()]
        defaults |= {"strategy": "ddp_find_unused_parameters_true", "plugins": environment}
    elif "SLURM_NTASKS" in os.environ:  # Lightning would take the job's tasks for ranks
        defaults |= {"plugins": [LightningEnvironment()]}
    logs = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        for advice in NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", advice)
        try:
            for log in logs:
                log.setLevel(logging.WARNING)
            yield _build(defaults | options | {"callbacks": own})
        except SIGTERMException:  # which would end the process as a success
            raise SystemExit(143) from None
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)


class MetricsLog(CSVLogger):
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """`config.yaml` has them, and `hparams.yaml` may be a file of the user's."""


def _loggers(run: Run) -> list[Logger]:
    folder = run.claim.log_folder() if run.writes else run.progress
    tracked = [run.tracker.logger] if run.tracker else []
    return [MetricsLog(folder, name="", version="", flush_logs_every_n_steps=1), *tracked]


def device_count(options: TrainerOptions) -> int:
    devices = (options or {}).get("devices", 1)
    if devices in (-1, "auto"):
        on_cpu = (options or {}).get("accelerator") == "cpu"
        devices = 1 if on_cpu else max(1, torch.cuda.device_count())
    count = len(devices) if isinstance(devices, list | tuple) else devices
    require_count("trainer.devices", count)
    return count * (options or {}).get("num_nodes", 1)


def scoring_options(options: TrainerOptions, shared: bool = False) -> dict[str, Any]:
    """The options that choose hardware. Limits on training must not cut a score short.

    Unless the work is `shared`, one device does it all, so that no case can count twice.
    """
    names = ("accelerator", "devices", "num_nodes")
    chosen = {k: v for k, v in (options or {}).items() if k in names}
    if shared or device_count(chosen) == 1:
        return chosen
    first = chosen["devices"][:1] if isinstance(chosen.get("devices"), list) else 1
    return chosen | {"devices": first, "num_nodes": 1}


def device_for(options: TrainerOptions) -> torch.device:
    with quiet_trainer(options, "") as trainer:
        return trainer.strategy.root_device


def begin_job(options: TrainerOptions, seed: int, period: str = "test") -> torch.device:
    """Check what every job takes, seed torch, and return the job's device."""
    require_count("seed", seed, least=0)
    require_choice("period", period, ("test", "val"))
    require_unrounded((options or {}).get("precision"))
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > allotted_cores():
        torch.set_num_threads(allotted_cores())
    keep_freed_memory()
    torch.manual_seed(seed)
    return device_for(options)


def _build(options: dict[str, Any]) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The trainer's settings cannot be used: {error}") from error
