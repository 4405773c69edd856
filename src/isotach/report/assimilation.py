"""The report of a cycled filter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from isotach.assimilation.diagnostics import Diagnostics
from isotach.data.times import date_text, to_datetimes
from isotach.errors import listing
from isotach.report.curves import COLOURS, MOST_CHANNELS, legend_below, panels, plain
from isotach.report.maps import map_rows
from isotach.report.page import Report
from isotach.report.tables import METRIC_TITLES, pivot, with_units

COLLAPSED = 0.25  # spread over error
STAGES = {"background": "--", "analysis": "-"}
LINES = STAGES | {"smoothed": ":"}
CURVES = {  # the first that a run has are drawn
    "withheld_rmse": "Withheld RMSE",
    "rmse": "RMSE",
    "spread": "Spread",
    "innovation_rms": "Innovation RMS",
    "innovation_ratio": "Expected over actual innovation",
}
# By the ticks' spacing, from years to seconds. Each names its month, as a run may span two.
DATES = ["%Y", "%b\n%Y", "%d %b", "%d %b\n%H:%M", "%H:%M", "%H:%M:%S"]


class _PlainLogLabels(LogFormatter):
    """Labels the same ticks, as 0.6 and not as 6e−01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def assimilation_report(
    title: str,
    scores: pd.DataFrame,
    by_cycle: pd.DataFrame,
    diagnostics: Diagnostics,
    facts: dict[str, str],
    notes: list[str],
    simulated: bool,
) -> Report:
    first, *_, last = 2 * diagnostics.settled_times()
    facts = facts | {
        "Scored": f"{len(diagnostics.settled_times())} of {len(diagnostics.times)} cycles, from "
        f"{date_text(first)} to {date_text(last)}",
        "Stages": "The background is the forecast of one step after inflation, so it can be wider "
        "than the forecast of that lead. The analysis has taken in the observations.",
    }
    report, layout = Report(title, simulated, facts, list(notes)), diagnostics.layout
    ratios = scores.query("metric == 'spread_ratio' and stage == 'background' and not baseline")
    if (collapsed := ratios[ratios.value < COLLAPSED].variable).size:
        report.notes.append(
            f"The ensemble has collapsed for {', '.join(collapsed)}: its spread is far below its "
            "error, so the filter gives the observations too little weight."
        )
    if worse := _worse_than_free_run(scores):
        report.alerts.append(
            f"For {listing(worse)}, the analysis is worse than a run with no observations."
        )
    labels = diagnostics.labels
    names = dict(zip(labels, map(with_units, labels, diagnostics.units, strict=True), strict=True))
    shown = scores[scores.metric.isin(METRIC_TITLES)].sort_values(
        "variable", key=lambda v: v.map(labels.index), kind="stable"
    )
    leads = shown.lead_hours.map("+{:g} h".format, na_action="ignore")
    shown = shown.assign(
        variable=shown.variable.map(names),
        score=shown.metric.map(METRIC_TITLES),
        stage=leads.astype(object).where(leads.notna(), shown.stage),
    )
    against, settled = shown.metric.str.partition("_")[0], shown.lead_hours.isna()
    fields = ~against.isin(["withheld", "innovation"])
    has_truth = (shown.metric == "rmse").any()
    tables = {
        f"Area-weighted scores, without the first {diagnostics.spin_up} cycles": fields & settled,
        "Ensemble forecasts from each analysis": fields & ~settled,
        "Scores on withheld observations": against == "withheld",
        "Innovations: observed less background": against == "innovation",
    }
    for heading, rows in tables.items():
        if rows.any():
            brief = (
                "Area" in heading or "withheld" in heading or ("Inno" in heading and not has_truth)
            )
            table = pivot(
                heading, shown[rows], ["variable", "model", "stage"], "score", in_terminal=brief
            )
            report.tables.append(table)
    channels = [c for c in layout.channels if c.label in diagnostics.scored][:MOST_CHANNELS]
    report.add_figure(
        "Errors by cycle, with the spin-up shaded, and the ensemble's reliability",
        _cycles(by_cycle, diagnostics, {c.label: names[c.label] for c in channels}),
    )
    for channel in channels if len(layout.grid.lat) > 1 else ():
        k = labels.index(channel.label)
        latest = {name: fields[k].cpu().numpy() for name, fields in diagnostics.latest.items()}
        maps = [{name: latest[name] for name in ("truth", *STAGES) if name in latest}]
        spread = diagnostics.spreads[-1][k].numpy()
        maps.append({"analysis spread": spread} if np.nanmax(spread) > 0 else {})
        if "truth" in latest:
            maps[1] |= {f"{stage} error": latest[stage] - latest["truth"] for stage in STAGES}
        caption = f"{channel.label} in the last cycle, {by_cycle.time.max():%Y-%m-%dT%H:%M}"
        rows_of_maps = maps if "truth" in latest else [maps[0] | maps[1]]
        report.add_figure(caption, map_rows(layout.grid, rows_of_maps, channel.units))
    return report


