"""Comparisons of runs, as tables and as a page with a scorecard and curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from isotach.report.curves import COLOURS, WIDTH, panels, plain
from isotach.report.page import SIMULATED_LABEL, Cell, Report, Table
from isotach.report.tables import METRIC_TITLES, as_csv, interval_text, number
from isotach.report.text_tables import latex, markdown
from isotach.scores.comparison import SIGNIFICANT
from isotach.scores.table import BEST

MOST_ROWS, MOST_COLUMNS, MOST_CURVES = 30, 12, 12
MOST_DRAWN = 4  # comparisons that get sentences and figures
SCALED = "rmse", "mae", "crps"  # as a retrieval's means over its variables
LEGEND = (
    "The best in each column is bold. * marks a lead over the runner-up that is significant at "
    "5%, by a paired block bootstrap."
)


@dataclass(frozen=True)
class Comparison:
    """Runs that were scored on the same data."""

    about: dict[str, str]  # what sets that data apart from the other comparisons'
    settings: pd.DataFrame  # those that differ, for each group of seeds
    scores: pd.DataFrame
    runs: int
    simulated: bool
    subject: str  # the job and its data
    pages: dict[int, str]  # the report of each group's first run, seen from the comparison's page

    @property
    def title(self) -> str:
        about = "".join(f", {name}={value}" for name, value in self.about.items())
        title = f"{self.subject}: {self.runs} run{'s' * (self.runs > 1)}{about}"
        return title + f" ({SIMULATED_LABEL})" * self.simulated

    def labelled_scores(self) -> pd.DataFrame:
        """The scores, each with its settings and the number of its line."""
        scores = self.scores.merge(
            self.settings, "left", left_on="group", right_index=True, suffixes=("", "_setting")
        )
        scores.loc[scores.constant, self.settings.columns.intersection(scores.columns)] = ""
        line = [scores.baseline, scores.model, scores.group.mask(scores.constant, -1)]
        return scores.assign(line=scores.groupby(line, sort=False).ngroup())

    def table(self) -> Table:
        scores = self.labelled_scores().query("shown")
        scores = scores.assign(
            title=column_titles(scores), seeds=scores.seeds.mask(scores.constant, 1)
        )
        labels = ["model", *self.settings, *["seeds"] * bool((scores.seeds > 1).any())]
        columns = scores.drop_duplicates("column").sort_values("column")
        has_rivals = scores.line.nunique() > 1
        rows: dict[int, tuple[list[Cell], dict[int, Cell]]] = {}
        for one in scores.to_dict("records"):
            model = Cell(
                one["model"], "baseline" * one["baseline"], link=self.pages.get(one["group"], "")
            )
            _, cells = rows.setdefault(
                one["line"], ([model, *(Cell(str(one[k])) for k in labels[1:])], {})
            )
            text = number(one["value"]) + "*" * (one["p_value"] < SIGNIFICANT)
            cells[one["column"]] = Cell(text, interval_text(one), one["best"] and has_rivals)
        lines = [
            [*first, *(own.get(k, Cell("")) for k in columns.column)]
            for first, own in rows.values()
        ]
        return Table(self.title, [*labels, *columns.title], lines, len(labels))

    def answer(self) -> list[str]:
        """Which entry leads in the first column, and in how many of the others."""
        scores = _named_lines(self).query("shown").dropna(subset="shortfall")
        scores = scores[scores.groupby("column").line.transform("nunique") > 1]
        if scores.empty:
            return []
        first = scores[scores.column == scores.column.min()].nsmallest(2, "shortfall")
        leader, second = first.assign(title=column_titles(first)).itertuples()
        verdict = "significant" if leader.p_value < SIGNIFICANT else "not shown to be significant"
        subject = self.subject[0].lower() + self.subject[1:]
        sentences = [
            f"In {subject}{f' ({SIMULATED_LABEL})' * self.simulated}, the best {leader.title} is "
            f"{number(leader.value)}, of {leader.name}.",
            f"The next is {number(second.value)}, of {second.name}, and the lead is {verdict}.",
        ]
        wins, columns = scores.best[scores.line == leader.line].sum(), scores.column.nunique()
        return sentences + [f"The leader is best in {wins} of {columns} columns."] * (columns > 1)


def column_titles(scores: pd.DataFrame) -> pd.Series:
    def part(name: str, form: str) -> pd.Series:
        values = scores[name].astype(object).fillna("").replace({0: "", "1": ""})
        return values.map(lambda value: form.format(value) if value != "" else "")

    titles = scores.metric.map(lambda name: name if "_" in name else METRIC_TITLES.get(name, name))
    titles = titles.replace("spread_ratio", "spread/error").str.replace("_", " ")
    # A lead says that it is a forecast, and an estimate is the only stage that has no name.
    stages = part("stage", "{} ").replace({"forecast ": "", "estimate ": ""})
    titles = titles.mask(
        (scores.variable.fillna("") == "")
        & (scores.stage == "estimate")
        & scores.metric.isin(SCALED),
        "scaled " + titles,
    )
    parts = (
        part("event", " {}"),
        part("lead_hours", " {:g} h"),
        part("units", " ({})"),
    )
    return stages + part("variable", "{} ") + titles + parts[0] + parts[1] + parts[2]


def comparison_report(comparisons: Sequence[Comparison], figures: bool = True) -> Report:
    report = Report("Comparison", False, {}, folded=False, legend=LEGEND)
    report.resampling = "the spread of the seeds or, for one seed, a bootstrap over its cases"
    report.answer = [
        text for comparison in comparisons[:MOST_DRAWN] for text in comparison.answer()
    ]
    if len(comparisons) > 1:
        report.notes.append(
            "Each table has its own test data, so its runs are ranked on their own."
        )
    for comparison in comparisons:
        report.tables.append(comparison.table())
    for comparison in comparisons[:MOST_DRAWN] if figures else ():
        scores, title = _named_lines(comparison), comparison.title
        for caption, figure in (*_scorecards(scores), *_curves(scores, comparison)):
            report.add_figure(f"{caption}: {title}", figure, comparison.simulated)
    return report


def comparison_files(comparisons: Sequence[Comparison]) -> Iterator[tuple[str, str]]:
    report = comparison_report(comparisons)
    yield "comparison.html", report.html()
    yield (
        "comparison.md",
        "\n".join([*map(markdown, report.tables), LEGEND.replace("*", r"\*"), ""]),
    )
    tables = (latex(x, f"comparison{k}", LEGEND) for k, x in enumerate(report.tables, 1))
    yield "comparison.tex", "\n".join(["% It needs the packages booktabs and graphicx.", *tables])
    yield "comparison.csv", comparison_csv(comparisons)


def comparison_csv(comparisons: Sequence[Comparison]) -> str:
    scores = pd.concat([one.labelled_scores().assign(table=one.title) for one in comparisons])
    inner = ["group", "line", "column", "spread", "shortfall", "shown", "constant"]
    settings = list(dict.fromkeys(name for one in comparisons for name in one.settings))
    first = ["table", "model", "baseline", *settings]
    scores = scores.assign(lead_hours=scores.lead_hours.mask(scores.lead_hours == 0))
    return as_csv(scores[first + [name for name in scores if name not in first + inner]])


def _named_lines(comparison: Comparison) -> pd.DataFrame:
    scores = comparison.labelled_scores()
    lines = scores.drop_duplicates("line").set_index("line")
    names = lines.model.copy()
    for setting in comparison.settings:
        short = setting.rpartition(".")[2]
        names += lines[setting].map(lambda value, k=short: value and f" {k}={value[-20:]}")
    return scores.assign(name=scores.line.map(names))


def _scorecards(scores: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    shown = scores[scores.shown & scores.shortfall.notna()]
    columns, lines = shown.column.unique(), shown.line.nunique()
    caption = "Scorecard" + f" of the best {MOST_ROWS} of {lines} entries" * (lines > MOST_ROWS)
    for first in range(0, len(columns), MOST_COLUMNS) if lines > 1 else ():
        part = shown[shown.column.isin(columns[first : first + MOST_COLUMNS])]
        yield caption + ", continued" * bool(first), _scorecard(part)


def _scorecard(shown: pd.DataFrame) -> Figure:
    """How far each entry is behind the best, for the entries that rank highest on average."""
    best = shown.groupby("column").shortfall.transform("min")
    scale = best.abs().clip(lower=1e-12).mask(shown.metric.map(BEST).isin([0, 1]), 1)
    shown = shown.assign(behind=100 * (shown.shortfall - best) / scale, title=column_titles(shown))
    card = shown.pivot_table("behind", "line", "column")
    card = card.loc[card.rank().mean(axis=1).sort_values().index[:MOST_ROWS]]
    names = shown.groupby("line").name.first()[card.index].str[:60].map(plain)
    height = 1.5 + 0.3 * len(card)
    figure = Figure((WIDTH, height))
    left = 0.03 + 0.0065 * names.str.len().max()
    width = min(0.88 - left, 0.13 * card.shape[1])
    panel = figure.add_axes((left, 0.3 / height, width, 1 - 1.5 / height))
    panel.imshow(card, cmap="Oranges", vmin=0, vmax=80, aspect="auto")
    for (row, column), value in np.ndenumerate(card.to_numpy()):
        text = "" if np.isnan(value) else "best" if value == 0 else f"{value:.{int(value < 10)}f}%"
        panel.text(
            column, row, text, ha="center", va="center", size=8, c="w" if value > 50 else "k"
        )
    titles = shown.groupby("column").title.first()[card.columns].map(plain)
    panel.set_xticks(range(card.shape[1]), titles, rotation=30, ha="left", size=8)
    panel.set_yticks(range(len(card)), names, size=8)
    panel.tick_params(top=False, bottom=False, labeltop=True, labelbottom=False, left=False)
    panel.set_xlabel("behind the best in the column", size=9)
    return figure


def _curves(scores: pd.DataFrame, comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    first = scores[scores.shown].iloc[:1]
    if first.empty:
        return
    kind = ["variable", "metric", "event", "units"]
    by_lead = scores[scores.lead_hours > 0].merge(first[kind])
    if by_lead.lead_hours.nunique() > 1:
        figure, axes = panels(1, 2, height=3.6)
        leaders = by_lead.groupby("line").shortfall.mean().nsmallest(MOST_CURVES).index
        for k, (_, line) in enumerate(by_lead[by_lead.line.isin(leaders)].groupby("line")):
            label = plain(line.name.iloc[0][:70])
            axes[0, 0].plot(line.lead_hours, line.value, **_style(k), label=label)
        title = column_titles(first.assign(lead_hours=0)).iloc[0]
        axes[0, 0].set(xlabel="lead (h)", ylabel=plain(title))
        yield "By lead", _with_legend(figure, axes[0])
    own = scores[(scores.column == first.column.iloc[0]) & ~scores.baseline]
    numbers = {name: pd.to_numeric(own[name], errors="coerce") for name in comparison.settings}
    numbers = dict([(name, x) for name, x in numbers.items() if x.nunique() > 1][:3])
    if numbers:
        figure, axes = panels(1, len(numbers) + 1, height=3.2)
        for (name, x), panel in zip(numbers.items(), axes[0], strict=False):
            for k, (model, points) in enumerate(own.groupby("model", sort=False)):
                lowest = points.loc[points.shortfall.groupby(x).idxmin()]
                panel.plot(x[points.index], points.value, ".", color=_style(k)["color"], alpha=0.4)
                panel.plot(x[lowest.index], lowest.value, **_style(k), label=plain(model))
            panel.set(xlabel=plain(name), xscale="log" if x.max() > 30 * x.min() > 0 else "linear")
            if own.value.max() > 5 * own.value.min() > 0:
                panel.set_yscale("log")
        axes[0, 0].set_ylabel(plain(column_titles(first).iloc[0]))
        yield "By setting, with a line through the best", _with_legend(figure, axes[0])


def _style(number: int) -> dict:
    turn, colour = divmod(number, len(COLOURS))
    return {"color": COLOURS[colour], "marker": ".", "linestyle": "--" if turn % 2 else "-"}


def _with_legend(figure: Figure, axes: np.ndarray) -> Figure:
    axes[-1].axis("off")
    axes[-1].legend(
        *axes[0].get_legend_handles_labels(), loc="upper left", frameon=False, fontsize=8
    )
    return figure
