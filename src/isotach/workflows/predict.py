"""Run a trained model on new fields."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import pandas as pd
import torch
import xarray as xr

from isotach.errors import InputError, listing, require_choice
from isotach.forecast.transition import TransitionModel
from isotach.maptyping.model import TypingModel
from isotach.memory import require_memory
from isotach.paths import Source, find_files
from isotach.report.forecast import prediction_report
from isotach.retrieval.model import RetrievalModel
from isotach.runs import checkpoint
from isotach.runs.trainer import TrainerOptions, begin_job
from isotach.workflows.estimate import write_estimates
from isotach.workflows.prediction import Prediction
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import predict_warnings

FILES = {"netcdf": "forecast.nc", "zarr": "forecast.zarr"}
ENGINES = {"netcdf": "netcdf4", "zarr": "zarr"}  # unnamed, xarray would import all that it has
LOADED_BYTES = 2**30  # a larger forecast is returned lazily, from its file


def forecast(
    model: TransitionModel,
    fields: Source | xr.Dataset,
    *,
    start: str | None = None,
    lead_hours: float = 120,
    boundary: Source | xr.Dataset | None = None,
    members: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """A forecast in memory, from `start` or else from the last time in `fields`.

    A model with forcing or a rim takes them from `boundary`, on any grid that covers its own, or
    else from the later times of `fields`. An ensemble comes as each variable's mean,
    `<name>_spread` and `<name>_members`.
    """
    prediction = Prediction(model, fields, start, lead_hours, boundary, members)
    needed = 4 * len(prediction.times) * prediction.bytes_per_time
    require_memory("The forecast", needed, "Lower lead_hours, or write it with `predict`.")
    return xr.concat(prediction.parts(seed), "time", coords="minimal", compat="override")


def predict_forecast(
    model: TransitionModel,
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    start: str | None = None,
    lead_hours: float = 120,
    boundary: Source | None = None,
    members: int | None = None,
    format: str = "netcdf",
) -> xr.Dataset:
    require_choice("format", format, FILES)
    run.keep(boundary)
    prediction = Prediction(model, input, start, lead_hours, boundary, members)
    run.start({}, results=run.files_in(FILES[format]))
    path = run.write_parts(FILES[format], prediction.parts(torch.initial_seed()), "time")
    print(f"Forecast: {path.resolve()}")
    with xr.open_dataset(path, engine=ENGINES[format]) as result:
        run.finish(prediction_report(result, prediction.layout))
        return result.load() if result.nbytes < LOADED_BYTES else result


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
