"""Train a retrieval model, and score one or several."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from isotach.data.datamodule import PERIOD_NAMES
from isotach.data.pairs.datamodule import PairsBase
from isotach.data.pairs.gaps import GapsDataModule
from isotach.data.pairs.summary import PairSummary
from isotach.errors import InputError, require_count
from isotach.files import Source, find_files
from isotach.report.retrieval import retrieval_report
from isotach.retrieval.baselines import plain_baselines
from isotach.retrieval.cddpm import CDDPM
from isotach.retrieval.model import Estimator, RetrievalModel
from isotach.retrieval.verification import Verification
from isotach.runs import checkpoint
from isotach.runs.resuming import fit
from isotach.runs.trainer import TrainerOptions, begin_job, quiet_trainer, scoring_options
from isotach.scores.perceptual import Perception
from isotach.workflows.run_folder import RunFolder


def train_retrieval(
    data: PairsBase,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Callable[[PairSummary], RetrievalModel] = CDDPM,
    period: str = "test",
    cases: int | None = None,
    perceptual: bool = True,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)`, save it, and return its scores on `period`."""
    device = _check(trainer, period, cases, seed)
    module = model(data.summary)
    run.start(data.describe(), data.fingerprints(period, cases))
    fit(module, trainer, run, module.name, seed=seed, datamodule=data)
    if not run.writes:
        return pd.DataFrame()
    torch.manual_seed(seed)
    module.to(device).eval().calibrate(data.val_dataloader())
    run.write_model(module)
    return _score({module.name: module}, data, run, trainer, period, cases, perceptual, seed)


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
    members: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score checkpoints side by side, on samples that none of them was fitted on."""
    _check(trainer, period, cases, seed)
    models: dict[str, RetrievalModel] = {}
    for file in find_files(ckpt):
        model = checkpoint.load_as(RetrievalModel, file, model_class)
        model.set_sampling(members, steps)
        run.keep(file)
        _require_same_task(model, next(iter(models.values()), model), data, file)
        folder = file if file.is_dir() else file.parent
        names = model.name, f"{model.name} {folder.name}", f"{model.name} {file}"
        models[next((name for name in names if name not in models), names[-1])] = model
    data = data.conformed_to(next(iter(models.values())).summary)
    data.require_unseen(period)
    if not run.writes:
        return pd.DataFrame()
    run.start(data.describe(), data.fingerprints(period, cases))
    return _score(models, data, run, trainer, period, cases, perceptual, seed)


def _check(trainer: TrainerOptions, period: str, cases: int | None, seed: int) -> torch.device:
    require_count("cases", 1 if cases is None else cases)
    return begin_job(trainer, seed, period)


def _require_same_task(
    model: RetrievalModel, first: RetrievalModel, data: PairsBase, file: Path
) -> None:
    if model.summary.fills_gaps != isinstance(data, GapsDataModule):
        experiment = "gap_filling" if model.summary.fills_gaps else "retrieval"
        raise InputError(f"Evaluate {file} with experiment={experiment}.")
    for part in ("inputs", "targets", "shape", "split", "mirror_south"):
        if getattr(model.summary, part) != getattr(first.summary, part):
            raise InputError(f"{file} differs from the first checkpoint in its {part}.")


def _perception(wanted: bool) -> tuple[Perception | None, str]:
    if not wanted:
        return None, "FID and LPIPS are not scored, since perceptual=false."
    try:
        return Perception(), ""
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        return None, f"FID and LPIPS are not scored: their weights could not be had. {cause}"


def _score(
    models: dict[str, RetrievalModel],
    data: PairsBase,
    run: RunFolder,
    options: TrainerOptions,
    period: str,
    cases: int | None,
    perceptual: bool,
    seed: int,
) -> pd.DataFrame:
    first, pairs = next(iter(models.values())), data.pairs(period)
    rivals: dict[str, Estimator] = dict(models)
    for extra in (*(model.rivals() for model in models.values()), plain_baselines(first)):
        rivals |= {name: rival for name, rival in extra.items() if name not in rivals}
    count = min(cases or len(pairs), len(pairs))
    chosen = np.linspace(0, len(pairs) - 1, count).round().astype(int)
    perception, unperceived = _perception(perceptual)
    verification = Verification(list(models.values()), rivals, pairs, chosen, perception)
    torch.manual_seed(seed)
    with quiet_trainer(scoring_options(options), "Scoring") as trainer:
        trainer.test(verification, verbose=False)
    scores = run.write_scores(verification.scores())
    facts = data.describe() | {"Scored": f"{count} samples"}
    title = f"Retrieval, {PERIOD_NAMES[period]} samples"
    title += ", leaky split" * (first.summary.split.get("by") == "frame")
    simulated, losses = data.simulated or first.summary.simulated, run.losses()
    run.finish(retrieval_report(title, scores, verification, facts, losses, unperceived, simulated))
    return scores
