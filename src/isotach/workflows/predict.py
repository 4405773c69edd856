"""Run a trained model on new fields."""

from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.data.datamodule import as_fields
from isotach.data.fields import Source, find_files
from isotach.data.record import Record
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.stations.reports import open_observations
from isotach.data.times import HOUR, date_text, parse_date, span_text, to_datetimes
from isotach.errors import DivergenceError, InputError, require_positive
from isotach.forecast.transition import TransitionModel
from isotach.maptyping.model import TypingModel
from isotach.progress import say, tracked
from isotach.report.forecast import prediction_report
from isotach.workflows import checkpoint
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import station_outlook, write_warnings
from isotach.workflows.trainer import TrainerOptions, device_for


@torch.no_grad()
def forecast(
    model: TransitionModel,
    fields: Source | xr.Dataset,
    *,
    start: str | None = None,
    lead_hours: float = 120,
) -> xr.Dataset:
    """One forecast, from `start` or else from the last time in `fields`."""
    require_positive("lead_hours", lead_hours)
    step, fields = model.summary.step, as_fields(fields)
    record = Record(*model.summary.layout.align(fields))
    time = int(record.times[-1]) if start is None else parse_date("start", start)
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
    steps = model.rollout(state, torch.tensor([time], device=model.device), len(times))
    values = torch.cat([next(steps).cpu() for _ in tracked(range(len(times)), "Forecasting")])
    if not values.isfinite().all():
        raise DivergenceError(
            f"The forecast from {date_text(time)} diverged before {lead_hours} h."
        )
    result = record.layout.to_dataset(values.numpy(), "time", to_datetimes(times))
    reference = (), to_datetimes(np.array(time)), {"standard_name": "forecast_reference_time"}
    if model.summary.simulated or SIMULATED in fields.attrs:
        result.attrs[SIMULATED] = "true"
    return result.assign_coords(reference_time=reference)


def predict(
    ckpt: Source,
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    model_class: type | None = None,
    start: str | None = None,
    lead_hours: float | None = None,
    observations: Source | None = None,
    utc_offset: float | None = None,
    trainer: TrainerOptions = None,
) -> xr.Dataset | pd.DataFrame:
    """Write and return a transition model's forecast, or the warnings of map-typing models."""
    files, fields = find_files(ckpt), as_fields(input)
    models = [checkpoint.load(file, model_class) for file in files]
    for file in files:
        run.keep(file)
    span: dict[str, Any] = {"start": start} | (
        {} if lead_hours is None else {"lead_hours": lead_hours}
    )
    typing = [model for model in models if isinstance(model, TypingModel)]
    if len(typing) == len(models):
        reports = (
            None if observations is None else open_observations(observations, None, utc_offset)
        )
        outlooks = [station_outlook(model, fields, reports=reports, **span) for model in typing]
        return write_warnings(outlooks, fields, run)
    model = models[0]
    if len(models) > 1 or observations is not None or not isinstance(model, TransitionModel):
        raise InputError("Only map typing takes several checkpoints, or observations.")
    result = forecast(model.to(device_for(trainer)), fields, **span)
    run.start({})
    run.write_fields("forecast.nc", result, simulated=SIMULATED in result.attrs)
    print(f"Forecast: {run.path.resolve() / 'forecast.nc'}")
    run.finish(prediction_report(result, model.summary.layout))
    return result
