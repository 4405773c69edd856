"""A file of paired samples as tensors, held in memory or read from disk on demand."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.layout import Channel, kept_attributes
from isotach.data.pairs.summary import COORDINATES, PairSummary, Ranges
from isotach.data.plausibility import require_plausible
from isotach.data.record import BLOCK_BYTES
from isotach.data.state import mirror_signs
from isotach.data.times import to_seconds
from isotach.data.translation import translated
from isotach.data.windows import Batches
from isotach.errors import InputError, listing, require_choice
from isotach.geo.grid import Grid

SMALLEST_SIDE = 8
PIXELS_PER_BATCH = 2**15  # in scoring


class Pairs(NamedTuple):
    inputs: Tensor  # (batch, input, y, x), in the file's units; NaN where missing
    targets: Tensor  # (batch, target, y, x)
    areas: Tensor  # (batch, 1, y, 1), with a mean of one
    cases: Tensor  # (batch,), positions in the set


class PairSet(Batches[Pairs]):
    """The samples of one period."""

    times: np.ndarray
    storms: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.times)

    def __getitems__(self, chosen: Sequence[int]) -> Pairs:
        raise NotImplementedError

    def on_map(self, fields: Tensor, case: int, channels: Sequence[Channel]) -> tuple[Grid, Tensor]:
        """One sample's grid, and its (..., channel, y, x) with rows from south to north."""
        raise NotImplementedError

    def blocks(self, most: int | None = None) -> Iterator[Pairs]:
        """All samples in order, or at most so many, evenly spaced."""
        chosen = self.evenly_spaced(most).tolist()
        for start in range(0, len(chosen), 32):
            yield self.__getitems__(chosen[start : start + 32])

    def evenly_spaced(self, most: int | None) -> np.ndarray:
        return np.linspace(0, len(self) - 1, min(most or len(self), len(self))).round().astype(int)

    def scoring_loader(self, most: int | None = None, **options: Any) -> DataLoader[Pairs]:
        size = max(1, PIXELS_PER_BATCH // self.__getitems__([0]).targets[0, 0].numel())
        return self.loader(batch_size=size, sampler=self.evenly_spaced(most).tolist(), **options)


def row_areas(lat: np.ndarray) -> Tensor:
    areas = torch.from_numpy(np.cos(np.deg2rad(lat))).float().clamp(min=1e-4)
    return (areas / areas.mean(1, keepdim=True))[:, None, :, None]


class Samples:
    """Tensors run from south to north and from west to east, whatever the file does.

    With `mirror_south`, a southern sample becomes its northern mirror image.
    """

    def __init__(self, fields: xr.Dataset, mirror_south: bool = False) -> None:
        if "sample" not in fields.dims:
            raise InputError(
                "Paired samples have the dimensions sample, y, x, as `isotach prepare` writes "
                f"them; this data has {listing(fields.dims)}."
            )
        lat, lon = fields.lat, fields.lon
        axes = [[str(dim) for dim in axis.dims if dim != "sample"] for axis in (lat, lon)]
        if [len(dims) for dims in axes] != [1, 1]:
            raise InputError("Samples need a lat for each row, and a lon for each column.")
        self.dims = "sample", axes[0][0], axes[1][0]
        self.fields, self.shape = fields, (fields.sizes[self.dims[1]], fields.sizes[self.dims[2]])
        if min(self.shape) < SMALLEST_SIDE:
            raise InputError(f"Samples of {self.shape} pixels are too small; the least is 8×8.")
        self.lat, self.lon = (
            axis.variable.set_dims({"sample": len(self), dim: fields.sizes[dim]}).values.astype(
                float
            )
            for axis, dim in zip((lat, lon), self.dims[1:], strict=True)
        )
        self.lon = np.unwrap(self.lon, period=360)
        self.mirrored = mirror_south & (self.lat.mean(1) < 0)
        self.flips = [
            (self.lat[:, 0] > self.lat[:, -1]) ^ self.mirrored,
            self.lon[:, 0] > self.lon[:, -1],
        ]
        self.held: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.fields.sizes["sample"]

    @property
    def variables(self) -> list[str]:
        return [str(k) for k, v in self.fields.data_vars.items() if set(v.dims) == set(self.dims)]

    @property
    def spacing(self) -> tuple[float, float]:
        rows, columns = (float(np.median(abs(np.diff(axis)))) for axis in (self.lat, self.lon))
        return rows, columns

    def grid(self, sample: int) -> Grid:
        return Grid(np.sort(self.lat[sample]), np.sort(self.lon[sample]))

    def all_on(self, grid: Grid) -> bool:
        distinct = np.unique(np.hstack([self.lat, self.lon]), axis=0, return_index=True)[1]
        return all(grid.matches(self.grid(sample)) for sample in distinct.tolist())

    def channel(self, name: str) -> Channel:
        require_choice("variable", name, [*self.variables, *COORDINATES])
        attrs = {"units": COORDINATES[name]} if name in COORDINATES else None
        return Channel(name, None, name, attrs or kept_attributes(self.fields[name]))

    @classmethod
    def like(
        cls,
        trained: PairSummary,
        fields: xr.Dataset,
        channels: Sequence[Channel],
        any_pixels: bool = False,
    ) -> Self:
        """`fields` in the terms of a trained model, if they are on its pixels."""
        gridded = [channel for channel in channels if channel.variable not in COORDINATES]
        if not any_pixels:
            cls(fields)._require_pixels_of(trained)
        return cls(translated(fields, gridded), trained.mirror_south)

    def _require_pixels_of(self, trained: PairSummary) -> None:
        if self.shape != trained.shape or not np.allclose(self.spacing, trained.spacing, 0.02):
            theirs, ours = (
                "{}×{} pixels of {:.3g}°×{:.3g}°".format(*x.shape, *x.spacing)
                for x in (self, trained)
            )
            raise InputError(f"The model takes samples of {ours}; the data has {theirs}.")
        if trained.box and not self.all_on(grid := trained.grid):
            raise InputError(f"The model is for the box {grid}; the data is on {self.grid(0)}.")

    def hold(self, channels: Sequence[Channel], memory_bytes: float) -> None:
        names = {channel.variable for channel in channels} - COORDINATES.keys()
        if 4 * len(names) * len(self) * np.prod(self.shape) <= memory_bytes:
            self.held = {name: self._values(name, slice(None)) for name in names}

    def blocks(self, channels: int) -> list[np.ndarray]:
        size = max(1, BLOCK_BYTES // (4 * channels * int(np.prod(self.shape))))
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def require_plausible(self, channels: Sequence[Channel], trained: Ranges | None = None) -> None:
        time = self.fields.variables.get("time")
        is_dated = time is not None and time.dims == ("sample",) and time.dtype.kind == "M"
        for k, channel in enumerate(channels):
            climate = ([trained.mean[k]], [trained.std[k]]) if trained else ()
            for block in () if channel.variable in COORDINATES else self.blocks(1):
                values = self._values(channel.variable, block)[:, None]
                places = self.lat[block, :, None], self.lon[block, None]
                times = to_seconds(self.fields.time.values[block]) if is_dated else None
                finite = np.where(np.isinf(values), np.nan, values)
                require_plausible(finite, [channel], *places, times, *climate)

    def read(self, channels: Sequence[Channel], index: np.ndarray) -> Tensor:
        """(len(index), channel, y, x)."""
        values = np.stack([self._values(channel.variable, index) for channel in channels], 1)
        values[np.isinf(values)] = np.nan
        return self.turned(torch.from_numpy(values), channels, index)

    def turned(self, fields: Tensor, channels: Sequence[Channel], index: np.ndarray) -> Tensor:
        """From the file's orientation to the tensors', or back: (..., sample, channel, y, x)."""
        for dim, flips in zip((-2, -1), self.flips, strict=True):
            if flips[index].any():
                chosen = torch.from_numpy(flips[index])[:, None, None, None]
                fields = torch.where(chosen, fields.flip(dim), fields)
        return fields * self.signs(channels, index)

    def signs(self, channels: Sequence[Channel], index: np.ndarray) -> Tensor:
        signs = np.where(self.mirrored[index, None], mirror_signs(list(channels)), 1)
        return torch.from_numpy(signs)[..., None, None]

    def _values(self, name: str, index: np.ndarray | slice) -> np.ndarray:
        if name in self.held:
            return self.held[name][index]
        if name in COORDINATES:
            axis = self.lat[index, :, None] if name == "lat" else self.lon[index, None, :] % 360
            return np.broadcast_to(axis.astype(np.float32), (len(axis), *self.shape))
        try:
            chosen = self.fields[name].isel(sample=index).transpose(*self.dims)
            return chosen.values.astype(np.float32)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{name} cannot be read: {error}") from error


class StoredPairs(PairSet):
    def __init__(
        self,
        samples: Samples,
        index: np.ndarray,
        inputs: Sequence[Channel],
        targets: Sequence[Channel],
    ) -> None:
        self.samples, self.index, self.channels = samples, index, (inputs, targets)
        self.times = samples.fields.time.values[index]
        self.storms = samples.fields.storm_id.values[index].astype(str)

    def __getitems__(self, chosen: Sequence[int]) -> Pairs:
        index = self.index[np.asarray(chosen)]
        inputs, targets = (self.samples.read(side, index) for side in self.channels)
        lat = self.samples.lat[index]
        lat = np.where(self.samples.flips[0][index, None], lat[:, ::-1], lat)
        return Pairs(inputs, targets, row_areas(lat), torch.as_tensor(chosen))

    def on_map(self, fields: Tensor, case: int, channels: Sequence[Channel]) -> tuple[Grid, Tensor]:
        sample = self.index[case]
        if self.samples.mirrored[sample]:
            fields = fields.flip(-2) * self.samples.signs(channels, np.array([sample]))[0]
        return self.samples.grid(sample), fields
