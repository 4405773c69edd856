"""Pairs that are cut from gridded fields as patches, and split by time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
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

LATITUDE = Channel("lat", None, "lat", {"units": COORDINATES["lat"]})
SCALING_PATCHES = 1024


class Patches(PairSet):
    """`count` patches through a period. They are fixed, unless `fresh` draws them at each use.

    A subclass defines `inputs`.
    """

    own_draws = 0  # uniform numbers that `inputs` takes for each patch

    def __init__(
        self, record: Record, period: np.ndarray, shape: tuple[int, int], count: int, fresh: bool
    ) -> None:
        self.record, self.period, self.shape, self.fresh = record, period, shape, fresh
        generator = torch.Generator().manual_seed(int(period[0]))
        self.draws = torch.rand(count, 3 + self.own_draws, generator=generator)
        self.draws[:, 0] = (torch.arange(count) + 0.5) / count
        self.times = to_datetimes(record.times[self._places(self.draws)[0]])

    def inputs(
        self, fields: Tensor, time: np.ndarray, rows: np.ndarray, columns: np.ndarray, draws: Tensor
    ) -> Tensor:
        """All but the latitude, from the whole `fields` of each patch's time."""
        raise NotImplementedError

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
        fields, lat = self.record[time], self.record.layout.grid.lat[rows]
        inputs = with_latitude(self.inputs(fields, time, rows, columns, draws[:, 3:]), lat)
        return Pairs(inputs, cut(fields, rows, columns), row_areas(lat), torch.as_tensor(chosen))

    def on_map(self, fields: Tensor, case: int, channels: Sequence[Channel]) -> tuple[Grid, Tensor]:
        grid, (_, rows, columns) = self.record.layout.grid, self._places(self.draws[[case]])
        return Grid(grid.lat[rows[0]], grid.lon[columns[0]]), fields


def cut(fields: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    """From (patch, channel, lat, lon), each patch's own rows and columns."""
    patch = np.arange(len(rows))[:, None, None]
    return fields[patch, :, rows[:, :, None], columns[:, None]].movedim(3, 1)


def with_latitude(fields: Tensor, lat: np.ndarray) -> Tensor:
    """Add a channel to (patch, channel, y, x) from each patch's or all patches' row latitudes."""
    rows = torch.from_numpy(lat).to(fields)[..., None, :, None]
    return torch.cat([fields, rows.expand_as(fields[:, :1])], 1)


def fields_summary(summary: PairSummary) -> DataSummary:
    """The gridded record that a model of patches was trained on."""
    return DataSummary.from_plain(summary.split)


class PatchesDataModule(PairsBase):
    """
    Args:
        patch: The side of a patch, or less where the grid is smaller.
        patches: How many fixed patches validation and the test each have.
    """

    job: str  # in words, for a message

    def __init__(
        self, source: FieldsDataModule, patch: int, patches: int, *batches: Any, **loading: Any
    ) -> None:
        super().__init__(*batches, **loading)
        require_count("data.patch", patch, least=SMALLEST_SIDE)
        require_count("data.patches", patches)
        self.source, self.patch, self.patches = source, patch, patches

    def unconformed(self) -> FieldsDataModule:
        return self.source

    @cached_property
    def fields(self) -> FieldsDataModule:
        fields = self.unconformed()
        if self.trained_on is not None:
            if self.trained_on.experiment != self.experiment:
                raise InputError(f"This model is for experiment={self.trained_on.experiment}.")
            adapted = fields.continuing if self.fine_tunes else fields.conformed_to
            fields = adapted(fields_summary(self.trained_on))
        fields.record.require_whole(self.job)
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

    def sampling(self, period: str) -> tuple[tuple[int, int], int, bool]:
        """The last arguments of `Patches`."""
        fresh = period == "train"
        return self.shape, SCALING_PATCHES if fresh else self.patches, fresh

    def summarized(self, further: Sequence[Channel] = (), **own: Any) -> PairSummary:
        """The inputs are a version of each target, then `further`, and then the latitude."""
        targets = self.fields.layout.channels
        inputs = (*targets, *further, LATITUDE)
        input_ranges, target_ranges = self.ranges(inputs, targets)
        return PairSummary(
            inputs,
            targets,
            input_ranges,
            target_ranges,
            shape=self.shape,
            spacing=self.fields.grid.spacing,
            samples=SCALING_PATCHES,
            simulated=self.simulated,
            split=replace(self.fields.summary, normals=None).to_plain(),
            bounds=(self.fields.state.low, self.fields.state.high),
            **own,
        )

    def describe(self) -> dict[str, str]:
        return self.fields.describe() | {"Patches": "{} of {}×{}".format(self.patches, *self.shape)}