def _worse_than_free_run(scores: pd.DataFrame) -> list[str]:
    errors = scores.query("stage == 'analysis' and metric in ['rmse', 'withheld_rmse']")
    both = errors[~errors.baseline].merge(
        errors[errors.model == "free_run"], on=["variable", "metric"]
    )
    return list(both.variable[both.value_x > both.value_y].unique())


def _cycles(by_cycle: pd.DataFrame, diagnostics: Diagnostics, names: dict[str, str]) -> Figure:
    figure, axes = panels(len(names), 3, height=2.9)
    colours = dict(zip(by_cycle.model.unique(), COLOURS, strict=False))
    first, settled = by_cycle.time.min(), to_datetimes(np.array(diagnostics.settled_times()[0]))
    metrics = [metric for metric in CURVES if metric in by_cycle and by_cycle[metric].count()]
    legend = {}
    for (label, name), row in zip(names.items(), axes, strict=True):
        has_ranks = _rank_histogram(row[2], diagnostics, diagnostics.labels.index(label))
        curves = by_cycle[by_cycle.variable == label].groupby(["model", "stage"], sort=False)
        for metric, panel in zip(metrics, row[: 3 - has_ranks], strict=False):
            for (model, stage), curve in curves:
                if (curve[metric] > 0).any():
                    style = {"color": colours[model], "linestyle": LINES[stage]}
                    smooth = curve[metric].rolling(1 + len(curve) // 100, min_periods=1).mean()
                    entry = model if model == "free_run" else f"{model} {stage}"
                    (legend[entry],) = panel.semilogy(curve.time, smooth, **style)
            panel.axvspan(first, settled, color="black", alpha=0.06, lw=0)
            panel.set_title(plain(f"{CURVES[metric]} of {name}"), size=10, y=1.0)
            panel.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))
            panel.xaxis.set_major_formatter(
                ConciseDateFormatter(dates, formats=DATES, zero_formats=DATES, show_offset=False)
            )
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(_PlainLogLabels(minor_thresholds=(1.5, 0.5)))
    legend_below(figure, legend.values(), legend)
    return figure


def _rank_histogram(panel: Axes, diagnostics: Diagnostics, channel: int) -> bool:
    for offset, stage, colour in ((-0.2, "background", "#9ecae1"), (0.2, "analysis", COLOURS[0])):
        if (shares := diagnostics.rank_shares(stage)) is None:
            return False
        ranks = np.arange(shares.shape[1])
        panel.bar(ranks + offset, shares[channel], 0.4, color=colour, label=stage)
    panel.axhline(1 / len(ranks), color="black", linewidth=0.8, label="reliable")
    panel.set_title(plain(f"Rank histogram of {diagnostics.labels[channel]}"), size=10, y=1.0)
    panel.set(xlabel="members below the truth", ylabel="share of the area")
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.margins(y=0.3)
    panel.legend(fontsize=8, ncols=3, frameon=False, loc="upper center", columnspacing=0.8)
    return True
