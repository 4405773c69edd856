"""Pairs for gap filling: patches of gridded fields, and the same patches with holes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.layout import Channel
from isotach.data.pairs.datamodule import PairsBase
from isotach.data.pairs.samples import SMALLEST_SIDE, Pairs, PairSet, row_areas
from isotach.data.pairs.summary import COORDINATES, PairSummary
from isotach.data.record import Record
from isotach.data.summary import DataSummary
from isotach.data.times import to_datetimes
from isotach.errors import InputError, require_count
from isotach.geo.grid import Grid
from isotach.paths import Source

LATITUDE = Channel("lat", None, "lat", {"units": COORDINATES["lat"]})
HOLES = 3  # in a patch; together they cover about a third of it
HALF_WIDTHS = 0.12, 0.3  # of a hole, as a share of the patch
SCALING_PATCHES = 1024


def cut_holes(draws: Tensor, shape: tuple[int, int]) -> Tensor:
    """Tilted ellipses and rectangles, (patch, y, x), from uniform (patch, hole, 6) draws."""
    row, column, long, short, turn, kind = draws.movedim(2, 0)[..., None, None]
    y, x = torch.linspace(0, 1, shape[0])[:, None] - row, torch.linspace(0, 1, shape[1]) - column
    cos, sin = (torch.pi * turn).cos(), (torch.pi * turn).sin()
    narrowest, widest = HALF_WIDTHS
    along = (x * cos + y * sin).abs() / (narrowest + long * (widest - narrowest))
    across = (y * cos - x * sin).abs() / (narrowest + short * (widest - narrowest))
    return (torch.where(kind < 0.5, along.hypot(across), along.maximum(across)) < 1).any(1)


class Patches(PairSet):
    """`count` patches through a period. They are fixed, unless `fresh` draws them at each use."""

    def __init__(
        self, record: Record, period: np.ndarray, shape: tuple[int, int], count: int, fresh: bool
    ) -> None:
        self.record, self.period, self.shape, self.fresh = record, period, shape, fresh
        generator = torch.Generator().manual_seed(int(period[0]))
        self.draws = torch.rand(count, 3 + 6 * HOLES, generator=generator)
        self.draws[:, 0] = (torch.arange(count) + 0.5) / count
        self.times = to_datetimes(record.times[self._places(self.draws)[0]])

    def _places(self, draws: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each patch's position in time, rows and columns."""
        grid = self.record.layout.grid
        (rows, columns), (height, width) = grid.shape, self.shape
        choices = len(self.period), rows - height + 1, columns - (0 if grid.wraps else width - 1)
        time, south, west = (draws[:, :3].double().numpy() * choices).astype(int).T
        across = (west[:, None] + np.arange(width)) % columns
        return self.period[time], south[:, None] + np.arange(height), across

    def __getitems__(self, chosen: Sequence[int]) -> Pairs:
        draws = self.draws[torch.as_tensor(chosen)]
        draws = torch.rand_like(draws) if self.fresh else draws
        time, rows, columns = self._places(draws)
        patch = np.arange(len(time))[:, None, None]
        fields = self.record[time][patch, :, rows[:, :, None], columns[:, None]].movedim(3, 1)
        holes = cut_holes(draws[:, 3:].unflatten(1, (HOLES, 6)), self.shape)
        inputs = fields.masked_fill(holes[:, None], torch.nan)
        lat = self.record.layout.grid.lat[rows]
        return Pairs(with_latitude(inputs, lat), fields, row_areas(lat), torch.as_tensor(chosen))

    def on_map(self, fields: Tensor, case: int, channels: Sequence[Channel]) -> tuple[Grid, Tensor]:
        grid, (_, rows, columns) = self.record.layout.grid, self._places(self.draws[[case]])
        return Grid(grid.lat[rows[0]], grid.lon[columns[0]]), fields


def with_latitude(fields: Tensor, lat: np.ndarray) -> Tensor:
    """Add a channel to (patch, channel, y, x) from each patch's or all patches' row latitudes."""
    rows = torch.from_numpy(lat).to(fields)[..., None, :, None]
    return torch.cat([fields, rows.expand_as(fields[:, :1])], 1)


class GapsDataModule(PairsBase):
    """Patches with large holes, split by time. Other settings are those of `FieldsDataModule`.

    Args:
        patch: The side of a patch, or less where the grid is smaller.
        patches: How many fixed patches validation and the test each have.
    """

    def __init__(
        self,
        path: Source | xr.Dataset | None = None,
        *,
        patch: int = 64,
        patches: int = 256,
        batch_size: int | None = None,
        epoch_batches: int = 100,
        variables: Sequence[str] | None = None,
        levels: Sequence[float] | None = None,
        box: Sequence[float] | None = None,
        val_from: str | None = None,
        test_from: str | None = None,
        memory_gb: float = 2.0,
        **loading: Any,
    ) -> None:
        super().__init__(batch_size, epoch_batches, **loading)
        require_count("data.patch", patch, least=SMALLEST_SIDE)
        require_count("data.patches", patches)
        self.patch, self.patches = patch, patches
        chosen: dict[str, Any] = {"variables": variables, "levels": levels, "box": box}
        dates: dict[str, Any] = {"val_from": val_from, "test_from": test_from}
        self.source = FieldsDataModule(path, static=[], memory_gb=memory_gb, **chosen, **dates)

    @cached_property
    def fields(self) -> FieldsDataModule:
        fields = self.source
        if self.trained_on is not None:
            adapted = fields.continuing if self.fine_tunes else fields.conformed_to
            fields = adapted(fields_summary(self.trained_on))
        fields.record.require_whole("learning or scoring how to fill gaps")
        return fields

    @property
    def sources(self) -> list[Any]:
        return self.source.sources

    @property
    def in_memory(self) -> bool:
        return self.fields.record.in_memory is not None

    @cached_property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.fields.grid.shape
        if min(rows, columns) < SMALLEST_SIDE:
            raise InputError(f"The grid ({self.fields.grid}) is too small; the least is 8×8.")
        own = min(self.patch, rows), min(self.patch, columns)
        return own if self.trained_on is None or self.fine_tunes else self.trained_on.shape

    @property
    def simulated(self) -> bool:
        return self.fields.simulated

    def require_unseen(self, period: str) -> None:
        self.fields.require_unseen(period)

    def pairs(self, period: str) -> PairSet:
        fresh = period == "train"
        count = SCALING_PATCHES if fresh else self.patches
        return Patches(self.fields.record, self.fields.periods[period], self.shape, count, fresh)

    @cached_property
    def summary(self) -> PairSummary:
        targets, grid = self.fields.layout.channels, self.fields.grid
        inputs = (*targets, LATITUDE)
        input_ranges, target_ranges = self.ranges(inputs, targets)
        return PairSummary(
            inputs,
            targets,
            input_ranges,
            target_ranges,
            shape=self.shape,
            spacing=grid.spacing,
            samples=SCALING_PATCHES,
            simulated=self.simulated,
            split=self.fields.summary.to_plain(),
            fills_gaps=True,
            bounds=(self.fields.state.low, self.fields.state.high),
        )

    def describe(self) -> dict[str, str]:
        patches = "{} of {}×{}, scored inside their holes".format(self.patches, *self.shape)
        return self.fields.describe() | {"Patches": patches}


def fields_summary(summary: PairSummary) -> DataSummary:
    """The gridded record that a gap-filling model was trained on."""
    return DataSummary.from_plain(summary.split)
