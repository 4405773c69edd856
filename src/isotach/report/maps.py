"""Grids of maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from isotach.geo.coastlines import coastlines
from isotach.geo.grid import Grid, degrees_text
from isotach.report.curves import WIDTH, plain

CLIPPED = "neither", "min", "max", "both"
KINDS = {"error": "error", "spread": "spread", "RMSE": "spread"}  # by a title's last word


def map_rows(
    grid: Grid, rows: Sequence[Mapping[str, np.ndarray]], units: str, on_earth: bool = True
) -> Figure:
    """Rows of titled maps. Those in a row share a scale, apart from inputs, errors and spreads."""
    columns = max(3, *map(len, rows))
    lon_span, lat_span = np.ptp(grid.eastward), np.ptp(grid.lat)
    shrink = 1.0 if grid.wraps else np.cos(np.deg2rad(grid.lat.mean()))
    shape = float(np.clip(lat_span / (lon_span * shrink), 0.4, 1.1))
    height = 0.83 * WIDTH / columns * shape + 1.05
    figure = Figure((WIDTH, len(rows) * height + 0.2))
    total, lines = figure.get_figheight(), coastlines(grid.eastward.mean())
    for j, fields in enumerate(rows):
        for i, (name, field) in enumerate(fields.items()):
            left, width = (i + 0.15) / columns, 0.81 / columns
            bottom = 1 - (j + 1) * height / total
            panel = figure.add_axes((left, bottom + 0.72 / total, width, (height - 1.05) / total))
            scale = _scale(name, fields)
            mesh = panel.pcolormesh(grid.eastward, grid.lat, field, rasterized=True, **scale)
            panel.set_title(plain(name), size=10 if columns < 6 else 8, y=1.0)
            if on_earth:
                decorate(panel, lines, ticks=6 if columns < 4 else 3)
                panel.tick_params(labelleft=columns < 5)
            else:
                panel.set(xticks=[], yticks=[])
            bar = figure.add_axes(
                (left, bottom + 0.34 / total, (0.8 if columns < 6 else 0.68) * width, 0.09 / total)
            )
            ticks = MaxNLocator(4 if columns < 4 else 3)
            # A pointed end says that some values lie beyond the colours.
            ends = CLIPPED[(field < scale["vmin"]).any() + 2 * (field > scale["vmax"]).any()]
            figure.colorbar(
                mesh, bar, orientation="horizontal", ticks=ticks, format="%g", extend=ends
            )
            bar.tick_params(labelsize=8)
            own_units = "" if _kind(name) == "input" else plain(units)
            bar.text(1.07, 0.5, own_units, va="center", size=8, transform=bar.transAxes)
    return figure


def _kind(title: str) -> str:
    words = title.partition(",")[0].split()
    return "input" if words[0] == "input" else KINDS.get(words[-1], "")


def _scale(title: str, row: Mapping[str, np.ndarray]) -> dict[str, Any]:
    kind = _kind(title)
    values = np.array([field for name, field in row.items() if _kind(name) == kind])
    limit = np.nanquantile(abs(values), 0.995) or 1.0
    if kind == "error":
        return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if kind == "spread":
        return {"cmap": "Oranges", "vmin": 0, "vmax": limit}
    low, high = np.nanquantile(values, [0.002, 0.998])
    colours = colormaps["Greys" if "infrared" in title else "viridis"].with_extremes(bad="#f3c9dd")
    return {"cmap": colours, "vmin": low, "vmax": high}


def decorate(panel: Axes, coasts: np.ndarray, ticks: int) -> None:
    panel.tick_params(labelsize=7)
    panel.locator_params(nbins=ticks, steps=[1, 1.5, 3, 6, 10])
    panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: degrees_text(x, "EW")))
    panel.yaxis.set_major_formatter(FuncFormatter(lambda y, _: degrees_text(y, "NS")))
    panel.set(xlim=panel.get_xlim(), ylim=panel.get_ylim())  # the coasts must not widen the map
    panel.plot(*coasts.T, color="black", linewidth=0.4)
