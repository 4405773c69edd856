"""Grids of curves, and the look that all figures share."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

WIDTH = 11.4  # inches
MOST_CHANNELS = 6  # figures show this many; tables show all
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#666666",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)  # told apart with colour blindness


def plain(text: str) -> str:
    """Users' text, with nothing that matplotlib would read as mathematics."""
    return text.replace("$", r"\$")


def panels(rows: int, columns: int, height: float = 2.6) -> tuple[Figure, np.ndarray]:
    # Fixed margins: matplotlib's layout engines would double the time of a report.
    figure = Figure((WIDTH, rows * height + 0.2))
    total = figure.get_figheight()
    margins = {"left": 0.075, "right": 0.985, "top": 1 - 0.35 / total, "bottom": 0.65 / total}
    spacing = {"wspace": 0.27, "hspace": 0.8 / (height - 0.8)}
    figure.subplots_adjust(**margins, **spacing)
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def legend_below(figure: Figure, handles: Iterable[Artist], labels: Iterable[str]) -> None:
    """Inside a panel, it could cover a curve."""
    figure.subplots_adjust(bottom=1 / figure.get_figheight())
    figure.legend(list(handles), list(labels), loc="lower left", ncols=5, frameon=False, fontsize=9)


def lead_curves(panel: Axes, scores: pd.DataFrame, title: str, models: Iterable[str]) -> None:
    """One score against the lead, with its interval. `models` gives each its colour."""
    for colour, name in zip(COLOURS, models, strict=False):
        curve = scores[scores.model == name]
        panel.plot(curve.lead_hours, curve.value, ".-", color=colour, label=plain(name))
        panel.fill_between(curve.lead_hours, curve.low, curve.high, color=colour, alpha=0.15, lw=0)
    panel.set_title(plain(title), size=10, y=1.0)
    panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 1.2, 2.4, 3, 6, 10]))


def loss_curves(losses: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 1, height=3)
    panel, names = axes[0, 0], {"train_loss": "training", "val_loss": "validation"}
    for colour, (name, label) in zip(COLOURS, names.items(), strict=False):
        if name in losses:
            curve = losses.dropna(subset=name)
            panel.plot(curve.epoch + 1, curve[name], ".-", color=colour, label=label)
    panel.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    if panel.lines:
        panel.legend(frameon=False)
    return figure
