"""A forecast's report by region, at thresholds, by rank and by scale."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from isotach.forecast.breakdown import OBSERVED
from isotach.report.curves import COLOURS, MOST_CHANNELS, panels, plain
from isotach.report.forecast import spread_out
from isotach.report.page import Report
from isotach.report.tables import pivot, with_units


def add_breakdown(
    report: Report,
    scores: pd.DataFrame,
    regional: pd.DataFrame | None,
    spectra: pd.DataFrame | None,
    ranks: pd.DataFrame | None,
) -> None:
    leads = spread_out(set(scores.lead_hours), (24, 72))

    def add_table(title: str, rows: pd.DataFrame, detail: str) -> None:
        if len(
            rows := rows[rows.lead_hours.isin(leads)].sort_values(
                ["variable", detail], kind="stable"
            )
        ):
            names = [
                f"{with_units(x.variable, x.units)}, {getattr(x, detail)}"
                for x in rows.itertuples()
            ]
            rows = rows.assign(variable=names, lead=rows.lead_hours.map("{:g} h".format))
            header = [f"{lead:g} h" for lead in leads]
            table = pivot(
                title,
                rows,
                ["variable", "model"],
                "lead",
                header=header,
                in_terminal=detail == "event",
            )
            report.tables.append(table)

    add_table("Brier score by lead", scores[scores.metric == "brier"], "event")
    if regional is not None and regional.region.nunique() > 1:
        add_table("RMSE by region", regional[regional.metric == "rmse"], "region")
    if spectra is not None:
        caption = "Power of single members over that observed; the band is a factor of 1.5"
        report.add_figure(caption, _spectra(spectra[spectra.lead_hours.isin(leads)]))
    if ranks is not None:
        caption = "Rank histograms: a reliable ensemble's are flat, at the black line"
        report.add_figure(caption, _ranks(ranks[ranks.lead_hours.isin(leads)]))


def _grid(table: pd.DataFrame, along: str, column: str, label: str) -> Figure:
    """A panel for each variable, with a curve for each lead of the first model."""
    names = list(table.variable.unique()[:MOST_CHANNELS])
    figure, axes = panels(-(-len(names) // 3), 3, height=2.9)
    model = table.model.iloc[0]
    for panel in axes.flat[len(names) :]:
        panel.remove()
    for name, panel in zip(names, axes.flat, strict=False):
        curves = table[(table.variable == name) & (table.model == model)].groupby("lead_hours")
        for colour, (lead, curve) in zip(COLOURS, curves, strict=False):
            panel.plot(curve[along], curve[column], ".-", color=colour, label=f"{lead:g} h")
        panel.set_title(plain(f"{model}: {name}"), size=10, y=1.0)
        panel.set(xlabel=along, ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes[0, 0].legend(frameon=False, fontsize=8)
    return figure


def _spectra(spectra: pd.DataFrame) -> Figure:
    keys, waves = ["variable", "lead_hours", "wavenumber"], spectra[spectra.wavenumber > 0]
    both = waves[waves.model != OBSERVED].merge(
        waves[waves.model == OBSERVED][[*keys, "power"]], on=keys
    )
    figure = _grid(
        both.assign(ratio=both.power_x / both.power_y), "wavenumber", "ratio", "power ratio"
    )
    for panel in figure.axes:
        panel.axhspan(1 / 1.5, 1.5, color="black", alpha=0.1, lw=0)
        panel.set(ylim=(0.02, 20), yscale="log")
        panel.yaxis.set_major_formatter("{x:g}")
    return figure


def _ranks(ranks: pd.DataFrame) -> Figure:
    figure = _grid(ranks, "rank", "share", "share of the area")
    for panel in figure.axes:
        panel.axhline(1 / (ranks["rank"].max() + 1), color="black", linewidth=0.8)
        panel.set_ylim(bottom=0)
    return figure
