"""From observations to station warnings: analysis, ensemble forecast, map types and flags."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from isotach.assimilation.diagnostics import SPIN_UP_CYCLES, Diagnostics
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import EnKF
from isotach.assimilation.networks import Network
from isotach.assimilation.recipe import Filter
from isotach.data.datamodule import FieldsDataModule
from isotach.data.simulated.atmosphere import cached_atmosphere
from isotach.data.stations.datamodule import SIMULATED_DAYS, StationsDataModule
from isotach.data.times import HOUR, date_text, span_text
from isotach.errors import InputError, require_count, require_positive
from isotach.forecast.converted import on_data
from isotach.forecast.transition import TransitionModel
from isotach.forecast.unet import UNetForecaster
from isotach.maptyping.model import TypingModel
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.paths import Source
from isotach.report.chain import chain_report
from isotach.runs import checkpoint
from isotach.runs.resuming import fit
from isotach.runs.trainer import TrainerOptions, begin_job
from isotach.workflows.cycling import cycle
from isotach.workflows.ensemble_typing import Typing, Warnings
from isotach.workflows.maptyping import fitted_with_flags
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import LEAD_HOURS, RESULTS, write_outlooks

THRESHOLDS = "thresholds.csv"
# The simulated flow has no hidden layers, so one time says all, and more would only add errors.
SMALL_MODEL: dict[str, Any] = {
    "widths": (16, 32, 48),
    "history": 1,
    "learning_rate": 4e-3,
    "rollout_steps": 4,
}
SMALL_BATCH = 12
FORECASTS = 100  # by default, about
SMALL_TRAINING = {"max_epochs": 4}


def chain(
    data: FieldsDataModule,
    run: RunFolder,
    *,
    ckpt: str | PathLike[str] | TransitionModel | None = None,
    typing: str | PathLike[str] | TypingModel | None = None,
    model_class: type | None = None,
    filter: Filter = EnKF(),  # noqa: B008  (frozen)
    observations: Network = Network(),  # noqa: B008  (frozen)
    reports: Source | None = None,
    utc_offset: float | None = None,
    lead_hours: float = LEAD_HOURS,
    cycles: int | None = 800,
    every: int | None = None,
    spin_up: int = SPIN_UP_CYCLES,
    trainer: TrainerOptions = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Warn from every so many analyses, score the warnings, and write the site of the last.

    Args:
        ckpt, typing: A forecast model, and map types. On simulated data, missing ones are trained.
        reports: Station weather to score against, besides the probabilities of the true fields.
    """
    device = begin_job(trainer, seed)
    require_positive("lead_hours", lead_hours)
    require_count("cycles", 1 if cycles is None else cycles)
    require_count("every", 1 if every is None else every)
    require_count("spin_up", spin_up, least=0)
    run.keep(data, ckpt, typing, observations, reports)
    weather = None
    if data.path is None:
        stations = StationsDataModule(
            batch_size=128, epoch_batches=100, val_from=data.val_from, test_from=data.test_from
        )
        data = data.unread()
        data.path, data.epoch_batches = cached_atmosphere(SIMULATED_DAYS), data.epoch_batches or 250
        data.given_batch_size = data.given_batch_size or SMALL_BATCH
        data.variables = data.variables or (None if ckpt else stations.variables)
        weather = stations.reports
        if ckpt is None and typing is None:  # too small a box or too few variables fail now
            Typing(SoftSOMTyping(stations.summary), data.layout)
        small = SMALL_TRAINING | dict(trainer or {})
        ckpt = ckpt or _small_forecaster(data, run, small)
        typing = typing or _small_typing(stations, run, small, seed)
    elif ckpt is None or typing is None:
        raise InputError("With data.path, this job needs ckpt=… for the forecast and typing=… too.")
    model, data = on_data(checkpoint.load_as(TransitionModel, ckpt, model_class).to(device), data)
    data.require_unseen("test")
    typed = Typing(checkpoint.load_as(TypingModel, typing), data.layout)
    weather = weather if reports is None else typed.open_reports(reports, utc_offset)
    experiment = Experiment(data, observations, "test", seed)
    times, steps = experiment.times[:cycles], max(1, int(lead_hours * HOUR // data.step))
    _require_usable(typed.model, times, spin_up, data.simulated)
    every = every or max(2, (len(times) - spin_up) // FORECASTS)
    diagnostics = Diagnostics(
        data.layout,
        model.summary.scaling.std,
        state=data.state,
        keep_fields=False,
        derived=list(observations.operators),
    )
    cycling, settings = filter.callback(model, experiment, diagnostics)
    warnings = Warnings(
        cycling, typed, times[: spin_up - 1 if spin_up else None : -every][::-1], steps
    )
    facts = data.describe() | experiment.describe(model) | settings
    facts["Forecasts"] = f"{len(warnings.starts)}, from {span_text(warnings.starts)}"
    facts["Domain"] = typed.model.summary.domain
    prints = experiment.fingerprints(np.append(warnings.starts, typed.model.archive.times.numpy()))
    run.start(facts, prints, [*RESULTS, THRESHOLDS])

    cycle(
        model,
        cycling,
        warnings,
        record=data.record,
        times=times,
        run=run,
        name="the chain",
        trainer=trainer,
    )
    if not run.writes:
        return pd.DataFrame()

    table, latest = warnings.results(data.record, weather)
    scores = run.write_scores(table)
    thresholds: dict[str, Any] = {"event": [event.name for event in typed.model.events]}
    thresholds |= {"threshold": latest.model.thresholds, "for_true_fields": typed.model.thresholds}
    run.write_table(THRESHOLDS, pd.DataFrame(thresholds))
    simulated = data.simulated or model.summary.simulated or typed.model.summary.simulated
    facts |= write_outlooks([latest], simulated, run)
    run.finish(
        chain_report(
            scores, facts, f"The warnings from {date_text(warnings.starts[-1])}", simulated
        )
    )
    return scores


def _small_forecaster(
    data: FieldsDataModule, run: RunFolder, options: TrainerOptions
) -> TransitionModel:
    model = UNetForecaster(data.summary, **SMALL_MODEL)
    run.start({}, results=["forecast.ckpt"])
    fit(model, options, run, "forecast", logged=False, datamodule=data)
    run.write_model(model, "forecast.ckpt")
    return model.eval()


def _small_typing(
    data: StationsDataModule, run: RunFolder, options: TrainerOptions, seed: int
) -> TypingModel:
    run.start({}, results=["maptyping.ckpt"])
    model = fitted_with_flags(SoftSOMTyping, data, options, seed, run, "test", logged=False)
    run.write_model(model, "maptyping.ckpt")
    return model


def _require_usable(model: TypingModel, times: np.ndarray, spin_up: int, simulated: bool) -> None:
    if len(times) <= spin_up:
        raise InputError(f"{len(times)} cycles leave none to warn from after spin_up={spin_up}.")
    model.summary.require_unseen(times, simulated)
    with torch.no_grad():  # a month that was never trained fails now
        model(torch.zeros(len(times), *model.summary.layout.shape), torch.from_numpy(times))
