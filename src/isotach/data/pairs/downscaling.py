"""Pairs for downscaling: patches of fine fields, and the coarse fields interpolated to them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.nn.functional import avg_pool2d

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.grids.source import open_domain
from isotach.data.layout import Channel, Layout
from isotach.data.pairs.local_climate import LocalClimate
from isotach.data.pairs.patches import Patches, PatchesDataModule, cut, fields_summary
from isotach.data.pairs.samples import PairSet
from isotach.data.pairs.summary import PairSummary
from isotach.data.record import Record
from isotach.data.summary import DataSummary
from isotach.data.times import span_text
from isotach.data.translation import in_terms_of
from isotach.errors import InputError, require_count
from isotach.geo.grid import Grid
from isotach.geo.upsampling import Upsampling, coarsened
from isotach.paths import Source

OFFSETS = "row in the coarse cell", "column in the coarse cell"
UNPLACED = 0.1  # of training patches lack the local climate, as those of another region will
LEAST_RATIO = 1.2  # of the coarse spacing to the fine


@dataclass(frozen=True)
class CoarseInputs:
    """What a network is shown on a patch of the fine grid."""

    upsampling: Upsampling
    static: Tensor  # (map, lat, lon)
    climate: LocalClimate | None = None

    def __call__(
        self, coarse: Tensor, rows: np.ndarray, columns: np.ndarray, unplaced: float = 0
    ) -> Tensor:
        """The bicubic fields, the bilinear ones less those, the offsets, maps and local climate."""
        cubic, linear = (self.upsampling(coarse, rows, columns, k) for k in ("bicubic", "bilinear"))
        static = cut(self.static.expand(len(rows), -1, -1, -1), rows, columns)
        parts = [cubic, linear - cubic, self.upsampling.offsets(rows, columns), static]
        if self.climate is not None:
            is_placed = torch.rand(len(rows), 1, 1, 1) >= unplaced if unplaced else True
            parts.append(self.climate(cubic, rows, columns) * is_placed)
        return torch.cat(parts, 1)

    def further_channels(self, targets: Sequence[Channel], static: Sequence[str]) -> list[Channel]:
        local = self.climate.names(targets) if self.climate else []
        names = *(f"bilinear less bicubic {x.label}" for x in targets), *OFFSETS, *static, *local
        return [Channel(name, None, name) for name in names]


def static_maps(maps: Mapping[str, Tensor], grid: Grid) -> Tensor:
    return torch.stack(list(maps.values())) if maps else torch.zeros(0, *grid.shape)


def stored_climate(trained: PairSummary, fine: Grid) -> LocalClimate | None:
    if "climate" not in trained.coarse:
        return None
    return LocalClimate(**trained.coarse["climate"]).moved(
        fields_summary(trained).layout.grid, fine
    )


def coarse_record(
    source: Source | xr.Dataset, fine: Layout, trained_on: DataSummary | None = None
) -> Record:
    """The channels of `fine` under any names and units, on the source's own grid."""
    fields = in_terms_of(fine, open_domain(source))
    layout = replace(fine, grid=Layout.of(fields, fine.variables).grid)
    return Record(layout.align(fields)[0], layout, trained_on)


def require_spacing(coarse: Grid, trained: PairSummary) -> None:
    if not np.allclose(coarse.spacing, wanted := trained.coarse["spacing"], 0.02):
        ours, theirs = ("{:.3g}°×{:.3g}°".format(*x) for x in (wanted, coarse.spacing))
        raise InputError(f"The model takes coarse fields of {ours}, and these have {theirs}.")


@dataclass(frozen=True)
class CoarseFields:
    """The partners of fine fields: those of their times in a record, or else their means."""

    record: Record | None
    factor: int

    def __call__(self, fine: Tensor, times: np.ndarray) -> Tensor:
        if self.record is None:
            return avg_pool2d(fine, self.factor)
        return self.record[self.record.find(times)]


class CoarsePatches(Patches):
    def __init__(self, data: DownscalingDataModule, period: str) -> None:
        super().__init__(data.fields.record, data.periods[period], *data.sampling(period))
        self.coarse, self.shown = data.coarse_fields, data.shown

    def inputs(
        self, fields: Tensor, time: np.ndarray, rows: np.ndarray, columns: np.ndarray, draws: Tensor
    ) -> Tensor:
        coarse = self.coarse(fields, self.record.times[time])
        return self.shown(coarse, rows, columns, UNPLACED * self.fresh)


class WholeBlocks(FieldsDataModule):
    """Without the last rows and columns, if they fill no block of `factor` × `factor` points."""

    factor = 1

    def open(self) -> xr.Dataset:
        fields = super().open()
        if min(sizes := [fields.sizes.get(k, 0) for k in ("lat", "lon")]) < 2 * self.factor:
            raise InputError(f"data.factor={self.factor} leaves under 2×2 cells of {sizes} points.")
        rows, columns = (slice(size - size % self.factor) for size in sizes)
        return fields.isel(lat=rows, lon=columns)


