"""From a model run to station statistics, flags and the forecasters' site."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from isotach.data.calendars import parse_date_in, record_times
from isotach.data.grids.fields import open_fields
from isotach.data.plausibility import require_plausible
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.stations.summary import StationSummary, open_reports
from isotach.data.times import HOUR, date_text, span_text, to_datetimes, to_seconds
from isotach.data.translation import in_terms_of
from isotach.errors import InputError, require_positive
from isotach.geo.filling import fill_holes
from isotach.geo.regrid import Regridder
from isotach.maptyping.model import TypingModel
from isotach.maptyping.occurrence import type_dates, type_frequencies
from isotach.maptyping.outlook import Outlook, outlook, probability_table
from isotach.paths import Source
from isotach.progress import say
from isotach.report.maptyping import region_report
from isotach.report.page import Report
from isotach.report.site.pages import site_files
from isotach.workflows.run_folder import RunFolder

LEAD_HOURS = 54
RESULTS = "warnings.csv", "probabilities.csv", "matches.csv", "site/index.html"


def predict_warnings(
    models: Sequence[TypingModel],
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    start: str | None = None,
    lead_hours: float | None = None,
    observations: Source | pd.DataFrame | None = None,
    utc_offset: float | None = None,
) -> pd.DataFrame:
    """Write the warnings and the site, with one model for each domain.

    A model with no stations gives each date's type instead, by default for the whole input.
    """
    run.keep(observations)
    fields, reports = open_fields(input), None
    simulated = SIMULATED in fields.attrs or any(model.summary.simulated for model in models)
    if not all(model.station_count for model in models):
        if len(models) > 1 or observations is not None:
            raise InputError("A model with no stations takes no observations, and runs alone.")
        return _predict_types(models[0], fields, run, start, lead_hours, simulated)
    if observations is not None:
        phenomena = [one for model in models for one in model.phenomena]
        reports = open_reports(observations, phenomena, None, utc_offset)
    hours = LEAD_HOURS if lead_hours is None else lead_hours
    # Reports from before the start are for the domains that have learned from such reports.
    live = reports is not None and _is_live(reports, _start(fields, start))
    needless = live and any(model.summary.report_ages for model in models)
    outlooks = []
    for model in models:
        own = None if needless and not model.summary.report_ages else reports
        outlooks.append(station_outlook(model, fields, start=start, lead_hours=hours, reports=own))
    run.start({}, results=RESULTS)
    facts = write_outlooks(outlooks, simulated, run)
    for name, fact in facts.items():
        say(f"{name}: {fact}")
    run.finish(Report("Station warnings", simulated, facts, links={"The site": "site/index.html"}))
    return pd.concat([one.warnings for one in outlooks], ignore_index=True)


def station_outlook(
    model: TypingModel,
    fields: xr.Dataset,
    *,
    start: str | None = None,
    lead_hours: float = LEAD_HOURS,
    reports: pd.DataFrame | None = None,
) -> Outlook:
    """The outlook from `start`; by default the run's reference time, or else its first time.

    A model that has learned from reports uses those up to the start. Later ones make a replay.
    """
    summary, observed, latest = model.summary, None, None
    first, times, values = _model_run(summary, fields, start, lead_hours)
    if reports is not None:
        observed = summary.weather(reports, times)
        observed = None if observed.isnan().all() else observed
        if summary.report_ages and reports.station.isin(summary.stations["station"]).any():
            known_until = np.minimum(first, times - HOUR * min(summary.report_ages))
            latest = summary.latest(reports, times, known_until)
            observed = None if _is_live(reports, first) else observed
        elif observed is None:
            advice = " To use earlier reports, train with 'data.report_ages=[6]'."
            raise InputError(
                f"No station of {summary.domain} reports in {span_text(times)}."
                + advice * (not summary.report_ages)
            )
    return outlook(model, values, torch.from_numpy(times), first, observed, latest=latest)


def write_outlooks(outlooks: Sequence[Outlook], simulated: bool, run: RunFolder) -> dict[str, str]:
    """Write the tables and the site, and return what they come to."""
    facts = {"Valid": span_text(outlooks[0].times.cpu().numpy())}
    for one in outlooks:
        rows, domain = one.warnings, one.model.summary.domain
        red, yellow = (rows.station[rows.flag == k].nunique() for k in ("red", "yellow"))
        facts[domain] = f"red flags at {red} of its stations, yellow at {yellow}"
        if "report_age_hours" in rows:
            facts[domain] += (
                f"; {rows.station[rows.report_age_hours.notna()].nunique()} have recent reports"
            )
    run.write_table("warnings.csv", pd.concat([one.warnings for one in outlooks]))
    tables = (
        probability_table(one.model, one.times, probability=one.probabilities.cpu().numpy())
        for one in outlooks
    )
    run.write_table("probabilities.csv", pd.concat(tables))
    run.write_table("matches.csv", pd.concat(map(_matches, outlooks)))
    for name, text in site_files(outlooks, simulated):
        run.write_text(f"site/{name}", text)
    print(f"Site: {run.path.resolve() / 'site/index.html'}")
    return facts


def _predict_types(
    model: TypingModel,
    fields: xr.Dataset,
    run: RunFolder,
    start: str | None,
    lead_hours: float | None,
    simulated: bool,
) -> pd.DataFrame:
    _, seconds, values = _model_run(model.summary, fields, start, lead_hours)
    model.require_trained_on(times := torch.from_numpy(seconds).to(model.device))
    dates = type_dates(model, times, model.types_of(values.to(model.device), times))
    run.start({}, results=["dates.csv", "frequencies.csv"])
    run.write_table("dates.csv", dates)
    run.write_table("frequencies.csv", frequencies := type_frequencies(dates))
    report = region_report(frequencies, {"Period": span_text(seconds)}, simulated)
    report.links = {}  # the atlas lies with the model
    run.finish(report)
    return dates


def _matches(one: Outlook) -> pd.DataFrame:
    model, times, rows = one.model, to_datetimes(one.times.cpu().numpy()), []
    for (lead, slot, rank), number in np.ndenumerate(one.types.cpu().numpy()):
        if number >= 0:
            match = model.slot_title(slot), rank + 1, model.type_name(slot, int(number))
            rows.append((model.summary.domain, times[lead], *match))
    return pd.DataFrame(rows, columns=["domain", "time", "map", "rank", "type"])


def _start(fields: xr.Dataset, start: str | None) -> int:
    if start is not None:
        return parse_date_in(fields, "start", start)
    if "reference_time" in fields.coords:
        return int(to_seconds(fields.reference_time.values).min())
    return int(record_times(fields)[0])


def _is_live(reports: pd.DataFrame, start: int) -> bool:
    return bool((to_seconds(reports.time.to_numpy()) <= start).all())


def _model_run(
    summary: StationSummary, fields: xr.Dataset, start: str | None, lead_hours: float | None
) -> tuple[int, np.ndarray, Tensor]:
    """The start, the valid times, and their fields on the model's grid."""
    times, fields = record_times(fields), in_terms_of(summary.layout, fields)
    first = _start(fields, start)
    if lead_hours is not None:
        require_positive("lead_hours", lead_hours)
    chosen = np.flatnonzero((times >= first) & (times <= first + (lead_hours or np.inf) * HOUR))
    if not chosen.size:
        span = f"in the {lead_hours:g} h " if lead_hours else ""
        raise InputError(
            f"The input has no field {span}from {date_text(first)}; "
            f"it runs from {span_text(times)}."
        )
    return first, times[chosen], _on_grid(summary, fields.isel(time=chosen), times[chosen])


def _on_grid(summary: StationSummary, fields: xr.Dataset, times: np.ndarray) -> Tensor:
    if "member" in fields.dims:
        raise InputError("The input is an ensemble. Give one member, or use experiment=warnings.")
    layout, scaling = summary.layout, summary.scaling
    regrid = Regridder(fields.lat.values, fields.lon.values, layout.grid)
    # Interpolation would hide a bad value, so the points that it reads are checked first.
    used = np.unique(regrid.corners)[None]
    lat, lon = (axis.values.ravel()[used] for axis in xr.broadcast(fields.lat, fields.lon))
    values = []
    for k, time in enumerate(times):  # one time of a fine global grid is large enough
        given = layout.stack(fields.isel(time=[k]))
        points = given.reshape(*given.shape[:2], -1)[..., used]
        require_plausible(points, layout.channels, lat, lon, [time], scaling.mean, scaling.std)
        values.append(regrid(given[0]))
        known, masked = np.isfinite(values[-1]), list(summary.state.masks)
        known[masked] = known[masked].any((1, 2), keepdims=True)
        if not known.all():
            raise InputError(f"The input has missing values in the domain at {date_text(time)}.")
    return fill_holes(torch.from_numpy(np.stack(values)))
