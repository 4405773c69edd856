"""The reports of a transition model and of one forecast."""

from collections.abc import Collection, Mapping
from itertools import product

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.ensembles import members_in
from isotach.data.layout import Layout
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.state import FORCING
from isotach.data.times import HOUR, date_text
from isotach.report.curves import MOST_CHANNELS, lead_curves, legend_below, loss_curves, panels
from isotach.report.maps import map_rows
from isotach.report.page import Report
from isotach.report.tables import METRIC_TITLES, pivot, with_units

METRICS = ("rmse", "mae", "acc")
ENSEMBLE_METRICS = ("crps", "spread_ratio")


def forecast_report(
    title: str,
    scores: pd.DataFrame,
    data: FieldsDataModule,
    start: int,
    example: Mapping[float, tuple[Tensor, Tensor]],
    losses: pd.DataFrame | None,
) -> Report:
    report = Report(title, data.simulated, data.describe())
    shown = scores[scores.lead_hours.isin(spread_out(set(scores.lead_hours), (24, 72)))]
    shown = shown.sort_values(
        "variable", key=lambda v: v.map(data.layout.labels.index), kind="stable"
    )
    shown = shown.assign(
        variable=list(map(with_units, shown.variable, shown.units, strict=True)),
        lead=shown.lead_hours.map("{:g} h".format),
    )
    is_ensemble = (scores.metric == "crps").any()
    for metric in (*METRICS, *(ENSEMBLE_METRICS if is_ensemble else ())):
        heading = f"Area-weighted {METRIC_TITLES[metric]} by lead"
        rows = shown[shown.metric == metric]
        report.tables.append(
            pivot(
                heading,
                rows,
                ["variable", "model"],
                "lead",
                in_terminal=metric in ("rmse", *ENSEMBLE_METRICS),
            )
        )
    channels = {k: data.layout.channels[k] for k in data.state.without(FORCING)[:MOST_CHANNELS]}
    report.add_figure(
        "Scores by lead",
        _scores_by_lead(
            scores,
            [c.label for c in channels.values()],
            ("rmse", *ENSEMBLE_METRICS) if is_ensemble else METRICS,
        ),
    )
    if losses is not None:
        report.add_figure("Loss in training", loss_curves(losses))
    for k, channel in channels.items() if example else ():
        maps = []
        for lead in spread_out(example, (24,)):
            truth, forecast = (fields[k].numpy() for fields in example[lead])
            row = {"truth": truth, "forecast": forecast, "error": forecast - truth}
            maps.append({f"{name}, +{lead:g} h": field for name, field in row.items()})
        report.add_figure(
            f"{channel.label}: the forecast from {date_text(start)}",
            map_rows(data.grid, maps, channel.units),
        )
    return report


def prediction_report(forecast: xr.Dataset, trained: Layout) -> Report:
    layout = Layout.of(forecast[trained.variables])
    first, last, start = (
        time.dt.strftime("%Y-%m-%dT%H:%M").item()
        for time in (forecast.time[0], forecast.time[-1], forecast.reference_time)
    )
    facts = {"Valid": f"{first} to {last}", "Grid": str(layout.grid)}
    report = Report(f"Forecast from {start}", SIMULATED in forecast.attrs, facts)
    ahead = pd.to_timedelta(forecast.time.values - forecast.reference_time.values)
    leads = (ahead.total_seconds() / HOUR).tolist()
    chosen = spread_out(leads, (24,))
    shown = forecast.isel(time=[leads.index(lead) for lead in chosen])
    kinds = {"": shown}
    if forecast.sizes.get("member", 1) > 1:
        facts["Members"] = str(forecast.sizes["member"])
        spread = xr.Dataset({name: shown[f"{name}_spread"] for name in layout.variables})
        kinds = {": the mean": shown, ": one member": members_in(shown).isel(member=0)}
        kinds[": the spread"] = spread
    values = {kind: layout.stack(fields) for kind, fields in kinds.items()}
    for (k, channel), kind in product(enumerate(layout.channels[:MOST_CHANNELS]), kinds):
        row = {f"+{lead:g} h": x[k] for lead, x in zip(chosen, values[kind], strict=True)}
        report.add_figure(channel.label + kind, map_rows(layout.grid, [row], channel.units))
    return report


def spread_out(leads: Collection[float], wanted: tuple[float, ...]) -> list[float]:
    return sorted({min(leads), max(leads), *(lead for lead in wanted if lead in leads)})


def _scores_by_lead(scores: pd.DataFrame, labels: list[str], metrics: tuple[str, ...]) -> Figure:
    figure, axes = panels(len(labels), len(metrics))
    for label, row in zip(labels, axes, strict=True):
        for metric, panel in zip(metrics, row, strict=True):
            own = scores[(scores.variable == label) & (scores.metric == metric)]
            lead_curves(
                panel,
                own,
                with_units(f"{METRIC_TITLES[metric]} of {label}", own.units.iloc[0]),
                scores.model.unique(),
            )
    for panel in axes[-1]:
        panel.set_xlabel("lead (h)")
    legend_below(figure, *axes[0, 0].get_legend_handles_labels())
    return figure
