"""Train a map-typing model, and score one beside its baselines."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

from isotach.data.datamodule import PERIOD_NAMES
from isotach.data.stations.datamodule import Cases, StationsDataModule, StationSummary
from isotach.data.stations.weather import outcomes
from isotach.errors import InputError, require_choice
from isotach.maptyping.analogues import Analogues
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.model import EventModel, TypingModel
from isotach.maptyping.outlook import probability_table, type_statistics
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.maptyping.station_network import StationNetwork
from isotach.maptyping.verification import Verification, flag_thresholds
from isotach.progress import tracked
from isotach.report.maptyping import maptyping_report
from isotach.report.site.atlas import atlas_page
from isotach.runs import checkpoint
from isotach.runs.resuming import fit
from isotach.runs.trainer import TrainerOptions, begin_job, device_for
from isotach.workflows.run_folder import RunFolder

Model = TypeVar("Model", bound=EventModel)
BEFORE = {"val": ["train"], "test": ["train", "val"]}  # what is fitted on, for each scored period
BASELINES: dict[str, Callable[[StationSummary], EventModel]] = {
    "gradient_som": partial(BatchSOMTyping, distance="gradient"),
    "euclidean_som": partial(BatchSOMTyping, distance="euclidean"),
    "analogues": Analogues,
    "mlp": StationNetwork,
}


def train_maptyping(
    data: StationsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Callable[[StationSummary], TypingModel] = SoftSOMTyping,
    baselines: Sequence[str] = tuple(BASELINES),
    period: str = "test",
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)`, save it, and return its scores on `period`."""
    _check(data, baselines, trainer, seed, period)
    model(data.summary)  # a wrong setting fails before anything is written
    run.start(data.describe(), data.fingerprints(period, "stations"))
    final = fitted_with_flags(model, data, trainer, seed, run, period)
    run.write_model(final)
    return _score(final, data, run, baselines, trainer, seed, period)


def evaluate_maptyping(
    ckpt: str | PathLike[str],
    data: StationsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model_class: type[TypingModel] | None = None,
    baselines: Sequence[str] = tuple(BASELINES),
    period: str = "test",
    seed: int = 0,
) -> pd.DataFrame:
    """Score a checkpoint. The baselines are fitted on what `data` holds before its test period."""
    model = checkpoint.load_as(TypingModel, ckpt, model_class)
    run.keep(ckpt)
    data = data.conformed_to(model.summary)
    if period == "val":
        raise InputError("A map-typing model has seen its validation period; use period=test.")
    data.require_unseen(period)
    _check(data, baselines, trainer, seed, period)
    run.start(data.describe(), data.fingerprints(period, "stations"))
    return _score(model, data, run, baselines, trainer, seed, period)


def fitted_with_flags(
    build: Callable[[StationSummary], TypingModel],
    data: StationsDataModule,
    options: TrainerOptions,
    seed: int,
    run: RunFolder,
    period: str,
    logged: bool = True,
) -> TypingModel:
    """Fit on the training period to choose the flags, then again on all that precedes `period`."""
    model = fitted(build, data, ["train"], options, seed, run, logged and period == "val")
    validation = data.cases("val")
    said, seen = _probabilities(model, validation), outcomes(validation.weather).numpy()
    if period != "val":
        model = fitted(build, data, BEFORE[period], options, seed, run, logged)
    model.thresholds = torch.tensor(flag_thresholds(said, seen))
    return model


def fitted(
    build: Callable[[StationSummary], Model],
    data: StationsDataModule,
    periods: Sequence[str],
    options: TrainerOptions,
    seed: int,
    run: RunFolder | None = None,
    logged: bool = False,
) -> Model:
    """A model fitted on `periods`, on the CPU and ready to predict."""
    torch.manual_seed(seed)
    cases, device = data.cases(*periods), device_for(options)
    model = build(data.summary).to(device)
    model.prepare(Cases(*(part.to(device) for part in cases)))
    if model.learns_by_gradient:
        name, loader = f"{model.name} on {' and '.join(periods)}", data.case_loader(cases)
        fit(model, options, run, name, seed=seed, logged=logged, train_dataloaders=loader)
    model.cpu().eval().remember(cases)
    return model


def _check(
    data: StationsDataModule,
    baselines: Sequence[str],
    trainer: TrainerOptions,
    seed: int,
    period: str,
) -> None:
    for name in np.ravel(baselines).tolist():
        require_choice("baseline", name, BASELINES)
    begin_job(trainer, seed, period)
    data.require_usable()


@torch.no_grad()
def _probabilities(model: EventModel, cases: Cases) -> np.ndarray:
    return model(cases.fields, cases.times).numpy()


def _score(
    model: TypingModel,
    data: StationsDataModule,
    run: RunFolder,
    baselines: Sequence[str],
    trainer: TrainerOptions,
    seed: int,
    period: str,
) -> pd.DataFrame:
    test = data.cases(period)
    probabilities = {model.name: _probabilities(model, test)}
    builders = {name: BASELINES[name] for name in np.ravel(baselines)} | {"climatology": EventModel}
    for name, build in tracked(list(builders.items()), "Baselines"):
        probabilities[name] = _probabilities(
            fitted(build, data, BEFORE[period], trainer, seed, run), test
        )
    if not run.writes:
        return pd.DataFrame()
    verification = Verification(probabilities, outcomes(test.weather).numpy())
    scores, flags = verification.scores(), verification.flags(model.thresholds.tolist())
    run.write_table("probabilities.csv", probability_table(model, test.times, verification.own))
    run.write_table(
        "station_scores.csv", verification.by_station(model.summary.stations["station"])
    )
    run.write_table("types.csv", type_statistics(model))
    run.write_table("flags.csv", flags)
    scores = run.write_scores(scores)
    run.write_text("atlas.html", atlas_page(model))
    report = maptyping_report(verification, scores, flags, data.describe(), data.simulated)
    report.title = f"Map typing, {PERIOD_NAMES[period]} period"
    run.finish(report)
    return scores
