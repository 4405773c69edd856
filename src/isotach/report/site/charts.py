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
from scipy.interpolate import make_interp_spline
from torch import Tensor

from isotach.data.layout import Channel, Layout
from isotach.data.meaning import conversion, quantity
from isotach.errors import InputError
from isotach.geo.coastlines import coastlines
from isotach.maptyping.model import TypingModel

WIDTH = 600
SMOOTH_POINTS = 22
MOST_CONTOURS = 40
LABEL_ROOM = 75, 34  # across and down
SPOKEN_UNITS = {"pressure": "hPa", "height": "m", "temperature": "°C"}


class Chart(NamedTuple):
    bands: list[tuple[str, str]]  # colour, path
    dashes: str
    centres: list[tuple[str, int, int]]  # H or L, x, y
    labels: list[tuple[str, int, int, bool]]  # a contour's value, x, y, and whether it is dashed


class Shown(NamedTuple):
    """A channel as a forecaster names it. Its values × factor + offset are in `units`."""

    title: str
    units: str
    factor: float
    offset: float

    @classmethod
    def of(cls, channel: Channel, layout: Layout) -> Shown:
        meaning = quantity(channel.variable, channel.attrs, channel.level is not None)
        title = meaning or channel.attrs.get("long_name", channel.variable)
        if channel.level is not None:
            units = layout.level_attrs.get("units", "hPa")
            in_hpa = units in ("Pa", "millibar", "millibars", "mb", "mbar")
            level = channel.level / 100 if units == "Pa" else channel.level
            title = f"{level:g} {'hPa' if in_hpa else units} {title}"
        kind = "pressure" if channel.units == "Pa" else (meaning or "").rpartition(" ")[2]
        units = SPOKEN_UNITS.get(kind, channel.units)
        try:
            return cls(title, units, *conversion(title, channel.units, units, kind == "height"))
        except InputError:
            return cls(title, channel.units, 1, 0)


class Charts:
    """One domain's projection, and one colour scale for all its types."""

    def __init__(self, model: TypingModel) -> None:
        layout = model.summary.layout
        self.grid = grid = layout.grid
        self.width, self.middle = WIDTH, float(grid.eastward.mean())
        shrink = max(np.cos(np.deg2rad(grid.lat.mean())), 0.2)
        self.height = round(WIDTH * np.ptp(grid.lat) / (np.ptp(grid.eastward) * shrink))
        self.channels = [Shown.of(layout.channels[k], layout) for k in model.shown_channels]
        composites = self._converted(model.archive.composites).swapaxes(0, 2)
        self.levels = [
            MaxNLocator(count, steps=[1, 2, 4, 5, 6, 10]).tick_values(
                *np.nanquantile(x, [0.001, 0.999])
            )
            for count, x in zip((14, 10), composites, strict=False)
        ]
        shades = colormaps["PuOr_r"](np.linspace(0.2, 0.8, len(self.levels[0]) - 1))
        self.colours = [to_hex(shade) for shade in shades]
        self.y, self.x = (np.linspace(0, size, SMOOTH_POINTS) for size in (self.height, self.width))
        self.down = _spline(grid.lat, np.linspace(grid.lat[-1], grid.lat[0], SMOOTH_POINTS))
        self.across = _spline(east := grid.eastward, np.linspace(east[0], east[-1], SMOOTH_POINTS))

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

    def chart(self, fields: Tensor) -> Chart:
        """The first field as coloured bands, with its extremes; any second as dashed lines."""
        smooth, x, y = self.down @ self._converted(fields) @ self.across.T, self.x, self.y
        first = contour_generator(x, y, smooth[0], fill_type="OuterOffset")
        (lowest, step), bands = (self.levels[0][0], np.diff(self.levels[0])[0]), []
        levels = self._levels(0, smooth[0])
        for low in [np.floor(smooth[0].min() / step) * step, *levels]:
            # Each band is painted over the last, so only its lower edge is traced.
            shapes = zip(*first.filled(low - 1e-9 * step, np.inf), strict=True)
            rings = [ring for points, ends in shapes for ring in np.split(points, ends[1:-1])]
            shade = min(max(round((low - lowest) / step), 0), len(self.colours) - 1)
            bands.append((self.colours[shade], _path(rings)))
        extremes = {"L": smooth[0].argmin(), "H": smooth[0].argmax()}
        centres = [
            (
                letter,
                round(x[k % len(x)].clip(30, x[-1] - 30)),
                round(y[k // len(x)].clip(30, y[-1] - 30)),
            )
            for letter, k in extremes.items()
        ]
        contours = [
            (level, np.asarray(line), k > 0)
            for k, field in enumerate(smooth)
            for generator in [contour_generator(x, y, field)]
            for level in self._levels(k, field)
            for line in generator.lines(level)
        ]
        dashes = _path(line for _, line, dashed in contours if dashed)
        return Chart(bands, dashes, centres, self._labels(contours, [one[1:] for one in centres]))

    def _converted(self, fields: Tensor) -> np.ndarray:
        factor, offset = np.array([one[2:] for one in self.channels]).T[..., None, None]
        return fields.cpu().numpy() * factor + offset

    def _levels(self, channel: int, field: np.ndarray) -> np.ndarray:
        """A single day's field goes beyond the types' scale, so its steps go on."""
        step = np.diff(self.levels[channel])[0]
        steps = np.arange(np.floor(field.min() / step) + 1, np.ceil(field.max() / step))
        return steps[:: 1 + len(steps) // MOST_CONTOURS] * step

    def _labels(
        self, contours: list[tuple[float, np.ndarray, bool]], taken: list[tuple[int, int]]
    ) -> list[tuple[str, int, int, bool]]:
        """Each contour's value, at a point on it that has room."""
        labels, (across, down) = [], LABEL_ROOM
        for level, line, dashed in contours:
            for x, y in np.roll(line, len(line) // (3 if dashed else 2), 0)[::2].tolist():
                inside = (
                    across < 2 * x < 2 * self.width - across
                    and down < 2 * y < 2 * self.height - down
                )
                if inside and all(abs(x - u) > across or abs(y - v) > down for u, v in taken):
                    taken.append((round(x), round(y)))
                    labels.append((f"{level + 0:.6g}", *taken[-1], dashed))
                    break
        return labels


def _spline(given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The matrix that interpolates from one axis to the other."""
    return make_interp_spline(given, np.eye(len(given)), k=min(3, len(given) - 1))(wanted)


def _path(lines: Iterable[np.ndarray], digits: int = 0) -> str:
    rounded = (line.round(digits) if digits else line.round().astype(int) for line in lines)
    return "".join("M" + " ".join(map(str, line.ravel().tolist())) for line in rounded)
