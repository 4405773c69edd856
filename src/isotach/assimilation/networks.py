"""The settings of an observing network, whose observations are simulated or reported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from isotach.assimilation.observations.operators import Operator
from isotach.assimilation.observations.simulated import Simulated, grid_sites, read_positions
from isotach.assimilation.observations.table import channel_heights
from isotach.assimilation.observations.vector import Observations
from isotach.data.layout import Layout
from isotach.data.tables.observations import observation_table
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
from isotach.paths import Source

DEFAULT_ERROR = 0.05  # of each variable's standard deviation


@dataclass(frozen=True)
class Network:
    """Sites that each observe the same variables.

    Args:
        fraction, redraw: A random share of the grid points, drawn for each cycle or once.
        spacing: In place of a random share, every so many rows and columns.
        positions: In place of either, [lat, lon] pairs, or a CSV file with those two columns.
        variables: What the sites observe; by default everything.
        error: A standard deviation in the data's units: one, or one for each variable.
        path: Real observations in place of samples: a table of time, lat, lon, [level], variable,
            value and error, or station reports with their `stations` and `utc_offset`.
        window_hours: How far from a cycle an observation may lie; by default 3 h.
        withhold: The share of the real sites that is only scored.
        gross_error: Real observations that lie more standard deviations than this from the
            background are rejected.
        operators: Further names for the table's `variable`, each with a function of the fields.
    """

    fraction: float = 0.25
    redraw: bool = True
    spacing: int | None = None
    positions: Sequence[Sequence[float]] | str | PathLike[str] | None = None
    variables: Sequence[str] | None = None
    error: float | Sequence[float] | Mapping[str, float] | None = None
    path: Source | pd.DataFrame | None = None
    stations: Source | None = None
    utc_offset: float | None = None
    window_hours: float | None = None
    withhold: float = 0.0
    gross_error: float | None = 5.0
    operators: Mapping[str, Operator] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive("observations.fraction", self.fraction)
        require_between("observations.fraction", self.fraction, 0, 1)
        require_choice("observations.redraw", self.redraw, (True, False))
        require_between("observations.withhold", self.withhold, 0, 0.99)
        require_between("observations.window_hours", self.window_hours or 0, 0, np.inf)
        if self.gross_error is not None:
            require_positive("observations.gross_error", self.gross_error)
        if self.path is None and (self.withhold or self.operators or self.stations):
            raise InputError("Withheld sites, stations and operators need observations.path.")
        if self.spacing is not None:
            require_count("observations.spacing", self.spacing)
            if self.positions is not None:
                raise InputError("Give observations.spacing or observations.positions, not both.")

    def sites(self, grid: Grid, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        if self.positions is not None:
            return read_positions(self.positions)
        return grid_sites(grid, random, self.fraction, self.spacing)

    @property
    def sources(self) -> list[Any]:
        return [self.path, self.stations, self.positions]

    def errors(self, layout: Layout, std: Sequence[float]) -> dict[int, float]:
        """The error of each channel that is observed."""
        names = self._chosen(layout.variables)
        observed = {k: c.variable for k, c in enumerate(layout.channels) if c.variable in names}
        if not observed:
            raise InputError("observations.variables is empty.")
        if self.error is None:
            return {k: DEFAULT_ERROR * std[k] for k in observed}
        by_name = self._error_of(names)
        return {k: float(by_name[name]) for k, name in observed.items()}

    def _chosen(self, available: list[str]) -> list[str]:
        names = available if self.variables is None else np.ravel(self.variables).tolist()
        for name in names:
            require_choice("variable to observe", name, available)
        return names

    def _error_of(self, names: list[str]) -> dict[str, float]:
        if isinstance(self.error, Mapping):
            by_name: dict[str, Any] = dict(self.error)
        elif isinstance(self.error, list | tuple):
            by_name = dict(zip(names, self.error, strict=False))
            by_name = by_name if len(names) == len(self.error) else {}
        else:
            by_name = dict.fromkeys(names, self.error)
        if set(by_name) != set(names):
            raise InputError(
                f"observations.error must be one number, or one for each of: {listing(names)}."
            )
        for error in by_name.values():
            require_positive("observations.error", error)
        return by_name

    def table(self, layout: Layout) -> pd.DataFrame:
        """The real observations. `error` replaces theirs, and `variables` chooses among them."""
        table = observation_table(self.path, layout, self.stations, self.utc_offset)
        names = list(table["variable"].dropna().unique())
        if self.variables is not None:
            names = self._chosen(names)
            table = table[table["variable"].isin(names)]
        if self.error is not None:
            return table.assign(error=table["variable"].map(self._error_of(names)))
        if "error" not in table or table["error"].isna().all():
            raise InputError("The observations have no column error. Give observations.error.")
        return table

    def observer(
        self,
        geometry: Geometry,
        errors: Mapping[int, float],
        seed: int,
        layout: Layout | None = None,
    ) -> Callable[[Tensor | None, int], Observations]:
        """A seed and a time give one set of observations, whatever filter receives them."""
        moves = self.redraw and self.spacing is None and self.positions is None
        heights = None if layout is None else channel_heights(layout)
        return Simulated(geometry, partial(self.sites, geometry.grid), moves, errors, heights, seed)
