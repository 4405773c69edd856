"""Lay rows of the scores table out for reading."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from isotach.report.page import Cell, Table
from isotach.scores.table import Best, shortfalls

MOST_COLUMNS = 8
METRIC_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "acc": "ACC",
    "crps": "CRPS",
    "spread_ratio": "spread/error",
    "spread": "spread",
    "withheld_rmse": "RMSE",
    "withheld_crps": "CRPS",
    "innovation_mean": "mean",
    "innovation_rms": "RMS",
    "innovation_ratio": "expected/RMS",
    "bss": "BSS",
    "brier": "Brier",
    "kl": "KL",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "fid": "FID",
    "lpips": "LPIPS",
    "mismatch": "mismatch",
    "spectrum_factor": "spectrum off by",
    "energy": "energy score",
    "fss": "FSS",
    "frequency_bias": "frequency bias",
    "wasserstein": "values off by",
    "gradient_ratio": "sharpness",
}


def with_units(name: str, units: str) -> str:
    return name if units in ("", "1") else f"{name} ({units})"


def number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"


def pivot(
    title: str,
    scores: pd.DataFrame,
    rows: list[str],
    column: str,
    *,
    header: list[str] | None = None,
    absent: str = "",
    in_terminal: bool = True,
    own: Mapping[str, Best] = {},
) -> Table:
    """One line for each value of `rows`. Lines of one variable and one stage compete."""
    scores = scores.reset_index(drop=True)
    shortfall = shortfalls(scores.metric, scores.value, own)
    contest = [scores.variable.map(str), scores[column], *[scores.stage] * ("stage" in rows)]
    best = shortfall == shortfall.groupby(contest).transform("min")
    best &= (scores.metric != "bss") | (scores.value > 0)  # climatology, at 0, may have no line
    header = header or list(scores[column].unique())
    lines = []
    for labels, line in scores.assign(best=best).groupby(rows, sort=False):
        cells = {
            score[column]: Cell(number(score["value"]), interval_text(score), score["best"])
            for score in line.to_dict("records")
        }
        marks = ["baseline" * bool(name == "model" and line.baseline.all()) for name in rows]
        names = map(Cell, map(str, labels), marks, strict=True)
        lines.append([*names, *(cells.get(k, Cell(absent)) for k in header)])
    return Table(title, [*rows, *header], lines, len(rows), in_terminal)


def own_score_tables(scores: pd.DataFrame, own: Mapping[str, Best]) -> Iterator[Table]:
    """A table for each of a user's scores, with a column for each stage or lead."""
    for metric in own:
        rows = scores[scores.metric == metric]
        names = rows.variable.fillna(rows.event).fillna("all")
        when = [
            x.stage if pd.isna(x.lead_hours) else f"{x.lead_hours:g} h" for x in rows.itertuples()
        ]
        rows = rows.assign(
            variable=list(map(with_units, names, rows.units, strict=True)), when=when
        )
        columns = list(dict.fromkeys(when))
        shown = columns[:: -(-len(columns) // MOST_COLUMNS)]
        yield pivot(metric, rows, ["variable", "model"], "when", header=shown, own=own)


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    texts = [name for name in table if pd.api.types.is_string_dtype(table[name].dropna())]
    formula = r"^([=+@\t\r]|-(?![\d.e-]*$))"
    guarded = {name: _guarded(table[name], formula) for name in texts}
    return table.assign(**guarded).to_csv(index=False, float_format="%.7g", lineterminator="\n")


def _guarded(texts: pd.Series, formula: str) -> pd.Series:
    risky = {text: f"'{text}" for text in texts.dropna().unique() if re.match(formula, text)}
    return texts.replace(risky)


def interval_text(score: dict) -> str:
    return "" if np.isnan(score["low"]) else f"{number(score['low'])} to {number(score['high'])}"
