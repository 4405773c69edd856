"""The report of a cycled filter."""

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from isotach.assimilation.diagnostics import Diagnostics
from isotach.report.page import Report
from isotach.report.plots import COLOURS, MOST_CHANNELS, map_rows, panels, plain
from isotach.report.tables import METRIC_TITLES, pivot, with_units

COLLAPSED = 0.25  # spread over error


def assimilation_report(
    title: str,
    scores: pd.DataFrame,
    by_cycle: pd.DataFrame,
    diagnostics: Diagnostics,
    facts: dict[str, str],
    notes: list[str],
    simulated: bool,
) -> Report:
    report, layout = Report(title, simulated, facts, list(notes)), diagnostics.layout
    ratios = scores.query("metric == 'spread_ratio' and stage == 'background' and not baseline")
    if (collapsed := ratios[ratios.value < COLLAPSED].variable).size:
        report.notes.append(
            f"The ensemble has collapsed for {', '.join(collapsed)}: its spread is far below its "
            "error, so the filter gives the observations too little weight."
        )
    names = dict(zip(layout.labels, map(with_units, layout.labels, layout.units), strict=True))
    shown = scores.sort_values("variable", key=lambda v: v.map(layout.labels.index), kind="stable")
    shown = shown.assign(variable=shown.variable.map(names), score=shown.metric.map(METRIC_TITLES))
    heading = f"Area-weighted scores, without the first {diagnostics.spin_up} cycles"
    report.tables.append(pivot(heading, shown, ["variable", "model", "stage"], "score"))
    channels = layout.channels[:MOST_CHANNELS]
    report.add_figure(
        "Errors by cycle, with the spin-up shaded, and the rank of the truth among the members",
        _cycles(by_cycle, diagnostics, dict(list(names.items())[:MOST_CHANNELS])),
    )
    for k, channel in enumerate(channels):
        latest = {name: fields[k].cpu().numpy() for name, fields in diagnostics.latest.items()}
        maps = [
            {name: latest[name] for name in ("truth", "background", "analysis")},
            {
                "analysis spread": diagnostics.spreads[-1][k].numpy(),
                "background error": latest["background"] - latest["truth"],
                "analysis error": latest["analysis"] - latest["truth"],
            },
        ]
        caption = f"{channel.label} in the last cycle, {by_cycle.time.max():%Y-%m-%dT%H:%M}"
        report.add_figure(caption, map_rows(layout.grid, maps, channel.units))
    return report


def _cycles(by_cycle: pd.DataFrame, diagnostics: Diagnostics, names: dict[str, str]) -> Figure:
    figure, axes = panels(len(names), 3, height=2.9)
    colours = dict(zip(by_cycle.model.unique(), COLOURS, strict=False))
    times = by_cycle.time.unique()
    for k, ((label, name), row) in enumerate(zip(names.items(), axes, strict=True)):
        curves = by_cycle[by_cycle.variable == label].groupby(["model", "stage"], sort=False)
        for metric, panel in zip(("rmse", "mae"), row, strict=False):
            for (model, stage), curve in curves:
                style = "--" if stage == "background" else "-"
                legend = model if model == "free_run" else f"{model} {stage}"
                panel.semilogy(curve.time, curve[metric], style, color=colours[model], label=legend)
            panel.axvspan(times[0], times[diagnostics.spin_up], color="black", alpha=0.06, lw=0)
            panel.set_title(plain(f"{METRIC_TITLES[metric]} of {name}"), size=10, y=1.0)
            panel.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))
            panel.xaxis.set_major_formatter(ConciseDateFormatter(dates))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
        for offset, stage, colour in (
            (-0.2, "background", "#9ecae1"),
            (0.2, "analysis", COLOURS[0]),
        ):
            shares = diagnostics.rank_shares(stage)[k]
            row[2].bar(np.arange(len(shares)) + offset, shares, 0.4, color=colour, label=stage)
        row[2].axhline(1 / len(shares), color="black", linewidth=0.8, label="reliable")
        row[2].set_title(plain(f"Rank histogram of {label}"), size=10, y=1.0)
        row[2].xaxis.set_major_locator(MaxNLocator(5, integer=True))
        row[2].margins(y=0.3)
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(),
        loc="lower left",
        ncols=5,
        frameon=False,
        fontsize=9,
    )
    axes[0, 2].legend(fontsize=8, ncols=3, frameon=False, loc="upper center", columnspacing=0.8)
    return figure
