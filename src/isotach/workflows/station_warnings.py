"""From a model run to station statistics, flags and the forecasters' site."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from isotach.data.calendars import parse_date_in, record_times
from isotach.data.grids.source import as_fields
from isotach.data.layout import Layout
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.stations.weather import weather_at
from isotach.data.tables.reports import open_observations
from isotach.data.times import HOUR, date_text, span_text, to_datetimes, to_seconds
from isotach.data.translation import in_terms_of
from isotach.errors import InputError, require_positive
from isotach.files import Source
from isotach.geo.regrid import Regridder
from isotach.maptyping.model import TypingModel
from isotach.maptyping.outlook import Outlook, outlook, probability_table
from isotach.progress import say
from isotach.report.page import Report
from isotach.report.site.pages import site_files
from isotach.workflows.run_folder import RunFolder

LEAD_HOURS = 54


def predict_warnings(
    models: Sequence[TypingModel],
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    start: str | None = None,
    lead_hours: float = LEAD_HOURS,
    observations: Source | None = None,
    utc_offset: float | None = None,
) -> pd.DataFrame:
    """Write the warnings and the site, with one model for each domain."""
    fields = as_fields(input)
    reports = None if observations is None else open_observations(observations, None, utc_offset)
    outlooks = [
        station_outlook(model, fields, start=start, lead_hours=lead_hours, reports=reports)
        for model in models
    ]
    return write_warnings(outlooks, fields, run)


def station_outlook(
    model: TypingModel,
    fields: xr.Dataset,
    *,
    start: str | None = None,
    lead_hours: float = LEAD_HOURS,
    reports: pd.DataFrame | None = None,
) -> Outlook:
    """The outlook from `start`; by default the run's reference time, or else its first time."""
    require_positive("lead_hours", lead_hours)
    times, fields = record_times(fields), in_terms_of(model.summary.layout, fields)
    if start is not None:
        first = parse_date_in(fields, "start", start)
    elif "reference_time" in fields.coords:
        first = int(to_seconds(fields.reference_time.values).min())
    else:
        first = int(times[0])
    chosen = np.flatnonzero((times >= first) & (times <= first + lead_hours * HOUR))
    if not chosen.size:
        raise InputError(
            f"The input has no field in the {lead_hours:g} h from {date_text(first)}; "
            f"it runs from {span_text(times)}."
        )
    times, observed = times[chosen], None
    if reports is not None:
        observed = weather_at(
            reports, model.summary.stations["station"], times, model.summary.precip_hours
        )
        if observed.isnan().all():
            raise InputError(f"No station of {model.summary.domain} reports in {span_text(times)}.")
    values = _on_grid(model.summary.layout, fields.isel(time=chosen))
    return outlook(model, values, torch.from_numpy(times), first, observed)


def write_warnings(outlooks: Sequence[Outlook], fields: xr.Dataset, run: RunFolder) -> pd.DataFrame:
    simulated = SIMULATED in fields.attrs or any(one.model.summary.simulated for one in outlooks)
    run.start({})
    facts = write_outlooks(outlooks, simulated, run)
    for name, fact in facts.items():
        say(f"{name}: {fact}")
    run.finish(Report("Station warnings", simulated, facts, links={"The site": "site/index.html"}))
    return pd.concat([one.warnings for one in outlooks], ignore_index=True)


def write_outlooks(outlooks: Sequence[Outlook], simulated: bool, run: RunFolder) -> dict[str, str]:
    """Write the tables and the site, and return what they come to."""
    facts = {"Valid": span_text(outlooks[0].times.numpy())}
    for one in outlooks:
        flagged = (
            one.warnings.station[one.warnings.flag == k].nunique() for k in ("red", "yellow")
        )
        facts[one.model.summary.domain] = "red flags at {} of its stations, yellow at {}".format(
            *flagged
        )
    run.write_table("warnings.csv", pd.concat([one.warnings for one in outlooks]))
    tables = (
        probability_table(one.model, one.times, one.probabilities.numpy()) for one in outlooks
    )
    run.write_table("probabilities.csv", pd.concat(tables))
    run.write_table("matches.csv", pd.concat(map(_matches, outlooks)))
    for name, text in site_files(outlooks, simulated):
        run.write_text(f"site/{name}", text)
    print(f"Site: {run.path.resolve() / 'site/index.html'}")
    return facts


def _matches(one: Outlook) -> pd.DataFrame:
    model, times, rows = one.model, to_datetimes(one.times.numpy()), []
    for (lead, slot, rank), number in np.ndenumerate(one.types.numpy()):
        if number >= 0:
            match = model.slot_title(slot), rank + 1, model.type_name(slot, int(number))
            rows.append((model.summary.domain, times[lead], *match))
    return pd.DataFrame(rows, columns=["domain", "time", "map", "rank", "type"])


def _on_grid(layout: Layout, fields: xr.Dataset) -> Tensor:
    if "member" in fields.dims:
        raise InputError("The input is an ensemble. Give one member, or use experiment=warnings.")
    regrid = Regridder(fields.lat.values, fields.lon.values, layout.grid)
    values = []
    for k in range(fields.sizes["time"]):  # one time of a fine global grid is large enough
        values.append(regrid(layout.stack(fields.isel(time=[k]))[0]))
        if not np.isfinite(values[-1]).all():
            when = date_text(record_times(fields)[k])
            raise InputError(f"The input has missing values in the domain at {when}.")
    return torch.from_numpy(np.stack(values))
