"""Observing networks, which sample a known truth with noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from isotach.assimilation.observations import Observations
from isotach.data.fields import find_files
from isotach.data.layout import Layout
from isotach.data.tables import PLACE_COLUMNS, read_table
from isotach.errors import (
    InputError,
    listing,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.geo.geometry import Geometry
from isotach.geo.grid import Grid

DEFAULT_ERROR = 0.05  # of each variable's standard deviation
Observer = Callable[[Tensor], Observations]  # truth (channel, lat, lon) → its observations


@dataclass(frozen=True)
class Network:
    """Sites that each observe the same variables.

    Args:
        fraction, redraw: A random share of the grid points, drawn for each cycle or once.
        spacing: In place of a random share, every so many rows and columns.
        positions: In place of either, [lat, lon] pairs, or a CSV file with those two columns.
        variables: What the sites observe; by default everything.
        error: A standard deviation in the data's units: one, or one for each variable.
    """

    fraction: float = 0.25
    redraw: bool = True
    spacing: int | None = None
    positions: Sequence[Sequence[float]] | str | PathLike[str] | None = None
    variables: Sequence[str] | None = None
    error: float | Sequence[float] | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        require_positive("observations.fraction", self.fraction)
        require_between("observations.fraction", self.fraction, 0, 1)
        require_choice("observations.redraw", self.redraw, (True, False))
        if self.spacing is not None:
            require_count("observations.spacing", self.spacing)
            if self.positions is not None:
                raise InputError("Give observations.spacing or observations.positions, not both.")

    def sites(self, grid: Grid, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.positions is not None:
            return _read_positions(self.positions)
        if self.spacing is not None:
            chosen = np.arange(grid.size).reshape(grid.shape)[:: self.spacing, :: self.spacing]
        else:
            count = max(1, round(self.fraction * grid.size))
            chosen = random.choice(grid.size, count, replace=False)
        lat, lon = grid.points()
        return lat[chosen.ravel()], lon[chosen.ravel()]

    def errors(self, layout: Layout, std: Sequence[float]) -> dict[int, float]:
        """The error of each channel that is observed."""
        names = layout.variables if self.variables is None else np.ravel(self.variables).tolist()
        for name in names:
            require_choice("variable to observe", name, layout.variables)
        observed = {k: c.variable for k, c in enumerate(layout.channels) if c.variable in names}
        if not observed:
            raise InputError("observations.variables is empty.")
        if self.error is None:
            return {k: DEFAULT_ERROR * std[k] for k in observed}
        if isinstance(self.error, Mapping):
            by_name = dict(self.error)
        elif isinstance(self.error, list | tuple):
            by_name = dict(zip(names, self.error, strict=False))
            by_name = by_name if len(names) == len(self.error) else {}
        else:
            by_name = dict.fromkeys(names, self.error)  # type: ignore[arg-type]
        if set(by_name) != set(names):
            raise InputError(
                f"observations.error must be one number, or one for each of: {listing(names)}."
            )
        for error in by_name.values():
            require_positive("observations.error", error)
        return {k: float(by_name[name]) for k, name in observed.items()}

    def observer(self, geometry: Geometry, errors: Mapping[int, float], seed: int) -> Observer:
        """One seed gives one series of observations, whatever filter receives them."""
        random = np.random.default_rng(seed)

        def draw() -> Observations:
            lat, lon = self.sites(geometry.grid, random)
            return Observations.at(
                geometry,
                lat=np.tile(lat, len(errors)),
                lon=np.tile(lon, len(errors)),
                channels=np.repeat(list(errors), len(lat)),
                values=np.zeros(len(lat) * len(errors)),
                errors=np.repeat(list(errors.values()), len(lat)),
            )

        fixed = draw()
        moves = self.redraw and self.spacing is None and self.positions is None

        def observe(truth: Tensor) -> Observations:
            sites = (draw() if moves else fixed).to(truth.device)
            noise = torch.from_numpy(random.normal(size=len(sites))).to(truth.device)
            return replace(sites, values=sites.observe(truth[None])[0] + sites.errors * noise)

        return observe


def _read_positions(source: object) -> tuple[np.ndarray, np.ndarray]:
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
