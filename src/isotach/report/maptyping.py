"""The reports of a map-typing model, and of a region's types."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from isotach.maptyping.verification import Verification
from isotach.report.curves import COLOURS, WIDTH, panels, plain
from isotach.report.page import Cell, Report, Table
from isotach.report.tables import pivot
from isotach.scores.events import FEWEST_EVENTS, Contingency, reliability

MOST_TYPES_IN_TERMINAL = 24


def maptyping_report(
    verification: Verification,
    scores: pd.DataFrame,
    flags: pd.DataFrame,
    facts: dict[str, str],
    simulated: bool,
) -> Report:
    report = Report("Map typing, test period", simulated, facts, links={"Atlas": "atlas.html"})
    events, counts, scorable = verification.events, verification.counts(), verification.scorable()
    if rare := [f"{events[k].name} ({n})" for k, n in counts.items() if k not in scorable]:
        report.notes.append(
            f"Too rare to score, with fewer than {FEWEST_EVENTS} cases: {', '.join(rare)}."
        )
    if unseen := [event.name for k, event in enumerate(events) if k not in counts]:
        report.notes.append(f"Not observed: {', '.join(unseen)}.")
    titles = {event.name: event.title for event in events}
    scores = scores.assign(event=scores.event.map(titles))
    alone, skill = scores.lead_hours.isna(), scores.metric == "bss"
    title = "Brier skill against monthly climatology"
    if scorable:
        report.tables.append(pivot(title, scores[alone & skill], ["model"], "event"))
    for age, own in scores[skill].groupby("lead_hours"):
        title = f"Brier skill with reports that are {age:g} h older than the field"
        report.tables.append(pivot(title, own, ["model"], "event"))
    if scorable:
        errors = scores[alone & (scores.metric == "brier") & scores.event.isin(scores.event[skill])]
        report.tables.append(pivot("Brier score", errors, ["model"], "event", in_terminal=False))
    report.tables.append(_flag_table(flags.assign(event=flags.event.map(titles))))
    if scorable:
        report.add_figure(
            "Reliability, with the cases behind each point, and ROC",
            _curves(verification, scorable),
        )
    if scorable and verification.with_reports:
        caption = "Skill against the latest report's age; dotted lines are the fields alone"
        report.add_figure(caption, _skill_by_age(scores[skill & (scores.model != "climatology")]))
    return report


def region_report(frequencies: pd.DataFrame, facts: dict[str, str], simulated: bool) -> Report:
    report = Report("Map types", simulated, facts, links={"Atlas": "atlas.html"}, resampling="")
    types = frequencies.type.unique()
    by_season, by_year = (
        100
        * rows.pivot(index="type", columns=name, values="frequency").loc[types, rows[name].unique()]
        for name, rows in (
            ("season", frequencies[frequencies.year == "all"]),
            ("year", frequencies[(frequencies.season == "all") & (frequencies.year != "all")]),
        )
    )
    rows = [[Cell(name), *(Cell(f"{x:.1f}") for x in row)] for name, *row in by_season.itertuples()]
    few = len(types) <= MOST_TYPES_IN_TERMINAL
    report.tables.append(
        Table("Frequency by season (%)", ["type", *by_season], rows, in_terminal=few)
    )
    figure = Figure((WIDTH, 1.5 + 0.14 * len(types)), layout="constrained")
    panel, years = figure.subplots(), by_year.columns.astype(int)
    shares = by_year.set_axis(years, axis=1).reindex(columns=range(years[0], years[-1] + 1))
    extent = years[0] - 0.5, years[-1] + 0.5, len(types) - 0.5, -0.5
    image = panel.imshow(shares, "Greys", aspect="auto", extent=extent, vmin=0)
    panel.set_yticks(range(len(types)), types, size=8)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="% of the year's fields")
    report.add_figure("Frequency by year", figure)
    return report


def _flag_table(flags: pd.DataFrame) -> Table:
    def cell(value: object) -> Cell:
        if isinstance(value, float):
            return Cell("–" if np.isnan(value) else f"{value:.2f}")
        return Cell(str(value))

    header = [name.replace("_", " ") for name in flags]
    rows = [[cell(value) for value in row.values()] for row in flags.to_dict("records")]
    return Table("Flags, at thresholds from the validation period", header, rows, label_columns=2)


def _skill_by_age(skill: pd.DataFrame) -> Figure:
    by_event = skill.groupby("event", sort=False)
    figure, axes = panels(-(-len(by_event) // 4), 4, height=2.9)
    for (title, own), panel in zip(by_event, axes.flat, strict=False):
        for colour, (name, rows) in zip(cycle(COLOURS), own.groupby("model", sort=False)):
            aged = rows.dropna(subset="lead_hours")
            panel.plot(aged.lead_hours, aged.value, "o-", ms=4, color=colour, label=name)
            for value in rows.value[rows.lead_hours.isna()]:
                panel.axhline(value, ls=":", lw=1, color=colour)
        panel.set_title(plain(str(title)), size=10, y=1.0)
        panel.set(xlabel="age (h)", ylabel="Brier skill", xticks=own.lead_hours.dropna().unique())
    for unused in axes.flat[len(by_event) :]:
        unused.remove()
    axes[0, 0].legend(fontsize=7)
    return figure


def _curves(verification: Verification, events: list[int]) -> Figure:
    figure, axes = panels((len(events) + 1) // 2, 4, height=2.9)
    own = next(iter(verification.probabilities))
    for k, (left, right) in zip(events, axes.reshape(-1, 2), strict=False):
        observed, top = verification.observed[..., k], 0.0
        models = zip(COLOURS, verification.probabilities.items(), strict=False)
        for colour, (name, probability) in models:
            style = {
                "color": colour,
                "lw": 2.0 if name == own else 0.9,
                "zorder": 3 - (name != own),
            }
            forecast, frequency, counts = reliability(probability[..., k], observed)
            for x, y, count in zip(forecast, frequency, counts, strict=True) if name == own else ():
                left.annotate(count, (x, y), (4, -6), textcoords="offset points", size=6)
            top = max([top, *forecast, *frequency])
            left.plot(forecast, frequency, ".-", label=name, **style)
            right.plot(*Contingency.of(probability[..., k], observed).roc(), **style)
        area = Contingency.of(verification.own[..., k], observed).roc_area()
        for panel, limit in ((left, top), (right, 1)):
            panel.plot([0, limit], [0, limit], ":", color="black", lw=0.8)
        left.set_title(
            f"{plain(verification.events[k].title)}: {int(np.nansum(observed))} events",
            size=10,
            y=1.0,
        )
        right.set_title(f"ROC, area {area:.2f}", size=10, y=1.0)
        left.set(xlabel="probability", ylabel="observed frequency")
        right.set(xlabel="false-alarm rate", ylabel="hit rate")
    for unused in axes.flat[2 * len(events) :]:
        unused.remove()
    axes[0, 1].legend(*axes[0, 0].get_legend_handles_labels(), fontsize=7, loc="lower right")
    return figure
