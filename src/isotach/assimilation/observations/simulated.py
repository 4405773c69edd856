"""Simulated observations: noisy samples of a known truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from isotach.assimilation.observations.vector import Observations
from isotach.data.tables.text import PLACE_COLUMNS, read_table
from isotach.errors import InputError
from isotach.geo.geometry import Geometry
from isotach.geo.grid import Grid
from isotach.paths import find_files

Sites = tuple[np.ndarray, np.ndarray]  # latitudes and longitudes


@dataclass(frozen=True)
class Simulated:
    """Every site observes each channel of `errors`, wherever the truth exists.

    Args:
        moves: Draw the sites anew in each cycle.
        heights: Of all the channels, in scale heights.
    """

    geometry: Geometry
    sites: Callable[[np.random.Generator], Sites]
    moves: bool
    errors: Mapping[int, float]
    heights: np.ndarray | None
    seed: int

    def __post_init__(self) -> None:
        len(self._fixed)  # a site outside the grid fails before the cycles

    @cached_property
    def _fixed(self) -> Observations:
        return self._draw(np.random.default_rng(self.seed))

    def _draw(self, random: np.random.Generator) -> Observations:
        lat, lon = self.sites(random)
        channels = np.repeat(list(self.errors), len(lat))
        return Observations.at(
            self.geometry,
            lat=np.tile(lat, len(self.errors)),
            lon=np.tile(lon, len(self.errors)),
            channels=channels,
            values=np.zeros(len(channels)),
            errors=np.repeat(list(self.errors.values()), len(lat)),
            heights=None if self.heights is None else self.heights[channels],
        )

    def __call__(self, truth: Tensor | None, time: int) -> Observations:
        assert truth is not None
        random = np.random.default_rng([self.seed, time % 2**64])
        sites = (self._draw(random) if self.moves else self._fixed).to(truth.device)
        noise = torch.from_numpy(random.normal(size=len(sites))).to(truth.device)
        values, holes = sites.observe(torch.stack([truth.nan_to_num(), truth.isnan()]))
        return replace(sites, values=values + sites.errors * noise)[holes == 0]


def grid_sites(
    grid: Grid, random: np.random.Generator, fraction: float, spacing: int | None
) -> Sites:
    """Every so many rows and columns, or else a random share of the grid points."""
    if spacing is not None:
        chosen = np.arange(grid.size).reshape(grid.shape)[::spacing, ::spacing].ravel()
    else:
        chosen = random.choice(grid.size, max(1, round(fraction * grid.size)), replace=False)
    lat, lon = grid.points()
    return lat[chosen], lon[chosen]


def read_positions(source: object) -> Sites:
    if isinstance(source, str | PathLike):
        source = np.concatenate([_read_position_table(file) for file in find_files(source)])
    try:
        pairs = np.array(source, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"observations.positions cannot be read: {error}") from error
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not pairs.size or np.isnan(pairs).any():
        raise InputError("observations.positions needs a latitude and a longitude for each site.")
    return pairs[:, 0], pairs[:, 1]


def _read_position_table(file: Path) -> np.ndarray:
    table = read_table(file, PLACE_COLUMNS)
    table.require(*PLACE_COLUMNS)
    return np.column_stack([table.numbers(axis) for axis in PLACE_COLUMNS])
