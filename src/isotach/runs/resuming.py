"""Keep the progress of training and cycling, so that `resume=true` can go on from it."""

import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from isotach.assimilation.callback import Assimilation
from isotach.files import written_whole
from isotach.nn.training import share_done
from isotach.progress import say
from isotach.runs import checkpoint
from isotach.runs.trainer import TrainerOptions, quiet_trainer
from isotach.workflows.run_folder import RunFolder

SAVING_SHARE = 0.02  # of the running time


class _Keeper(Callback):
    """Saves at the first chance, and then as often as costs little."""

    def __init__(self, run: RunFolder, name: str) -> None:
        self.file, self.next_time = run.progress / f"{name}.ckpt", 0.0
        self.resumes = run.resumes and self.file.exists()
        self.logged = run.losses() if self.resumes else None  # a new logger discards its file

    def keep_if_due(self, trainer: Trainer) -> None:
        start = time.monotonic()
        if trainer.strategy.broadcast(start > self.next_time):
            self.keep(trainer)
            self.next_time = start + (time.monotonic() - start) / SAVING_SHARE

    def keep(self, trainer: Trainer) -> None:
        raise NotImplementedError

    def restore_log(self, trainer: Trainer, steps: int) -> None:
        if self.logged is not None and trainer.logger:
            for row in self.logged[self.logged.step < steps].to_dict("records"):
                known = {name: value for name, value in row.items() if pd.notna(value)}
                trainer.logger.log_metrics(known, int(known.pop("step")))


class KeepTraining(_Keeper):
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.should_stop and share_done(trainer) < 1:
            self.keep_if_due(trainer)

    def keep(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return trainer.save_checkpoint(self.file, weights_only=False)  # it waits for the first
        with written_whole(self.file) as scratch:
            trainer.save_checkpoint(scratch, weights_only=False)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.restore_log(trainer, trainer.global_step)


class KeepCycling(_Keeper):
    def __init__(self, run: RunFolder, name: str, cycling: Assimilation, *others: Callback) -> None:
        super().__init__(run, name)
        self.cycling, self.callbacks = cycling, [cycling, *others]
        if self.resumes:
            _, content = checkpoint.read(self.file, "")
            for callback, state in zip(self.callbacks, content["callbacks"], strict=True):
                callback.load_state_dict(state)
            cycling.diagnostics.set_extra_state(content["diagnostics"])
            say(f"Resuming after {len(cycling.diagnostics.times)} cycles.")

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.restore_log(trainer, self.cycling.diagnostics.cycle_count())

    def on_test_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.keep_if_due(trainer)

    def keep(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            content: dict[str, Any] = {"callbacks": [x.state_dict() for x in self.callbacks]}
            content["diagnostics"] = self.cycling.diagnostics.get_extra_state()
            checkpoint.write(content, self.file)


def fit(
    module: LightningModule,
    options: TrainerOptions,
    run: RunFolder | None,
    name: str,
    *,
    seed: int,
    logged: bool = True,
    **loaders: Any,
) -> None:
    """Train `module`, from where an interrupted run left it if `run` resumes one."""
    folder = Path() if run is None else run.progress
    partial, whole = folder / f"{name}.ckpt", folder / f"{name}.trained.ckpt"
    resumes = run is not None and run.resumes
    if resumes and whole.exists():
        module.load_state_dict(checkpoint.read(whole, "")[1]["state_dict"])
        return
    start = partial if resumes and partial.exists() else None
    if start:
        say(f"Resuming the training of {name}.")
    callbacks = [SeedEpochs(seed), *([] if run is None else [KeepTraining(run, name)])]
    with quiet_trainer(
        options, f"Training {name}", callbacks=callbacks, log_to=run if logged else None
    ) as trainer:
        trainer.fit(module, ckpt_path=start, weights_only=True, **loaders)
    if run is not None and run.writes:
        checkpoint.write({"state_dict": dict(module.state_dict())}, whole)


class SeedEpochs(Callback):
    """An epoch's chance follows from its number and the rank, so a resumed run repeats it."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**63)
