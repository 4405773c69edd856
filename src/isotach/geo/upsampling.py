"""From a coarse grid to a fine one, whose points may lie anywhere in the coarse cells."""

import numpy as np
import torch
from torch import Tensor

from isotach.errors import InputError
from isotach.geo.grid import SAME_DEGREE, Grid

SHARPNESS = -0.75  # of the cubic kernel (Keys 1981), as in PyTorch and OpenCV


class Upsampling:
    """Beyond the outermost centres of the coarse grid, its edge repeats itself."""

    def __init__(self, coarse: Grid, fine: Grid) -> None:
        self.positions = positions_in(coarse, fine.lat, fine.lon)
        if any(np.isnan(along).any() for along in self.positions):
            raise InputError(
                f"The coarse grid ({coarse}) does not cover the fine one ({fine}). Cut a data.box."
            )
        self.coarse_shape, self.wraps = coarse.shape, (False, coarse.wraps)

    def __call__(self, coarse: Tensor, rows: np.ndarray, columns: np.ndarray, kind: str) -> Tensor:
        """(patch or 1, channel, lat, lon) → "bilinear" or "bicubic" on each patch's own points."""
        north, east = (
            self._weights(axis, index, kind).to(coarse)[:, None]
            for axis, index in enumerate((rows, columns))
        )
        mean = coarse.mean((2, 3), keepdim=True)  # taken out first, to spare float32
        return mean + north @ (coarse - mean) @ east.mT

    def offsets(self, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        """Where each point lies in its coarse cell, from −½ to ½, (patch, 2, y, x)."""
        north, east = self.positions[0][rows][:, :, None], self.positions[1][columns][:, None]
        places = np.stack(np.broadcast_arrays(north, east), 1)
        return torch.from_numpy((places + 0.5 + SAME_DEGREE) % 1 - 0.5).float()

    def _weights(self, axis: int, index: np.ndarray, kind: str) -> Tensor:
        """(patch, fine point, coarse point)."""
        places, size = torch.from_numpy(self.positions[axis][index])[..., None], self.coarse_shape
        near = places.floor().long() + torch.arange(-1, 3)
        weights = KERNELS[kind]((places - near).abs())
        near = near % size[axis] if self.wraps[axis] else near.clamp(0, size[axis] - 1)
        return weights.new_zeros(*index.shape, size[axis]).scatter_add_(-1, near, weights)


def _cubic(x: Tensor, a: float = SHARPNESS) -> Tensor:
    return torch.where(x < 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))


KERNELS = {"bilinear": lambda x: (1 - x).clamp(min=0), "bicubic": _cubic}


def positions_in(coarse: Grid, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fractional row of each latitude and column of each longitude; NaN beyond the cells."""
    west = coarse.lon[0] - coarse.spacing[1] / 2 - SAME_DEGREE
    south, north = coarse.reaches_poles  # a polar cap belongs to the last row
    rows = _along(lat, coarse.lat, (1 if south else 0.5, 1 if north else 0.5))
    return rows, _along(west + (lon - west) % 360, coarse.eastward, (0.5, 0.5))


def _along(values: np.ndarray, centres: np.ndarray, reach: tuple[float, float]) -> np.ndarray:
    extended = np.pad(centres, 2, "reflect", reflect_type="odd")
    places = np.interp(values, extended, np.arange(-2, len(centres) + 2))
    inside = (places > -reach[0] - 0.01) & (places < len(centres) - 1 + reach[1] + 0.01)
    return np.where(inside, places, np.nan)


def coarsened(grid: Grid, factor: int) -> Grid:
    """The centres of blocks of `factor` × `factor` points, which must fill the grid."""
    return Grid(*(axis.reshape(-1, factor).mean(1) for axis in (grid.lat, grid.eastward)))


def points_under(coarse: Grid, fine: Grid, extended: bool) -> Grid:
    """The points of `fine` in the coarse cells. If `extended`, its rows and columns go on."""
    lat, lon = fine.lat, fine.eastward
    if extended:
        rows, columns = fine.spacing
        steps = rows * np.arange(1, 180 / rows + 1)
        lat = np.concatenate([lat[0] - steps[::-1], lat, lat[-1] + steps])
        lat = lat[abs(lat) < 90 + SAME_DEGREE].clip(-90, 90)
        # Both ways from the middle of the coarse grid, since the spacing need not divide 360°.
        middle = (coarse.eastward.mean() - lon[0] + 180) % 360 - 180
        count = int((360 + SAME_DEGREE) / columns)
        around = round(middle / columns) + np.arange(count) - count // 2
        lon = lon if fine.wraps else lon[0] + columns * around
    rows_at, columns_at = positions_in(coarse, lat, lon)
    order = np.arange(len(lon)) if coarse.wraps else np.argsort(columns_at)
    lat, lon = lat[np.isfinite(rows_at)], lon[order][np.isfinite(columns_at[order])]
    if min(len(lat), len(lon)) < 2:
        raise InputError(f"The input ({coarse}) lies outside the model's static maps ({fine}).")
    return Grid(lat, (lon + 180) % 360 - 180 if coarse.lon.min() < 0 else lon % 360)
