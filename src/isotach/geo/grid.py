"""A latitude-longitude grid, global or regional."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from isotach.errors import InputError

EARTH_RADIUS_KM = 6371.0
SAME_DEGREE = 1e-3  # well above the rounding of coordinates stored as float32


@dataclass(frozen=True)
class Grid:
    """Ascending latitudes, and longitudes in eastward order in either convention."""

    lat: np.ndarray
    lon: np.ndarray

    def __post_init__(self) -> None:
        for name in ("lat", "lon"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=np.float64))
        if len(self.lon) < 2 or (len(self.lat) < 2 and not self.wraps):
            raise InputError(
                f"A grid needs at least 2×2 points, or a whole ring, not {self.shape}."
            )

    def __str__(self) -> str:
        return (
            f"{len(self.lat)}×{len(self.lon)}, latitude {self.lat[0]:g} to {self.lat[-1]:g}, "
            f"longitude {self.lon[0]:g} to {self.lon[-1]:g}"
        )

    @property
    def area_text(self) -> str:
        south, north = (degrees_text(lat, "NS") for lat in self.lat[[0, -1]])
        west, east = (degrees_text(lon, "EW") for lon in self.lon[[0, -1]])
        return f"{south} to {north}, {west} to {east}"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lat), len(self.lon)

    @property
    def size(self) -> int:
        return len(self.lat) * len(self.lon)

    @property
    def spacing(self) -> tuple[float, float]:
        """Degrees between rows, and between columns."""
        columns = float(np.diff(self.eastward).mean())
        return float(np.diff(self.lat).mean()) if len(self.lat) > 1 else columns, columns

    @property
    def row_spacing_km(self) -> float:
        return float(np.deg2rad(self.spacing[0]) * EARTH_RADIUS_KM)

    @cached_property
    def eastward(self) -> np.ndarray:
        """The longitudes with no jump at 0° or 180°."""
        return self.lon[0] + (self.lon - self.lon[0]) % 360

    @property
    def wraps(self) -> bool:
        """Whether the last column lies next to the first."""
        closing_gap = self.eastward[0] + 360 - self.eastward[-1]
        return bool(closing_gap < 1.5 * np.diff(self.eastward).max())

    @property
    def reaches_poles(self) -> tuple[bool, bool]:
        """Whether the first and the last row go round the south and the north pole."""
        step = np.diff(self.lat).max(initial=0) + SAME_DEGREE
        south, north = bool(self.lat[0] < step - 90), bool(self.lat[-1] > 90 - step)
        return self.wraps and south, self.wraps and north

    @cached_property
    def cell_areas(self) -> np.ndarray:
        """Areas in km², (lat, lon). Cells end midway to their neighbours, or at a pole."""
        ring = self.lat[0] + np.array([-0.5, 0.5]) * self.spacing[0]
        edges = _cell_edges(self.lat) if len(self.lat) > 1 else ring
        bands = np.diff(np.sin(np.deg2rad(edges.clip(-90, 90))))
        widths = np.deg2rad(np.diff(_cell_edges(self.eastward)))
        return EARTH_RADIUS_KM**2 * np.outer(bands, widths)

    def area_weights(self) -> Tensor:
        """Cell areas with a mean of one, (lat, lon)."""
        return torch.tensor(self.cell_areas / self.cell_areas.mean(), dtype=torch.float32)

    def matches(self, other: Grid) -> bool:
        """Whether the same points come in the same order, in either longitude convention."""
        if self.shape != other.shape:
            return False
        apart = np.concatenate([self.lat - other.lat, (self.lon - other.lon + 180) % 360 - 180])
        return bool(abs(apart).max() < SAME_DEGREE)

    def widened(self) -> Grid:
        """With one more row and column on every side that has room for it."""
        lat, lon = (np.pad(x, 1, "reflect", reflect_type="odd") for x in (self.lat, self.eastward))
        return Grid(lat[abs(lat) <= 90], lon if np.ptp(lon) < 360 else self.lon)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Latitude and longitude of every point, row by row."""
        lat, lon = np.meshgrid(self.lat, self.lon, indexing="ij")
        return lat.ravel(), lon.ravel()

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional row and column of each position, NaN outside the grid."""
        columns = np.append(self.eastward, self.lon[0] + 360) if self.wraps else self.eastward
        west = columns[0] - SAME_DEGREE
        south, north = self.reaches_poles
        lat = np.where(abs(lat) <= 90, lat, np.nan)
        # A polar cap beyond the last row belongs to that row.
        lat = lat.clip(self.lat[0] if south else -90, self.lat[-1] if north else 90)
        return _position(lat, self.lat), _position(west + (lon - west) % 360, columns)

    def nearest(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """The flat index of the grid point that is nearest to each position."""
        corners, weights = self.bilinear(lat, lon)
        return corners[np.arange(len(corners)), weights.argmax(1)]

    def bilinear(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Flat indices and weights, each (positions, 4), that interpolate to the positions."""
        row, column = self.locate(lat, lon)
        outside = np.isnan(row + column)
        if outside.any():
            first = outside.argmax()
            raise InputError(
                f"{outside.sum()} positions lie outside the grid ({self}); "
                f"the first is at latitude {lat[first]:g}, longitude {lon[first]:g}."
            )
        rows, columns = self.shape
        south, west = row.astype(int), column.astype(int)
        north, east = np.minimum(south + 1, rows - 1), (west + 1) % columns
        up, right = row - south, column - west
        corners = [j * columns + i for j in (south, north) for i in (west % columns, east)]
        weights = [a * b for a in (1 - up, up) for b in (1 - right, right)]
        return np.stack(corners, 1), np.stack(weights, 1)


def degrees_text(value: float, sides: str) -> str:
    value = (value + 180) % 360 - 180
    return f"{abs(value):.4g}°" + ("" if value % 180 == 0 else sides[int(value < 0)])


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (extended[1:] + extended[:-1]) / 2


def _position(values: np.ndarray, axis: np.ndarray) -> np.ndarray:
    inside = (values >= axis[0] - SAME_DEGREE) & (values <= axis[-1] + SAME_DEGREE)
    return np.where(inside, np.interp(values, axis, np.arange(len(axis))), np.nan)
