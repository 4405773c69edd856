"""The report of the chain from observations to warnings."""

import pandas as pd

from isotach.data.stations.events import EVENTS
from isotach.report.curves import lead_curves, legend_below, panels
from isotach.report.page import Report
from isotach.report.tables import pivot

SHOWN_LEADS = 0, 6, 12, 24, 36, 48
TITLES = {event.name: event.title for event in EVENTS}


def chain_report(scores: pd.DataFrame, facts: dict[str, str], site: str, simulated: bool) -> Report:
    report = Report(
        "From observations to warnings", simulated, facts, links={site: "site/index.html"}
    )
    if scores.empty:
        return report
    scores = scores.assign(
        lead_hours=scores.lead_hours.astype(float).fillna(0), variable=scores.event.replace(TITLES)
    )
    scores = scores[scores.metric != "brier"].assign(lead=scores.lead_hours.map("{:g} h".format))
    shown = scores[scores.lead_hours.isin([*SHOWN_LEADS, scores.lead_hours.max()])]
    errors, skill = shown[shown.metric == "rmse"], shown[shown.metric == "bss"]
    if len(errors):
        report.tables.append(
            pivot(
                "RMSE of the probabilities, against those of the true fields",
                errors,
                ["model"],
                "lead",
            )
        )
    if len(skill := skill.sort_values("event", kind="stable")):
        table = pivot(
            "Brier skill at the stations",
            skill.assign(event=skill.variable),
            ["event", "model"],
            "lead",
            header=list(skill.sort_values("lead_hours").lead.unique()),
        )
        report.tables.append(table)
    curves = list(scores.groupby(scores.variable.fillna(""), sort=False))[:3]
    figure, (axes,) = panels(1, len(curves), height=3.2)
    for (title, own), panel in zip(curves, axes, strict=True):
        heading = f"Brier skill, {title}" if title else "RMSE of the probabilities"
        lead_curves(panel, own, heading, scores.model.unique())
        panel.set_xlabel("lead (h)")
    legend_below(figure, *axes[0].get_legend_handles_labels())
    report.add_figure("Scores by lead", figure)
    return report
