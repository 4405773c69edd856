"""An Optuna study that hands out trials, and what a trial does to report back."""

import socket
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import psutil
from filelock import FileLock
from lightning import Callback
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from optuna_integration import PyTorchLightningPruningCallback

from isotach.errors import InputError, listing, require_choice, require_count
from isotach.report.page import Report
from isotach.report.search import search_report
from isotach.scores.table import BEST, KEYS, Best


@dataclass(frozen=True)
class Search:
    """
    Args:
        space: For each setting, a list of choices, or `low` and `high` and perhaps `log`.
        objective: Columns of the scores table, and the values that pick the rows to optimize.
        trials: How many the study is to hold, counting earlier runs and other workers.
        workers: Trials that are handed to Hydra's launcher at once.
        storage: An Optuna storage URL; by default `study.db` in the folder.
        prune: Stop a trial whose validation loss is behind most earlier trials' at that epoch.
    """

    folder: Path
    space: Mapping[str, Any]
    objective: Mapping[str, Any]
    trials: int = 20
    workers: int = 1
    storage: str | None = None
    name: str = "isotach"
    prune: bool = True
    seed: int = 0
    own_metrics: Mapping[str, Best] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_count("search.trials", self.trials)
        require_count("search.workers", self.workers)
        for column in self.objective:
            require_choice("column for search.objective", column, KEYS)
        if self.best not in ("lowest", "highest"):
            raise InputError("search.objective needs a metric that is best when lowest or highest.")

    @property
    def best(self) -> Best:
        return {**BEST, **self.own_metrics}.get(self.objective.get("metric", ""))

    def pruning(self, trial: optuna.Trial) -> list[Callback]:
        """Optuna reads the loss in the study's direction, so that must be downwards."""
        prunes = self.prune and self.best == "lowest"
        return [PyTorchLightningPruningCallback(trial, "val_loss")] if prunes else []

    @cached_property
    def distributions(self) -> dict[str, Any]:
        return {name: _distribution(name, x) for name, x in self.space.items() if x is not None}

    @cached_property
    def study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.folder.mkdir(parents=True, exist_ok=True)
        pruner = optuna.pruners.PercentilePruner(30, n_startup_trials=2, n_warmup_steps=3)
        with self._alone():  # two workers must not both create the tables
            return self._created(pruner)

    def _created(self, pruner: optuna.pruners.BasePruner) -> optuna.Study:
        try:
            return optuna.create_study(
                storage=self.storage or f"sqlite:///{self.folder.resolve() / 'study.db'}",
                study_name=self.name,
                direction="maximize" if self.best == "highest" else "minimize",
                pruner=pruner,
                load_if_exists=True,
            )
        except Exception as error:  # each database's driver has its own kinds
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise InputError(f"search.storage={self.storage} cannot be opened: {cause}") from None

    def _alone(self) -> FileLock:
        return FileLock(self.folder / ".study.lock")

    def ask(self) -> list[optuna.Trial]:
        """The next trials, or none if the study has enough. Those of a killed worker come first."""
        study = self.study
        trials: list[optuna.Trial] = []
        with self._alone():
            for trial in study.get_trials(False, [TrialState.RUNNING]):
                if _was_killed(trial.user_attrs.get("worker")):
                    self.trial(trial.number).set_user_attr("killed", True)
                    study.tell(trial.number, state=TrialState.FAIL)
                    study.enqueue_trial(trial.params)
            held = [t for t in study.get_trials(False) if t.state != TrialState.WAITING]
            for _ in range(
                min(self.workers, self.trials - sum("killed" not in t.user_attrs for t in held))
            ):
                # A seed for each trial keeps a study repeatable, and its workers apart.
                study.sampler = optuna.samplers.TPESampler(
                    seed=self.seed + len(held) + len(trials), n_startup_trials=6
                )
                trials.append(study.ask(self.distributions))
                me = psutil.Process()
                trials[-1].set_user_attr("worker", [socket.gethostname(), me.pid, me.create_time()])
        return trials

    def trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.study, self.study.get_trials(False)[number]._trial_id)

    def value(self, scores: pd.DataFrame) -> float:
        """The mean of the chosen rows. That of errors is geometric, so that units do not matter."""
        rows = scores[~scores.baseline]
        for column, wanted in self.objective.items():
            rows = rows[rows[column].isna() if wanted is None else rows[column] == wanted]
        if rows.empty:
            metrics = listing(scores.metric.unique())
            raise InputError(
                f"No score matches search.objective={self.objective}. Metrics: {metrics}."
            )
        if self.best == "highest" or (rows.value < 0).any():
            return float(rows.value.mean())
        return float(np.exp(np.log(rows.value.clip(lower=1e-300)).mean()))

    def report(self, simulated: bool) -> Report:
        trials = [
            {"number": t.number, "value": t.value, "state": t.state.name, **t.params}
            for t in self.study.trials
        ]
        importances = {}
        if len({trial["value"] for trial in trials if trial["state"] == "COMPLETE"}) > 2:
            with warnings.catch_warnings(action="ignore"):
                evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
                importances = optuna.importance.get_param_importances(
                    self.study, evaluator=evaluator
                )
        lowest, name = self.best == "lowest", self.objective["metric"]
        return search_report(pd.DataFrame(trials), importances, name, lowest, simulated)


def _distribution(name: str, spec: Any) -> Any:
    try:
        if isinstance(spec, list):
            return CategoricalDistribution([str(x) if isinstance(x, list) else x for x in spec])
        whole = isinstance(spec["low"], int) and isinstance(spec["high"], int)
        return (IntDistribution if whole else FloatDistribution)(**spec)
    except (TypeError, KeyError, ValueError) as error:
        raise InputError(f"search.space: {name} needs choices, or low and high: {error}") from error


def _was_killed(worker: list[Any] | None) -> bool:
    if worker is None or worker[0] != socket.gethostname():
        return False
    try:
        process = psutil.Process(worker[1])
        return process.create_time() != worker[2] or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
