"""Train a retrieval model, and score one or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from isotach.data.datamodule import PERIOD_NAMES
from isotach.data.pairs.datamodule import PairsBase
from isotach.errors import InputError, require_count, without_secrets
from isotach.paths import Source, find_files
from isotach.report.retrieval import retrieval_report
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.retrieval.model import RetrievalModel
from isotach.retrieval.verification import Verification, events_for
from isotach.runs import checkpoint
from isotach.runs.building import Builder, Start, model_to_train
from isotach.runs.length import with_own_length
from isotach.runs.resuming import fit
from isotach.runs.trainer import (
    TrainerOptions,
    begin_job,
    device_for,
    quiet_trainer,
    scoring_options,
)
from isotach.scores.perceptual import Perception
from isotach.scores.score import Score, own_scores
from isotach.workflows.run_folder import RunFolder


def train_retrieval(
    data: PairsBase,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Builder = DistilledDiffusion,
    init: Start = None,
    model_class: type[RetrievalModel] | None = None,
    period: str = "test",
    cases: int | None = None,
    perceptual: bool = True,
    scores: Sequence[Any] | None = None,
    thresholds: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)` or fine-tune `init`, save it, and return its scores on `period`."""
    scoring = _Scoring(trainer, period, cases, perceptual, own_scores(scores), thresholds, seed)
    run.keep(data, init)
    module, data = model_to_train(RetrievalModel, model, data, init, model_class, period)
    events_for(module.summary, thresholds)
    data.device = device_for(trainer)
    trainer, length = with_own_length(module, data, trainer)
    run.start(data.describe() | length, data.fingerprints(period, cases), results=["model.ckpt"])
    fit(module, trainer, run, module.name, datamodule=data)
    run.write_model(module.eval())
    return scoring({module.name: module}, data, run)


def evaluate_retrieval(
    ckpt: Source,
    data: PairsBase,
    run: RunFolder,
    *,
    model_class: type[RetrievalModel] | None = None,
    trainer: TrainerOptions = None,
    period: str = "test",
    cases: int | None = None,
    perceptual: bool = True,
    scores: Sequence[Any] | None = None,
    thresholds: Mapping[str, Any] | None = None,
    members: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score checkpoints side by side, on samples that none of them was fitted on."""
    scoring = _Scoring(trainer, period, cases, perceptual, own_scores(scores), thresholds, seed)
    run.keep(data, ckpt)
    models: dict[str, RetrievalModel] = {}
    for file in find_files(ckpt):
        model = checkpoint.load_as(RetrievalModel, file, model_class)
        model.set_sampling(members, steps)
        _require_same_task(model, next(iter(models.values()), model), data, file)
        folder = file if file.is_dir() else file.parent
        names = model.name, f"{model.name} {folder.name}", f"{model.name} {file}"
        models[next((name for name in names if name not in models), names[-1])] = model
    data = data.conformed_to(next(iter(models.values())).summary)
    data.require_unseen(period)
    events_for(model.summary, thresholds)
    run.start(data.describe(), data.fingerprints(period, cases))
    return scoring(models, data, run)


def _require_same_task(
    model: RetrievalModel, first: RetrievalModel, data: PairsBase, file: Path
) -> None:
    if (experiment := model.summary.experiment) != data.experiment:
        raise InputError(f"Evaluate {file} with experiment={experiment}.")
    for part in ("inputs", "targets", "shape", "fitted_on", "mirror_south", "coarse"):
        if getattr(model.summary, part) != getattr(first.summary, part):
            name = {"fitted_on": "split", "coarse": "coarse fields"}.get(part, part)
            raise InputError(f"{file} differs from the first checkpoint in its {name}.")


def _perception(wanted: bool) -> tuple[Perception | None, str]:
    if not wanted:
        return None, "FID and LPIPS are not scored, since perceptual=false."
    try:
        return Perception(), ""
    except Exception as error:  # each layer between here and the hub has its own kinds
        cause = without_secrets(str(error).partition("\n")[0])
        return None, f"FID and LPIPS are not scored: their weights could not be had. {cause}"


@dataclass(frozen=True)
class _Scoring:
    """Its settings are checked before any training."""

    trainer: TrainerOptions
    period: str
    cases: int | None
    perceptual: bool
    scores: Sequence[Score]
    thresholds: Mapping[str, Any] | None
    seed: int

    def __post_init__(self) -> None:
        require_count("cases", 1 if self.cases is None else self.cases)
        begin_job(self.trainer, self.seed, self.period)

    def __call__(
        self, models: dict[str, RetrievalModel], data: PairsBase, run: RunFolder
    ) -> pd.DataFrame:
        if not run.writes:
            return pd.DataFrame()
        perception, unperceived = _perception(self.perceptual)
        verification = Verification(
            models, data.pairs(self.period), self.cases, perception, self.scores, self.thresholds
        )
        torch.manual_seed(self.seed)
        with quiet_trainer(scoring_options(self.trainer), "Scoring") as trainer:
            trainer.test(verification, verbose=False)
        scores, summary = run.write_scores(verification.scores()), verification.summary
        facts = data.describe() | {"Scored": f"{len(verification.chosen)} samples"}
        title = (
            f"{data.experiment.replace('_', ' ').capitalize()}, {PERIOD_NAMES[self.period]} samples"
        )
        title += ", leaky split" * (summary.split.get("by") == "frame")
        simulated, losses = data.simulated or summary.simulated, run.losses()
        run.finish(
            retrieval_report(title, scores, verification, facts, losses, unperceived, simulated)
        )
        return scores
