"""Pairs for gap filling: patches of gridded fields, and the same patches with holes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.pairs.patches import Patches, PatchesDataModule, cut
from isotach.data.pairs.samples import PairSet
from isotach.data.pairs.summary import PairSummary
from isotach.paths import Source

HOLES = 3  # in a patch; together they cover about a third of it
HALF_WIDTHS = 0.12, 0.3  # of a hole, as a share of the patch


def cut_holes(draws: Tensor, shape: tuple[int, int]) -> Tensor:
    """Tilted ellipses and rectangles, (patch, y, x), from uniform (patch, hole, 6) draws."""
    row, column, long, short, turn, kind = draws.movedim(2, 0)[..., None, None]
    y, x = torch.linspace(0, 1, shape[0])[:, None] - row, torch.linspace(0, 1, shape[1]) - column
    cos, sin = (torch.pi * turn).cos(), (torch.pi * turn).sin()
    narrowest, widest = HALF_WIDTHS
    along = (x * cos + y * sin).abs() / (narrowest + long * (widest - narrowest))
    across = (y * cos - x * sin).abs() / (narrowest + short * (widest - narrowest))
    return (torch.where(kind < 0.5, along.hypot(across), along.maximum(across)) < 1).any(1)


class HoledPatches(Patches):
    own_draws = 6 * HOLES

    def inputs(
        self, fields: Tensor, time: np.ndarray, rows: np.ndarray, columns: np.ndarray, draws: Tensor
    ) -> Tensor:
        holes = cut_holes(draws.unflatten(1, (HOLES, 6)), self.shape)
        return cut(fields, rows, columns).masked_fill(holes[:, None], torch.nan)


class GapsDataModule(PatchesDataModule):
    """Patches with large holes. For the settings, see its parent and `FieldsDataModule`."""

    experiment, job = "gap_filling", "learning or scoring how to fill gaps"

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
        chosen: dict[str, Any] = {"variables": variables, "levels": levels, "box": box}
        dates: dict[str, Any] = {"val_from": val_from, "test_from": test_from}
        source = FieldsDataModule(path, static=[], memory_gb=memory_gb, **chosen, **dates)
        super().__init__(source, patch, patches, batch_size, epoch_batches, **loading)

    def pairs(self, period: str) -> PairSet:
        return HoledPatches(self.fields.record, self.fields.periods[period], *self.sampling(period))

    @cached_property
    def summary(self) -> PairSummary:
        return self.summarized(fills_gaps=True)

    def describe(self) -> dict[str, str]:
        facts = super().describe()
        return facts | {"Patches": f"{facts['Patches']}, scored inside their holes"}
