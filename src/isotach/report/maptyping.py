"""The report of a map-typing model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from isotach.data.stations.weather import EVENTS
from isotach.maptyping.verification import FEWEST_EVENTS, Verification
from isotach.report.curves import COLOURS, panels
from isotach.report.page import Cell, Report, Table
from isotach.report.tables import pivot
from isotach.scores.events import Contingency, reliability

TITLES = {event.name: event.title for event in EVENTS}


def maptyping_report(
    verification: Verification,
    scores: pd.DataFrame,
    flags: pd.DataFrame,
    facts: dict[str, str],
    simulated: bool,
) -> Report:
    report = Report("Map typing, test period", simulated, facts, links={"Atlas": "atlas.html"})
    counts, scorable = verification.counts(), verification.scorable()
    if rare := [f"{EVENTS[k].name} ({n})" for k, n in counts.items() if k not in scorable]:
        report.notes.append(
            f"Too rare to score, with fewer than {FEWEST_EVENTS} cases: {', '.join(rare)}."
        )
    if unseen := [event.name for k, event in enumerate(EVENTS) if k not in counts]:
        report.notes.append(f"Not observed: {', '.join(unseen)}.")
    shown = scores.assign(event=scores.event.map(TITLES))
    for metric, title in (
        ("bss", "Brier skill against monthly climatology"),
        ("brier", "Brier score"),
    ):
        rows = shown[shown.metric == metric]
        report.tables.append(pivot(title, rows, ["model"], "event", in_terminal=metric == "bss"))
    report.tables.append(_flag_table(flags))
    if scorable:
        report.add_figure("Reliability and ROC", _curves(verification, scorable))
    return report


def _flag_table(flags: pd.DataFrame) -> Table:
    def cell(value: object) -> Cell:
        if isinstance(value, float):
            return Cell("–" if np.isnan(value) else f"{value:.2f}")
        return Cell(TITLES.get(str(value), str(value)))

    header = [name.replace("_", " ") for name in flags]
    rows = [[cell(value) for value in row.values()] for row in flags.to_dict("records")]
    return Table("Flags, at thresholds from the validation period", header, rows, label_columns=2)


def _curves(verification: Verification, events: list[int]) -> Figure:
    figure, axes = panels((len(events) + 1) // 2, 4, height=2.9)
    own = next(iter(verification.probabilities))
    for k, (left, right) in zip(events, axes.reshape(-1, 2), strict=False):
        seen, top = verification.known(k), 0.0
        models = zip(COLOURS, verification.probabilities.items(), strict=False)
        for colour, (name, probability) in models:
            style = {
                "color": colour,
                "lw": 2.0 if name == own else 0.9,
                "zorder": 3 - (name != own),
            }
            said, happened = reliability(probability[..., k], seen)
            top = max([top, *said, *happened])
            left.plot(said, happened, ".-", label=name, **style)
            right.plot(*Contingency.of(probability[..., k], seen).roc(), **style)
        area = Contingency.of(verification.own[..., k], seen).roc_area()
        for panel, limit in ((left, top), (right, 1)):
            panel.plot([0, limit], [0, limit], ":", color="black", lw=0.8)
        left.set_title(f"{EVENTS[k].title}: {int(np.nansum(seen))} events", size=10, y=1.0)
        right.set_title(f"ROC, area {area:.2f}", size=10, y=1.0)
        left.set(xlabel="probability", ylabel="observed frequency")
        right.set(xlabel="false-alarm rate", ylabel="hit rate")
    for unused in axes.flat[2 * len(events) :]:
        unused.remove()
    axes[0, 1].legend(*axes[0, 0].get_legend_handles_labels(), fontsize=7, loc="lower right")
    return figure
