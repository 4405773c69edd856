"""The two kinds of figure that reports are made of: grids of curves and grids of maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from isotach.geo.coastlines import coastlines
from isotach.geo.grid import Grid, degrees_text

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
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def map_rows(grid: Grid, rows: Mapping[str, Mapping[str, np.ndarray]], units: str) -> Figure:
    """Maps by row and column. Columns named error or spread get scales of their own."""
    columns = len(next(iter(rows.values())))
    lon_span, lat_span = np.ptp(grid.eastward), np.ptp(grid.lat)
    shrink = 1.0 if grid.wraps else np.cos(np.deg2rad(grid.lat.mean()))
    shape = float(np.clip(lat_span / (lon_span * shrink), 0.4, 1.1))
    height = 0.85 * WIDTH / columns * shape + 1.05
    figure = Figure((WIDTH, len(rows) * height + 0.2))
    total, lines = figure.get_figheight(), coastlines(grid.eastward.mean())
    for j, (row_name, fields) in enumerate(rows.items()):
        values = [field for name, field in fields.items() if not name.endswith(("error", "spread"))]
        for i, (name, field) in enumerate(fields.items()):
            left, width = (i + 0.13) / columns, 0.83 / columns
            bottom = 1 - (j + 1) * height / total
            panel = figure.add_axes((left, bottom + 0.72 / total, width, (height - 1.05) / total))
            mesh = panel.pcolormesh(grid.eastward, grid.lat, field, **_scale(name, field, values))
            _decorate(panel, plain(f"{name}, {row_name}" if row_name else name), lines)
            bar = figure.add_axes((left, bottom + 0.34 / total, 0.85 * width, 0.09 / total))
            figure.colorbar(mesh, bar, orientation="horizontal", ticks=MaxNLocator(4), format="%g")
            bar.tick_params(labelsize=8)
            bar.text(1.02, 0.5, plain(units), va="center", size=8, transform=bar.transAxes)
    return figure


def _scale(name: str, field: np.ndarray, values: list[np.ndarray]) -> dict[str, Any]:
    limit = np.quantile(abs(field), 0.995) or 1.0
    if name.endswith("error"):
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if name.endswith("spread"):
        return {"cmap": "Oranges", "vmin": 0, "vmax": limit}
    low, high = np.quantile(values, [0.002, 0.998])
    return {"cmap": "viridis", "vmin": low, "vmax": high}


def _decorate(panel: Axes, title: str, coasts: np.ndarray) -> None:
    panel.set_title(title, size=10, y=1.0)
    panel.tick_params(labelsize=7)
    panel.locator_params(nbins=6, steps=[1, 1.5, 3, 6, 10])
    panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: degrees_text(x, "EW")))
    panel.yaxis.set_major_formatter(FuncFormatter(lambda y, _: degrees_text(y, "NS")))
    panel.plot(*coasts.T, color="black", linewidth=0.4, scalex=False, scaley=False)
