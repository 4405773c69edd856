"""Train a transition model, and score one, or someone else's forecasts."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.errors import InputError, listing, require_count, require_positive
from isotach.forecast.breakdown import Breakdown
from isotach.forecast.converted import on_data
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.stored import StoredForecast
from isotach.forecast.training import FEWEST_CASES
from isotach.forecast.transition import TransitionModel
from isotach.forecast.unet import UNetForecaster
from isotach.forecast.verification import BASELINES, TABLES, Verification, members_of
from isotach.memory import require_memory
from isotach.paths import Source
from isotach.report.breakdown import add_breakdown
from isotach.report.forecast import forecast_report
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
from isotach.scores.score import own_scores
from isotach.workflows.run_folder import RunFolder

VALUES_PER_POINT = 300  # that a U-Net of the usual width keeps for its backward pass


def with_length(
    model: TransitionModel, data: FieldsDataModule, trainer: TrainerOptions
) -> tuple[TrainerOptions, dict[str, str]]:
    """The trainer's options, with the model's own length unless they set one; and that in words."""
    if not isinstance(model, NetworkForecaster):
        return trainer, {}
    sizes = [
        f"{k} {x}"
        for k, x in model.settings.items()
        if k in ("widths", "dropout", "rollout_steps", "rollout_share")
    ]
    chosen = {"Model": listing([f"{sum(x.numel() for x in model.parameters()):,} weights", *sizes])}
    options, length = with_own_length(model, data, trainer)
    return options, chosen | length


def fit_forecast(
    model: TransitionModel,
    data: FieldsDataModule,
    run: RunFolder,
    trainer: TrainerOptions,
    fingerprints: dict[str, str],
    results: Sequence[str] = (),
) -> None:
    data.device = device_for(trainer)
    for period in ("train", "val"):
        data.windows(period, getattr(model, "shortest_window", model.window))
    rollouts = 2 * min(FEWEST_CASES, data.batch_size)  # of two members for each case
    at_once = data.batch_size + rollouts * (model.window - model.history)  # steps of one case
    values = VALUES_PER_POINT * at_once + 4 * model.channels * model.window * data.batch_size
    needed = 4 * values * data.grid.size
    require_memory("Training", needed, "Lower data.batch_size, or cut a data.box.", data.device)
    trainer, chosen = with_length(model, data, trainer)
    run.start(data.describe() | chosen, fingerprints, results=["model.ckpt", *results])
    fit(model, trainer, run, model.name, datamodule=data)
    run.write_model(model.eval())


def train_forecast(
    data: FieldsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Builder = UNetForecaster,
    init: Start = None,
    model_class: type | None = None,
    max_lead_hours: float = 120,
    period: str = "test",
    scores: Sequence[Any] | None = None,
    regions: Mapping[str, Sequence[float]] | None = None,
    thresholds: Mapping[str, Any] | None = None,
    members: int | None = None,
    every: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)` or fine-tune `init`, save it, and return its scores on `period`."""
    begin_job(trainer, seed, period)
    require_positive("max_lead_hours", max_lead_hours)
    require_count("every", 1 if every is None else every)
    scores = own_scores(scores)
    run.keep(data, init)
    module, data = model_to_train(TransitionModel, model, data, init, model_class, period)
    data.windows(period, 2)
    breakdown = Breakdown(data.layout, data.state, scores, regions, thresholds)
    members = members_of(module, members, len(data.periods[period]) * data.grid.size)
    fingerprints = _fingerprints(data, period, data.times(period)[:-1:every])
    fit_forecast(module, data, run, trainer, fingerprints, TABLES)
    verification = Verification(
        module, data, period, max_lead_hours, scores, None, breakdown, members, every, seed
    )
    return _score(verification, run, trainer, seed)


def evaluate_forecast(
    ckpt: str | PathLike[str] | None,
    data: FieldsDataModule,
    run: RunFolder,
    *,
    model_class: type | None = None,
    forecast: Source | None = None,
    name: str | None = None,
    trainer: TrainerOptions = None,
    max_lead_hours: float = 120,
    period: str = "test",
    scores: Sequence[Any] | None = None,
    regions: Mapping[str, Sequence[float]] | None = None,
    thresholds: Mapping[str, Any] | None = None,
    members: int | None = None,
    every: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score a checkpoint, a file of forecasts under `name`, or both on the same cases."""
    begin_job(trainer, seed, period)
    require_positive("max_lead_hours", max_lead_hours)
    require_count("every", 1 if every is None else every)
    if ckpt is None and forecast is None:
        raise InputError("This job needs ckpt=…, or forecast=… for a file of forecasts.")
    run.keep(data, ckpt, forecast)
    module, stored = None, None
    if ckpt is not None:
        module, data = on_data(checkpoint.load_as(TransitionModel, ckpt, model_class), data)
        data.require_unseen(period)
    data.windows(period, 2)
    if forecast is not None:
        name = str(
            name or (Path(forecast).stem if isinstance(forecast, str | PathLike) else "file")
        )
        if name in (*BASELINES, module and module.name):
            raise InputError(f"The table already has a row {name}. Give the file another name=.")
        stored = StoredForecast(name, forecast, data)
    breakdown = Breakdown(data.layout, data.state, own_scores(scores), regions, thresholds)
    verification = Verification(
        module, data, period, max_lead_hours, scores, stored, breakdown, members, every, seed
    )
    facts = data.describe() | {"Starts": str(len(verification.starts))}
    run.start(facts, _fingerprints(data, period, verification.starts), results=TABLES)
    return _score(verification, run, trainer, seed)


def _fingerprints(data: FieldsDataModule, period: str, starts: np.ndarray) -> dict[str, str]:
    some = len(starts) < len(data.periods[period]) - 1
    return data.fingerprints(period, f"forecast{starts.tolist() if some else ''}")


def _score(
    verification: Verification, run: RunFolder, options: TrainerOptions, seed: int
) -> pd.DataFrame:
    if not run.writes:
        return pd.DataFrame()
    torch.manual_seed(seed)
    with quiet_trainer(scoring_options(options), "Scoring") as trainer:
        trainer.test(verification, verbose=False)
    scores, data = run.write_scores(verification.scores()), verification.data
    title = f"Forecast, {PERIOD_NAMES[verification.period]} period"
    start = int(verification.starts[0])
    report = forecast_report(title, scores, data, start, verification.example, run.losses())
    tables = verification.tables()
    for name, table in tables.items():
        run.write_table(name, table)
    add_breakdown(report, scores, *map(tables.get, TABLES))
    run.finish(report)
    return scores
