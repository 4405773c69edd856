"""Keep the progress of training and cycling, so that `resume=true` can go on from it."""

import time
from pathlib import Path
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from isotach.assimilation.callback import Assimilation
from isotach.errors import InputError
from isotach.files import written_whole
from isotach.nn import checkpoint
from isotach.nn.model import Model
from isotach.nn.schedule import share_done
from isotach.progress import say
from isotach.runs.run import Run
from isotach.runs.trainer import OPTIMIZATION, TrainerOptions, quiet_trainer

SAVING_SHARE = 0.02  # of the running time


class _Keeper(Callback):
    """Saves after the first epoch or cycle, and then as often as costs little.

    A ModelCheckpoint saves at fixed intervals, and never between the batches of a test.
    """

    def __init__(self, run: Run, name: str, resumes: bool) -> None:
        self.file, self.next_time = run.progress / f"{name}.ckpt", 0.0
        self.logged = run.losses() if resumes else None  # a new logger discards its file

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
    def __init__(self, run: Run, name: str, cycling: Assimilation, *others: Callback) -> None:
        content = progress_in(run.progress / f"{name}.ckpt") if run.resumes else None
        super().__init__(run, name, resumes=bool(content))
        self.cycling, self.callbacks = cycling, [cycling, *others]
        if content:
            # A run of format 1 stored no innovations, so it has fewer states than callbacks.
            for callback, state in zip(self.callbacks, content["callbacks"], strict=False):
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


def progress_in(file: Path) -> dict[str, Any] | None:
    """What an interrupted run kept. If that is damaged, the work is done again."""
    try:
        return checkpoint.unpickled(file) if file.exists() else None
    except InputError:
        say(f"{file} is damaged, so that part of the job starts again.")
        return None


def fit(
    module: LightningModule,
    options: TrainerOptions,
    run: Run | None,
    name: str,
    *,
    logged: bool = True,
    **loaders: Any,
) -> None:
    """Train `module`, from where an interrupted run left it if `run` resumes one.

    A user's callbacks take part only in the training that is `logged`.
    """
    options, folder = dict(options or {}), Path() if run is None else run.progress
    partial, whole = folder / f"{name}.ckpt", folder / f"{name}.trained.ckpt"
    resumes = run is not None and run.resumes
    if resumes and (trained := progress_in(whole)):
        module.load_state_dict(trained["state_dict"])
        return
    if start := partial if resumes and progress_in(partial) else None:
        say(f"Resuming the training of {name}.")
    chosen = [options.get(part) for part in OPTIMIZATION]
    if any(chosen) and isinstance(module, Model):
        module.optimize_with(*chosen)
    options["callbacks"] = options.get("callbacks", ()) if logged else ()
    for saver in (x for x in options["callbacks"] if isinstance(x, ModelCheckpoint) and run):
        saver.dirpath = saver.dirpath or str(folder.parent / "checkpoints")
    callbacks = [] if run is None else [KeepTraining(run, name, resumes=bool(start))]
    with quiet_trainer(
        options, f"Training {name}", callbacks=callbacks, log_to=run if logged else None
    ) as trainer:
        trainer.fit(module, ckpt_path=start, weights_only=True, **loaders)
    if run is not None and run.writes:
        checkpoint.write({"state_dict": dict(module.state_dict())}, whole)