class DownscalingDataModule(PatchesDataModule):
    """For the settings that are not listed here, see its parent and `FieldsDataModule`.

    Args:
        path: The fine fields, and any static maps.
        coarse: The same variables on a coarser grid. Times that it lacks are left out.
        factor: Or, the coarse fields are the means of so many by so many fine points.
        local_climate: Show the network how each fine point departed from interpolation in the
            training period.
    """

    experiment, job = "downscaling", "downscaling"

    def __init__(
        self,
        path: Source | xr.Dataset | None = None,
        *,
        coarse: Source | xr.Dataset | None = None,
        factor: int | None = None,
        local_climate: bool = True,
        patch: int = 64,
        patches: int = 256,
        batch_size: int | None = None,
        epoch_batches: int = 100,
        memory_gb: float = 2.0,
        workers: int | None = None,
        prefetch: int | None = None,
        pin_memory: bool | None = None,
        **fields: Any,
    ) -> None:
        if factor is not None:
            require_count("data.factor", factor, least=2)
            if coarse is not None:
                raise InputError("Give data.coarse or data.factor, not both.")
        loading: Any = {"workers": workers, "prefetch": prefetch, "pin_memory": pin_memory}
        source = WholeBlocks(path, memory_gb=memory_gb, **fields)
        super().__init__(source, patch, patches, batch_size, epoch_batches, **loading)
        self.coarse, self.factor, self.local_climate = coarse, factor, local_climate

    @property
    def own_factor(self) -> int | None:
        """A trained model brings its own."""
        if self.coarse is not None:
            return None
        if factor := self.factor or (self.trained_on and self.trained_on.coarse.get("factor")):
            return factor
        raise InputError("Give the coarse fields as data.coarse=FILE, or make them: data.factor=4.")

    def unconformed(self) -> FieldsDataModule:
        source: Any = self.source.unread()
        source.factor = self.own_factor or 1
        return source

    @property
    def sources(self) -> list[Any]:
        return [*super().sources, self.coarse]

    @property
    def in_memory(self) -> bool:
        coarse = self.coarse_record
        return super().in_memory and (coarse is None or coarse.in_memory is not None)

    @cached_property
    def coarse_record(self) -> Record | None:
        if self.coarse is None:
            return None
        record = coarse_record(self.coarse, self.fields.layout)
        record.scan(self.source.memory_gb * 2**30)
        record.require_whole(self.job)
        return record

    @cached_property
    def coarse_grid(self) -> Grid:
        record, fine = self.coarse_record, self.fields.grid
        grid = coarsened(fine, self.own_factor or 1) if record is None else record.layout.grid
        if max(np.divide(grid.spacing, fine.spacing)) < LEAST_RATIO:
            raise InputError(f"data.coarse ({grid}) is no coarser than data.path ({fine}).")
        if self.trained_on is not None and not self.fine_tunes:
            require_spacing(grid, self.trained_on)
        return grid

    @property
    def coarse_fields(self) -> CoarseFields:
        return CoarseFields(self.coarse_record, self.own_factor or 1)

    @cached_property
    def shown(self) -> CoarseInputs:
        fine = self.fields.grid
        upsampling = Upsampling(self.coarse_grid, fine)
        static = static_maps(self.fields.state.static, fine)
        return CoarseInputs(upsampling, static, self._climate(upsampling))

    def _climate(self, upsampling: Upsampling) -> LocalClimate | None:
        """A trained model keeps its own. Fine-tuning fits a new one, if the model takes one."""
        trained = self.trained_on
        if trained is not None and not self.fine_tunes:
            return stored_climate(trained, self.fields.grid)
        is_wanted = self.local_climate if trained is None else "climate" in trained.coarse
        if not is_wanted:
            return None
        return LocalClimate.fit(self._interpolated(upsampling), self.fields.layout.channels)

    def _interpolated(self, upsampling: Upsampling) -> Iterator[tuple[Tensor, Tensor]]:
        """The bicubic fields of the training period, with the true ones."""
        record = self.fields.record
        rows, columns = (np.arange(size)[None] for size in self.fields.grid.shape)
        self._require_times("train")
        for block in record.blocks(self.periods["train"]):
            coarse = self.coarse_fields(fine := record[block], record.times[block])
            yield upsampling(coarse, rows, columns, "bicubic"), fine

    @cached_property
    def periods(self) -> dict[str, np.ndarray]:
        """Positions in the fine record of the times that both records have."""
        if (coarse := self.coarse_record) is None:
            return self.fields.periods
        return {
            name: index[coarse.find(self.fields.times(name)) >= 0]
            for name, index in self.fields.periods.items()
        }

    def _require_times(self, period: str) -> None:
        if not len(self.periods[period]) and self.coarse_record is not None:
            raise InputError(
                f"data.coarse ({span_text(self.coarse_record.times)}) has no time of the "
                f"{PERIOD_NAMES[period]} period ({span_text(self.fields.times(period))})."
            )

    def pairs(self, period: str) -> PairSet:
        self._require_times(period)
        return CoarsePatches(self, period)

    @cached_property
    def summary(self) -> PairSummary:
        for period in PERIOD_NAMES:
            self._require_times(period)  # so that an empty one fails before training
        targets, train = self.fields.layout.channels, self.pairs("train")
        train.fresh = False  # type: ignore[attr-defined]
        squares = [(x.targets - x.inputs[:, : len(targets)]).square() for x in train.blocks(256)]
        coarse: dict[str, Any] = {
            "spacing": list(self.coarse_grid.spacing),
            "factor": self.own_factor,
        }
        coarse["error"] = torch.cat(squares).mean((0, 2, 3)).sqrt().clamp(min=1e-15).tolist()
        if self.shown.climate is not None:
            coarse["climate"] = vars(self.shown.climate)
        further = self.shown.further_channels(targets, list(self.fields.state.static))
        return self.summarized(further, coarse=coarse)

    def describe(self) -> dict[str, str]:
        made = f", as means of {self.own_factor}×{self.own_factor} points" * bool(self.own_factor)
        return super().describe() | {"Coarse grid": f"{self.coarse_grid}{made}"}
