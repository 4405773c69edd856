"""Find the description of the state from a user's settings, the file and the training period."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.grids.fields import gridded_variables, static_variables
from isotach.data.layout import Channel, Layout, kept_attributes
from isotach.data.plausibility import require_plausible
from isotach.data.record import Record
from isotach.data.state import DIAGNOSTIC, FORCING, PROGNOSTIC, State, rim
from isotach.data.summary import DataSummary
from isotach.errors import InputError, require_choice, require_count
from isotach.geo.grid import Grid

NEVER_NEGATIVE = re.compile(  # CF standard names
    r"(?!.*(tendency|anomaly|minus|change))"
    r".*(precipitation|rainfall|snowfall|snow_(amount|thickness)|humidity|mixing_ratio"
    r"|mass_(fraction|content)|area_fraction|wind_speed|visibility)"
)
WHOLE_AREA = {"1": 1.0, "(0 - 1)": 1.0, "%": 100.0}  # by the units of a fraction
PILED_UP = 0.02  # the share of values at zero that shows a bound
SATURATED = 0.01  # the share of values at the very top that shows a second one
ROUNDING = 1e-4  # of the largest value: packed files hold zero no more exactly


@dataclass(frozen=True)
class StateSettings:
    """What the user has said of the state. See `FieldsDataModule`."""

    static: Sequence[str] | None
    forcing: Sequence[str]
    diagnostic: Sequence[str]
    bounds: Mapping[str, Any]
    boundary_cells: int | None

    def roles(self, layout: Layout) -> list[str]:
        roles = [PROGNOSTIC] * len(layout.channels)
        for role, names in ((FORCING, self.forcing), (DIAGNOSTIC, self.diagnostic)):
            for k in (k for name in names for k in _channels_named(layout.channels, role, name)):
                if roles[k] not in (PROGNOSTIC, role):
                    raise InputError(f"{layout.labels[k]} cannot be both forcing and diagnostic.")
                roles[k] = role
        if set(roles) == {FORCING}:
            raise InputError("Every variable is forcing, so there is nothing to predict.")
        return roles

    def check(self, layout: Layout, trained: State | None, fine_tunes: bool) -> None:
        roles, bounds = self.roles(layout), stated_bounds(layout.channels, self.bounds)
        _require_boundary(layout.grid, self._cells(trained))
        if trained is None:
            return
        differs = {
            "forcing or data.diagnostic": set(roles) != {PROGNOSTIC} and roles != trained.roles,
            "static": self.static is not None and set(self.static) != set(trained.static),
            "bounds": any(x != (trained.low[k], trained.high[k]) for k, x in bounds.items()),
            "boundary_cells": not fine_tunes and self._cells(trained) != trained.boundary_cells,
        }
        for name in (name for name, wrong in differs.items() if wrong):
            raise InputError(f"The model was trained with another data.{name}; leave it out.")

    def _cells(self, trained: State | None) -> int:
        default = trained.boundary_cells if trained else 0
        return default if self.boundary_cells is None else self.boundary_cells

    def fit(self, record: Record, period: np.ndarray, fields: xr.Dataset) -> State:
        channels, maps = record.layout.channels, _static_maps(fields, self.static)
        blocks = (record[block] for block in record.blocks(period))
        low, high = fit_bounds(blocks, channels, stated_bounds(channels, self.bounds))
        known = {name: x[x.isfinite()].double() for name, x in maps.items()}
        scaling = {
            k: [float(x.mean()), float(x.std().nan_to_num()) or 1.0] for k, x in known.items()
        }
        roles, masks = self.roles(record.layout), _masks(record, period)
        return State(roles, low, high, masks, maps, scaling, self._cells(None))

    def refit(
        self, trained: DataSummary, record: Record, period: np.ndarray, fields: xr.Dataset
    ) -> State:
        """For fine-tuning. What depends on the place is found anew."""
        state, same = trained.state, trained.layout.grid.matches(record.layout.grid)
        maps = state.static if same else _static_maps(fields, list(state.static))
        return replace(
            state, masks=_masks(record, period), static=maps, boundary_cells=self._cells(state)
        )


def stated_bounds(
    channels: Sequence[Channel], bounds: Mapping[str, Any]
) -> dict[int, tuple[float, float]]:
    stated: dict[int, tuple[float, float]] = {}
    for name, pair in bounds.items():
        try:
            low, high = pair
            low = float(-math.inf if low is None else low)
            high = float(math.inf if high is None else high)
        except TypeError, ValueError:
            low = high = math.nan
        if not low < high:
            raise InputError(f"data.bounds needs [low,high] for {name}, such as [0,null]: {pair}.")
        stated |= dict.fromkeys(_channels_named(channels, "bounded", name), (low, high))
    return stated


def _channels_named(channels: Sequence[Channel], kind: str, name: str) -> list[int]:
    require_choice(
        f"{kind} variable", name, dict.fromkeys(x for c in channels for x in (c.variable, c.label))
    )
    return [k for k, c in enumerate(channels) if name in (c.variable, c.label)]


def _masks(record: Record, period: np.ndarray) -> dict[int, Tensor]:
    """For each channel that has holes, where it exists at some time of `period`."""
    if not (holed := np.flatnonzero(record.has_holes).tolist()):
        return {}
    parts = [record[block][:, holed].isfinite().any(0) for block in record.blocks(period)]
    return dict(zip(holed, map(torch.clone, torch.stack(parts).any(0)), strict=True))


def fit_bounds(
    blocks: Iterable[Tensor], channels: Sequence[Channel], stated: Mapping[int, tuple[float, float]]
) -> tuple[list[float], list[float]]:
    """The lower and the upper bounds, from training data in blocks of (time, channel, y, x)."""
    lowest, highest, at_zero, at_top = [], [], [], []
    for fields in map(np.asarray, blocks):
        lowest.append(np.fmin.reduce(fields, (0, 2, 3)))
        highest.append(np.fmax.reduce(fields, (0, 2, 3)))
        at_zero.append((abs(fields) <= ROUNDING * highest[-1][:, None, None]).mean((0, 2, 3)))
        at_top.append((fields == highest[-1][:, None, None]).mean((0, 2, 3)))
    top = np.max(highest, 0)
    shares = np.mean(at_zero, 0), np.mean(np.multiply(at_top, highest == top), 0)
    figures = zip(channels, np.min(lowest, 0), top, *shares, strict=True)
    bounds = [stated.get(k) or _bounds(*one) for k, one in enumerate(figures)]
    return [low for low, _ in bounds], [high for _, high in bounds]


def _bounds(
    channel: Channel, lowest: float, highest: float, at_zero: float, at_top: float
) -> tuple[float, float]:
    name = channel.attrs.get("standard_name", "")
    is_named = (
        NEVER_NEGATIVE.match(name) and lowest >= -0.05 * highest
    )  # models undershoot a little
    if not is_named and not (at_zero >= PILED_UP and highest > 0 and lowest >= -ROUNDING * highest):
        return -math.inf, math.inf
    whole = WHOLE_AREA.get(channel.units, math.inf) if "area_fraction" in name else math.inf
    if highest <= 1.01 * whole < math.inf:
        return 0.0, whole
    return 0.0, float(highest) if at_top >= SATURATED and highest > 0 else math.inf


def _static_maps(fields: xr.Dataset, names: Sequence[str] | None) -> dict[str, Tensor]:
    """By default every map of numbers that has no time. Of any other, its first time."""
    timeless = [name for name in static_variables(fields) if fields[name].dtype.kind in "biuf"]
    maps = {}
    for name in timeless if names is None else names:
        require_choice("static variable", name, [*timeless, *gridded_variables(fields)])
        field = fields[name].isel(time=0, missing_dims="ignore").squeeze()
        if set(field.dims) != {"lat", "lon"}:
            raise InputError(
                f"The static variable {name} must be one map, not {dict(field.sizes)}."
            )
        values = field.transpose("lat", "lon").values.astype(np.float32)
        channel = Channel(name, None, name, kept_attributes(field))
        require_plausible(values[None, None], [channel], fields.lat.values, fields.lon.values, None)
        maps[name] = torch.from_numpy(values.copy())
    return maps


def _require_boundary(grid: Grid, cells: int) -> None:
    require_count("data.boundary_cells", cells, least=0)
    if cells and not rim(grid, cells).any():
        raise InputError(
            "A global grid has no boundary. Cut a data.box, or leave boundary_cells out."
        )
    if rim(grid, cells).all():
        raise InputError(f"data.boundary_cells={cells} leaves nothing inside of {grid}.")
