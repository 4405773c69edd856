"""How a network covers the grid, and the localization that follows from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from isotach.assimilation.localization import LONGEST_CUTOFF_KM
from isotach.geo.geometry import Sphere
from isotach.geo.grid import EARTH_RADIUS_KM, Grid
from isotach.geo.smoothing import Smoother

CUTOFF_PER_RADIUS = 3.64  # where Gaspari-Cohn is nearest to the Gaussian of that radius
# Fitted to SPEEDY's validation period, with the radiosondes.
CUTOFF_PER_GAP, LONGEST_OVER_SHORT, SMOOTHING = 4.0, 2.6, 0.22
UNEVEN = 1.5  # the long cutoff over the short, from which a network is worth two tapers


@dataclass(frozen=True)
class Coverage:
    grid: Grid
    lat: np.ndarray  # of the sites
    lon: np.ndarray

    @cached_property
    def cells(self) -> Tensor:
        """1 where a site is nearest to the grid point, and else 0."""
        cells = torch.zeros(self.grid.size)
        cells[self.grid.nearest(self.lat, self.lon)] = 1
        return cells.view(self.grid.shape)

    @property
    def spacing_km(self) -> float:
        return float(self.grid.cell_areas.sum() / self.cells.sum().item()) ** 0.5

    @property
    def gap_km(self) -> float:
        """A tenth of the area lies farther than this from every site."""
        sphere = Sphere(self.grid)
        chords = KDTree(sphere.positions(self.lat, self.lon)).query(sphere.grid_positions())[0]
        areas = self.grid.cell_areas.ravel()
        chord = np.quantile(chords, 0.9, weights=areas, method="inverted_cdf")
        return float(2 * EARTH_RADIUS_KM * np.arcsin(min(chord / 2, 1)))

    def cutoff_km(self, correlation_km: float) -> float:
        """Sparser observations leave larger errors, so the cutoff grows with their spacing too.

        The power law is a fit to the best cutoffs on validation data of pressure and of wind.
        """
        fitted = 4 * correlation_km ** (1 / 3) * self.spacing_km ** (2 / 3)
        return min(fitted, 20 * correlation_km, LONGEST_CUTOFF_KM)

    def long_cutoff_km(self, cutoff_km: float) -> float | None:
        """For the broad errors that grow in a network's gaps, if it has any."""
        long = min(CUTOFF_PER_GAP * self.gap_km, LONGEST_OVER_SHORT * cutoff_km, LONGEST_CUTOFF_KM)
        return long if long > UNEVEN * cutoff_km else None

    def sparseness(self, cutoff_km: float) -> Tensor:
        """From 1 where no site is near, by 1/2 at the mean density, to 0; (lat, lon)."""
        density = Smoother(self.grid, cutoff_km / CUTOFF_PER_RADIUS)(self.cells).clamp(min=0)
        return 1 / (1 + density / (density * self.grid.area_weights()).mean())
