"""Lay rows of the scores table out for reading."""

import numpy as np
import pandas as pd

from isotach.report.page import Cell, Table

METRIC_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "acc": "ACC",
    "crps": "CRPS",
    "spread_ratio": "spread/error",
}
IDEALS = {"acc": 1.0, "bss": 1.0, "spread_ratio": 1.0}  # 0 for all others


def with_units(name: str, units: str) -> str:
    return name if units in ("", "1") else f"{name} ({units})"


def number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"


def pivot(
    title: str, scores: pd.DataFrame, rows: list[str], column: str, *, in_terminal: bool = True
) -> Table:
    """One line for each value of `rows`. Lines that share any variable are rivals."""
    scores = scores.reset_index(drop=True)
    shortfall = (scores.value - scores.metric.map(IDEALS).fillna(0)).abs()
    best = shortfall == shortfall.groupby([scores.variable.map(str), scores[column]]).transform(
        "min"
    )
    header = list(scores[column].unique())
    lines = []
    for labels, line in scores.assign(best=best).groupby(rows, sort=False):
        cells = {
            score[column]: Cell(number(score["value"]), _interval(score), score["best"])
            for score in line.to_dict("records")
        }
        lines.append([*map(Cell, map(str, labels)), *(cells.get(k, Cell("")) for k in header)])
    return Table(title, [*rows, *header], lines, len(rows), in_terminal)


def _interval(score: dict) -> str:
    return "" if np.isnan(score["low"]) else f"{number(score['low'])} to {number(score['high'])}"
