"""Run a trained model on new fields."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.data.calendars import parse_date_in
from isotach.data.grids.fields import open_fields
from isotach.data.record import Record
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.times import HOUR, date_text, span_text, to_datetimes
from isotach.errors import DivergenceError, InputError, listing, require_positive
from isotach.forecast.boundary import Boundary, with_placeholders
from isotach.forecast.converted import for_fields
from isotach.forecast.transition import TransitionModel
from isotach.maptyping.model import TypingModel
from isotach.memory import require_memory
from isotach.paths import Source, find_files
from isotach.progress import say, tracked
from isotach.report.forecast import prediction_report
from isotach.retrieval.model import RetrievalModel
from isotach.runs import checkpoint
from isotach.runs.trainer import TrainerOptions, begin_job
from isotach.workflows.estimate import write_estimates
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import predict_warnings


@torch.no_grad()
def forecast(
    model: TransitionModel,
    fields: Source | xr.Dataset,
    *,
    start: str | None = None,
    lead_hours: float = 120,
    boundary: Source | xr.Dataset | None = None,
) -> xr.Dataset:
    """One forecast, from `start` or else from the last time in `fields`.

    A model with forcing or a rim takes them from `boundary`, on any grid that covers its own, or
    else from the later times of `fields`.
    """
    require_positive("lead_hours", lead_hours)
    step, fields = model.summary.step, open_fields(fields, model.summary.layout.variables)
    fields = with_placeholders(fields, model.summary)
    model = for_fields(model.eval(), fields)
    record = Record(*model.summary.layout.align(fields), model.summary)
    time = int(record.times[-1]) if start is None else parse_date_in(fields, "start", start)
    index = record.find(np.array([time]))
    if index[0] < 0:
        raise InputError(f"The input has no field at start={start}: {span_text(record.times)}.")
    if len(record.times) > 1 and (shortest := np.diff(record.times).min()) != step:
        raise InputError(
            f"The model steps by {step / HOUR:g} h, and the input by {shortest / HOUR:g} h."
        )
    if model.history > 1 and record.find(np.array([time - step]))[0] < 0:
        say(f"The input lacks {date_text(time - step)}; one field gives a less accurate start.")
    state = record.states(index, model.history, step).to(model.device)
    times = np.arange(time + step, time + lead_hours * HOUR + step, step, dtype=np.int64)
    require_memory("The forecast", 4 * len(times) * record.bytes_per_time, "Lower lead_hours.")
    if model.summary.state.is_driven:
        model = model.driven_by(Boundary(model.summary, times, fields, boundary))
    elif boundary is not None:
        raise InputError("This model has no forcing and no rim, so it takes no boundary.")
    steps = model.rollout(state, torch.tensor([time], device=model.device), len(times))
    values = torch.cat([next(steps).cpu() for _ in tracked(range(len(times)), "Forecasting")])
    if not values.isfinite().all():
        raise DivergenceError(
            f"The forecast from {date_text(time)} diverged before {lead_hours} h."
        )
    began = fields.time.values[index[0]]  # dates stay in the input's calendar
    valid = (
        to_datetimes(times)
        if isinstance(began, np.datetime64)
        else began + pd.to_timedelta(times - time, "s").to_pytimedelta()
    )
    result = record.layout.to_dataset(model.constraints.blanked(values).numpy(), "time", valid)
    if model.summary.simulated or SIMULATED in fields.attrs:
        result.attrs[SIMULATED] = "true"
    return result.assign_coords(
        reference_time=((), began, {"standard_name": "forecast_reference_time"})
    )


def predict_forecast(
    model: TransitionModel,
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    start: str | None = None,
    lead_hours: float = 120,
    boundary: Source | None = None,
) -> xr.Dataset:
    run.keep(boundary)
    result = forecast(model, input, start=start, lead_hours=lead_hours, boundary=boundary)
    run.start({}, results=["forecast.nc"])
    run.write_fields("forecast.nc", result, simulated=SIMULATED in result.attrs)
    print(f"Forecast: {run.path.resolve() / 'forecast.nc'}")
    run.finish(prediction_report(result))
    return result


def predict(
    ckpt: Source,
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    model_class: type | None = None,
    trainer: TrainerOptions = None,
    seed: int = 0,
    **settings: Any,
) -> xr.Dataset | pd.DataFrame:
    """Write and return what the model's family gives: a forecast, warnings or estimates.

    Other settings are those of `predict_forecast`, `predict_warnings` or `write_estimates`.
    """
    device, files = begin_job(trainer, seed), find_files(ckpt)
    run.keep(ckpt, input)
    models: list[Any] = [checkpoint.load(file, model_class) for file in files]
    job: Callable[..., Any]
    if all(isinstance(model, TypingModel) for model in models):
        job = partial(predict_warnings, models)
    elif len(models) > 1:
        raise InputError("Only map typing takes several checkpoints.")
    else:
        own = write_estimates if isinstance(models[0], RetrievalModel) else predict_forecast
        job = partial(own, models[0].to(device))
    given = {name: value for name, value in settings.items() if value is not None}
    known = [name for name, x in signature(job).parameters.items() if x.kind is x.KEYWORD_ONLY]
    for name in (name for name in given if name not in known):
        raise InputError(f"A {models[0].family} model takes no {name}, only {listing(known)}.")
    torch.manual_seed(seed)
    return job(input, run, **given)
