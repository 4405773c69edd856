"""Run a trained model on new fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.data.grids.source import as_fields
from isotach.data.record import Record
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.tables.reports import open_observations
from isotach.data.times import HOUR, date_text, parse_date, span_text, to_datetimes
from isotach.errors import DivergenceError, InputError, listing, require_count, require_positive
from isotach.files import Source, find_files
from isotach.forecast.converted import for_fields
from isotach.forecast.transition import TransitionModel
from isotach.maptyping.model import TypingModel
from isotach.memory import require_memory
from isotach.progress import say, tracked
from isotach.report.forecast import prediction_report
from isotach.retrieval.model import RetrievalModel
from isotach.runs import checkpoint
from isotach.runs.trainer import TrainerOptions, device_for
from isotach.workflows.estimate import write_estimates
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import station_outlook, write_warnings

SETTINGS = {
    "forecast": ("start", "lead_hours"),
    "maptyping": ("start", "lead_hours", "observations"),
    "retrieval": ("center", "members", "steps", "thin"),
}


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
    model = for_fields(model, fields)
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
    require_memory("The forecast", 4 * len(times) * record.bytes_per_time, "Lower lead_hours.")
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
    center: Sequence[float] | None = None,
    members: int | None = None,
    steps: int | None = None,
    thin: int | None = None,
    trainer: TrainerOptions = None,
    seed: int = 0,
) -> xr.Dataset | pd.DataFrame:
    """Write and return what the model's family gives: a forecast, warnings or estimates."""
    require_count("seed", seed, least=0)
    torch.manual_seed(seed)
    files = find_files(ckpt)
    models = [checkpoint.load(file, model_class) for file in files]
    for file in files:
        run.keep(file)
    model, family = models[0], checkpoint.family_of(models[0])
    given = {"start": start, "lead_hours": lead_hours, "observations": observations}
    for name, value in (
        given | {"center": center, "members": members, "steps": steps, "thin": thin}
    ).items():
        if value is not None and name not in SETTINGS[family]:
            raise InputError(f"A {family} model takes no {name}, only {listing(SETTINGS[family])}.")
    typing = [model for model in models if isinstance(model, TypingModel)]
    if len(models) > max(1, len(typing)):
        raise InputError("Only map typing takes several checkpoints.")
    if isinstance(model, RetrievalModel):
        model.set_sampling(members, steps)
        return write_estimates(model.to(device_for(trainer)), input, run, center, thin)
    fields = as_fields(input)
    span: dict[str, Any] = {k: given[k] for k in ("start", "lead_hours") if given[k] is not None}
    if isinstance(model, TypingModel):
        reports = (
            None if observations is None else open_observations(observations, None, utc_offset)
        )
        outlooks = [station_outlook(model, fields, reports=reports, **span) for model in typing]
        return write_warnings(outlooks, fields, run)
    result = forecast(model.to(device_for(trainer)), fields, **span)
    run.start({})
    run.write_fields("forecast.nc", result, simulated=SIMULATED in result.attrs)
    print(f"Forecast: {run.path.resolve() / 'forecast.nc'}")
    run.finish(prediction_report(result))
    return result
