"""Ways to measure distance between positions on a grid."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from isotach.geo.grid import EARTH_RADIUS_KM, Grid


class Geometry(ABC):
    """A metric on a grid's domain. Positions are rows of float64 coordinates."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    @abstractmethod
    def positions(self, lat: np.ndarray, lon: np.ndarray) -> Tensor:
        """Coordinates of places given in degrees, (places, dimensions)."""

    @abstractmethod
    def distance(self, first: Tensor, second: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """All distances between (..., a, dimensions) and (..., b, dimensions), as (..., a, b)."""

    def grid_positions(self) -> Tensor:
        return self.positions(*self.grid.points())


class Sphere(Geometry):
    """Great-circle distance in km. Positions are unit vectors, which have no pole or seam."""

    def positions(self, lat: np.ndarray, lon: np.ndarray) -> Tensor:
        lat, lon = np.deg2rad(lat), np.deg2rad(lon)
        vectors = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        return torch.from_numpy(np.stack(vectors, -1))

    def distance(self, first: Tensor, second: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        # Only the subtraction needs float64: it is what tells close places apart.
        haversine = ((first / -2) @ second.mT).add_(0.5).to(dtype)
        return haversine.clamp_(0, 1).sqrt_().asin_().mul_(2 * EARTH_RADIUS_KM)


class CellGrid(Geometry):
    """Euclidean distance in grid cells, periodic in longitude if the grid is."""

    def positions(self, lat: np.ndarray, lon: np.ndarray) -> Tensor:
        return torch.from_numpy(np.stack(self.grid.locate(lat, lon), -1))

    def distance(self, first: Tensor, second: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        rows, columns = (first[..., :, None, k] - second[..., None, :, k] for k in (0, 1))
        if self.grid.wraps:
            columns = torch.minimum(columns.abs_(), self.grid.shape[1] - columns.abs_())
        return torch.hypot(rows, columns).to(dtype)
