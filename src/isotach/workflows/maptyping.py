"""Train a map-typing model, and score one beside its baselines."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from isotach.data.stations.checks import require_usable
from isotach.data.stations.datamodule import StationsDataModule
from isotach.data.stations.summary import StationSummary
from isotach.data.summary import PERIOD_NAMES
from isotach.errors import InputError, require_choice
from isotach.maptyping.analogues import Analogues
from isotach.maptyping.baselines import Climatology, Persistence, verified
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.event_model import EventModel
from isotach.maptyping.model import TypingModel
from isotach.maptyping.outlook import probability_table, type_statistics
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.maptyping.station_network import StationNetwork
from isotach.progress import tracked
from isotach.report.maptyping import maptyping_report
from isotach.report.site.atlas import atlas_page
from isotach.runs import checkpoint
from isotach.runs.building import Builder, Start, model_to_train
from isotach.runs.resuming import fit
from isotach.runs.trainer import TrainerOptions, begin_job, device_for
from isotach.scores.score import Score, own_scores
from isotach.workflows.region_types import REGION_RESULTS, without_stations, write_region_types
from isotach.workflows.run_folder import RunFolder

RESULTS = "probabilities.csv", "station_scores.csv", "types.csv", "flags.csv", "atlas.html"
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
    model: Builder = SoftSOMTyping,
    init: Start = None,
    model_class: type[TypingModel] | None = None,
    baselines: Sequence[str] = tuple(BASELINES),
    period: str = "test",
    scores: Sequence[Any] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)` or fine-tune `init`, save it, and return its scores on `period`.

    With no stations there is nothing to score, and it returns each date's type.
    """
    scores = _checked(baselines, scores, trainer, seed, period)
    run.keep(data, init)
    build = model if data.has_stations else without_stations(model)
    module, data = model_to_train(TypingModel, build, data, init, model_class, period)
    require_usable(data)
    results = RESULTS if data.has_stations else REGION_RESULTS
    run.start(data.describe(), data.fingerprints(period, "stations"), ["model.ckpt", *results])
    run.write_model(_fitted(module, data, period, trainer, run, logged=True))
    if not data.has_stations:
        return write_region_types(module, data, run)
    fitted = _fitted_baselines(baselines, data, run, trainer, seed, period)
    return _score(module, fitted, data, run, period, scores)


def evaluate_maptyping(
    ckpt: str | PathLike[str],
    data: StationsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model_class: type[TypingModel] | None = None,
    baselines: Sequence[str] = tuple(BASELINES),
    period: str = "test",
    scores: Sequence[Any] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score a checkpoint. The baselines are fitted on what `data` holds before its test period."""
    model = checkpoint.load_as(TypingModel, ckpt, model_class).cpu()
    scores = _checked(baselines, scores, trainer, seed, period)
    run.keep(data, ckpt)
    data = data.conformed_to(model.summary)
    if not model.station_count:
        raise InputError("The model has no stations to score. To type fields, use isotach predict.")
    if not data.has_stations:
        raise InputError("Scoring map types needs data.observations.")
    if period == "val":
        raise InputError("A map-typing model has seen its validation period; use period=test.")
    data.require_unseen(period)
    require_usable(data)
    run.start(data.describe(), data.fingerprints(period, "stations"), RESULTS)
    fitted = _fitted_baselines(baselines, data, run, trainer, seed, period)
    return _score(model, fitted, data, run, period, scores)


def fitted_with_flags(
    build: Callable[[StationSummary], TypingModel],
    data: StationsDataModule,
    options: TrainerOptions,
    seed: int,
    run: RunFolder,
    period: str,
    logged: bool = True,
) -> TypingModel:
    """A model that is fitted on all that precedes `period`, on the CPU."""
    torch.manual_seed(seed)
    return _fitted(build(data.summary), data, period, options, run, logged=logged)


def _fitted[Fitted: EventModel](
    model: Fitted,
    data: StationsDataModule,
    period: str,
    options: TrainerOptions,
    run: RunFolder,
    name: str | None = None,
    logged: bool = False,
) -> Fitted:
    data = copy(data)
    data.summary, data.refit = model.summary, data.refit and period == "test"
    if model.learns_by_gradient:
        fit(model, options, run, name or model.name, logged=logged, datamodule=data)
    else:  # several devices would refuse a model with no parameter
        model.to(device_for(options)).begin(data)
        model.conclude(data)
    return model.cpu().eval()


def _checked(
    baselines: Sequence[str],
    scores: Sequence[Any] | None,
    trainer: TrainerOptions,
    seed: int,
    period: str,
) -> list[Score]:
    for name in np.ravel(baselines).tolist():
        require_choice("baseline", name, BASELINES)
    begin_job(trainer, seed, period)
    return own_scores(scores)


def _fitted_baselines(
    names: Sequence[str],
    data: StationsDataModule,
    run: RunFolder,
    trainer: TrainerOptions,
    seed: int,
    period: str,
) -> dict[str, EventModel]:
    builders = {name: BASELINES[name] for name in np.ravel(names)} | {"climatology": Climatology}
    builders |= {"persistence": Persistence} if data.report_ages else {}
    summary = replace(data.summary, report_ages=[])  # they share the model's network of reports
    fitted = {}
    for name, build in tracked(list(builders.items()), "Baselines"):
        torch.manual_seed(seed)
        baseline = build(summary)
        baseline.chooses_flags = False
        fitted[name] = _fitted(baseline, data, period, trainer, run, f"baseline {name}")
    return fitted


def _score(
    model: TypingModel,
    baselines: dict[str, EventModel],
    data: StationsDataModule,
    run: RunFolder,
    period: str,
    own: Sequence[Score],
) -> pd.DataFrame:
    if not run.writes:
        return pd.DataFrame()
    test, ages = data.cases(period), data.report_ages
    verification = verified(model.float(), baselines, test, ages)
    scores, flags = verification.scores(own), verification.flags(model.thresholds.numpy())
    aged = {f"with_reports_{k:g}h": x[model.name] for k, x in verification.with_reports.items()}
    table = probability_table(model, test.times, probability=verification.own, **aged)
    run.write_table("probabilities.csv", table)
    run.write_table(
        "station_scores.csv", verification.by_station(model.summary.stations["station"])
    )
    run.write_table("types.csv", type_statistics(model))
    run.write_table("flags.csv", flags)
    scores = run.write_scores(scores)
    run.write_text("atlas.html", atlas_page(model, {"The report": "report.html"}))
    report = maptyping_report(verification, scores, flags, data.describe(), data.simulated)
    report.title = f"Map typing, {PERIOD_NAMES[period]} period"
    run.finish(report)
    return scores
