"""Weather maps as SVG paths. A run needs hundreds, and matplotlib takes 50 ms for each."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from contourpy import contour_generator
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.interpolate import RectBivariateSpline

from isotach.geo.coastlines import coastlines
from isotach.maptyping.model import TypingModel

WIDTH = 600
SMOOTH_POINTS = 22


class Chart(NamedTuple):
    bands: list[tuple[str, str]]  # colour, path
    dashes: str
    centres: list[tuple[str, float, float]]  # H or L, x, y


class Charts:
    """One domain's projection, and one colour scale for all its types."""

    def __init__(self, model: TypingModel) -> None:
        self.grid = grid = model.summary.layout.grid
        self.width, self.middle = WIDTH, float(grid.eastward.mean())
        shrink = max(np.cos(np.deg2rad(grid.lat.mean())), 0.2)
        self.height = round(WIDTH * np.ptp(grid.lat) / (np.ptp(grid.eastward) * shrink))
        self.channels = [model.summary.layout.channels[k] for k in model.shown_channels]
        self.levels = [
            MaxNLocator(count).tick_values(*np.nanquantile(composites, [0.001, 0.999]))
            for count, composites in zip((14, 9), model.archive.composites.unbind(2), strict=False)
        ]
        shades = colormaps["PuOr_r"](np.linspace(0.2, 0.8, len(self.levels[0]) - 1))
        self.colours = [to_hex(shade) for shade in shades]

    def project(self, lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
        lon = self.middle + (np.asarray(lon) - self.middle + 180) % 360 - 180
        x = (lon - self.grid.eastward[0]) / np.ptp(self.grid.eastward) * self.width
        y = (self.grid.lat[-1] - np.asarray(lat)) / np.ptp(self.grid.lat) * self.height
        return np.stack([x, y], -1)

    @cached_property
    def coast(self) -> str:
        lon, lat = coastlines(self.middle).T
        points = self.project(lat, lon)
        x, y = points.T
        near = (x > -80) & (x < self.width + 80) & (y > -80) & (y < self.height + 80)
        runs = np.split(np.arange(len(near)), np.flatnonzero(np.diff(near)) + 1)
        return _path((points[run] for run in runs if near[run[0]]), digits=1)

    def chart(self, fields: np.ndarray) -> Chart:
        """The first field as coloured bands, with its extremes; any second as dashed lines."""
        y, x = (np.linspace(0, size, SMOOTH_POINTS) for size in (self.height, self.width))
        rows = self.project(self.grid.lat, self.grid.lon[0] + 0 * self.grid.lat)[::-1, 1]
        columns = self.project(0 * self.grid.lon, self.grid.eastward)[:, 0]
        orders = {"kx": min(3, len(rows) - 1), "ky": min(3, len(columns) - 1)}
        smooth = [RectBivariateSpline(rows, columns, f[::-1], **orders)(y, x) for f in fields]
        first, *others = (contour_generator(x, y, z, fill_type="OuterOffset") for z in smooth)
        bands = []
        for colour, low in zip(self.colours, [-np.inf, *self.levels[0][1:]], strict=False):
            # Each band is painted over the last, so only its lower edge is traced.
            shapes = zip(*first.filled(max(low, smooth[0].min() - 1), np.inf), strict=True)
            rings = [ring for points, ends in shapes for ring in np.split(points, ends[1:-1])]
            if rings:
                bands.append((colour, _path(rings)))
        lines = [line for g in others for level in self.levels[1] for line in g.lines(level)]
        extremes = {"L": smooth[0].argmin(), "H": smooth[0].argmax()}
        centres = [
            (letter, x[k % len(x)].clip(30, x[-1] - 30), y[k // len(x)].clip(30, y[-1] - 30))
            for letter, k in extremes.items()
        ]
        return Chart(bands, _path(np.asarray(line) for line in lines), centres)


def _path(lines: Iterable[np.ndarray], digits: int = 0) -> str:
    return "".join(
        "M" + " ".join(f"{value:.{digits}f}" for value in line.ravel().tolist()) for line in lines
    )
