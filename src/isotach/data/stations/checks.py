"""Refuse data from which map types cannot be learned or scored."""

from calendar import month_name

import numpy as np
import torch

from isotach.data.stations.datamodule import StationsDataModule
from isotach.data.stations.events import outcomes
from isotach.data.stations.latest import LAGS
from isotach.data.summary import PERIOD_NAMES
from isotach.data.times import month_of, span_text, to_seconds
from isotach.errors import InputError, listing
from isotach.memory import require_memory


def require_usable(data: StationsDataModule) -> None:
    """Each period needs reports, and no later one may have a month that training lacks."""
    reported = 4 * len(data.ages) * len(data.stations) * LAGS * len(data.summary.predictors)
    # The fields come with their gradients, and the reports are copied for each period.
    needed = len(data.record.times) * (6 * data.record.bytes_per_time + 4 * reported)
    require_memory("Map typing", needed, "Cut the domain with data.box.")
    if not data.has_stations:
        return
    _require_own_events(data)
    _require_reports(data)
    months = month_of(torch.from_numpy(data.record.times)).numpy()
    if missing := set(months) - set(months[data.periods["train"]]):
        names = listing(month_name[month + 1] for month in sorted(missing))
        raise InputError(
            f"Map types are learned by month, and the training period, "
            f"{span_text(data.times('train'))}, has no {names}."
        )


def _require_own_events(data: StationsDataModule) -> None:
    phenomena, events = data.definitions
    weather = data.weather[data.periods["train"]]
    for event in (event for event in events if event.name in data.events):
        column, values = phenomena[event.phenomenon].column, weather[..., event.phenomenon]
        if not len(values := values[values.isfinite()]):
            held = data.reports.drop(columns=["station", "time", "lat", "lon"]).notna().any()
            raise InputError(
                f"data.events.{event.name}: no report of {column} matches a field of the training "
                f"period, or fills its window. The reports have: {listing(held.index[held])}."
            )
        if (share := outcomes(weather, [event]).nanmean()) in (0, 1):
            raise InputError(
                f"data.events.{event.name} {'always' if share else 'never'} happens in training, "
                f"where {column} runs from {values.min():g} to {values.max():g}. Check the units."
            )


def _require_reports(data: StationsDataModule) -> None:
    own, events = data.reports_in(data.record.times), data.definitions[1]
    wants_precip = any(event.phenomenon == 0 for event in events)
    if wants_precip and data.weather[..., 0].isnan().all() and own.precip_mm.notna().any():
        periods = listing(f"{hours:g}" for hours in own.precip_hours.dropna().unique())
        raise InputError(
            f"Totals of {periods} h do not add up to the {data.precip_hours:g} h centred on "
            "any field. Set data.precip_hours."
        )
    columns = data.reports.reindex(columns=["precip_mm", "visibility_m", "freezing_drizzle"])
    if not data.events and columns.isna().all(axis=None):
        raise InputError(
            "The reports have no precipitation, visibility or freezing drizzle. Name an event, "
            "such as '+data.events.frost={column:temperature_k,below:273.15}'."
        )
    for name, period in data.periods.items():
        if outcomes(data.weather[period], events).isnan().all():
            reported = np.sort(to_seconds(data.reports.time.to_numpy()))
            raise InputError(
                f"No report of the domain's stations matches a field of the "
                f"{PERIOD_NAMES[name]} period, {span_text(data.times(name))}. "
                f"The reports run from {span_text(reported)}."
            )
