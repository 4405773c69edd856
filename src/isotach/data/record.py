"""Fields through time as tensors, held in memory or read from disk on demand."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.calendars import record_times
from isotach.data.fingerprint import checksums
from isotach.data.layout import Layout
from isotach.data.plausibility import require_plausible
from isotach.data.summary import DataSummary
from isotach.data.times import date_text
from isotach.errors import InputError, listing
from isotach.geo.filling import fill_holes
from isotach.progress import say, tracked

BLOCK_BYTES = 64 * 2**20


class Record:
    """Missing cells are NaN. For a trained model, only the channels that had some may have any."""

    def __init__(
        self,
        fields: xr.Dataset,
        layout: Layout,
        trained_on: DataSummary | None = None,
        any_holes: bool = False,
    ) -> None:
        self.trained_on, self.any_holes = trained_on, any_holes
        self.fields, self.layout = fields[layout.variables], layout
        self.times = record_times(fields)
        self.bytes_per_time = 4 * int(np.prod(layout.shape))
        self.checksums = np.zeros(len(self.times), np.uint32)
        self.in_memory: Tensor | None = None
        self.scanned, self.has_holes = False, np.zeros(len(layout.channels), bool)

    def __getitem__(self, index: np.ndarray) -> Tensor:
        """Fields at any array of positions in time, (*index.shape, channel, lat, lon)."""
        if self.in_memory is not None:
            return self.in_memory[torch.from_numpy(index)]
        unique, inverse = np.unique(index, return_inverse=True)
        values = self._read(unique)
        if not self.scanned:
            self._check(values, unique)
        return values[torch.from_numpy(inverse.reshape(index.shape))]

    def find(self, times: np.ndarray) -> np.ndarray:
        """The position of each time, or -1 where the record lacks it."""
        index = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        return np.where(self.times[index] == times, index, -1)

    def states(self, index: np.ndarray, history: int, step: int) -> Tensor:
        """Model states, (len(index), history × channel, lat, lon), newest fields first.

        Where an earlier time is missing, the field after it stands in. Holes are filled.
        """
        levels = [index]
        for _ in range(1, history):
            earlier = self.find(self.times[levels[-1]] - step)
            levels.append(np.where(earlier >= 0, earlier, levels[-1]))
        return fill_holes(self[np.stack(levels, 1)].flatten(1, 2))

    def at(self, times: Tensor) -> Tensor:
        """The fields of these times, on their device, with NaN for a time that the record lacks."""
        index = self.find(times.cpu().numpy())
        fields = self[index.clip(0)]
        fields[torch.from_numpy(index < 0)] = torch.nan
        return fields.to(times.device)

    def blocks(self, index: np.ndarray) -> list[np.ndarray]:
        """`index` in pieces that are small enough to read at once."""
        size = max(1, BLOCK_BYTES // self.bytes_per_time)
        return [index[start : start + size] for start in range(0, len(index), size)]

    def scan(self, memory_bytes: float) -> None:
        """Check every field, turn empty times into gaps, and keep the data if it fits."""
        count = len(self.times)
        fits = count * self.bytes_per_time <= memory_bytes
        held = torch.empty(count, *self.layout.shape) if fits else None
        present = np.empty((count, len(self.layout.channels)), dtype=bool)
        for block in tracked(self.blocks(np.arange(count)), "Reading"):
            values = self._read(block)
            self.checksums[block] = checksums(values)
            present[block] = ~np.isnan(values.numpy()).all((2, 3))
            full = present[block].all(1)
            self._check(values[full], block[full])
            if held is not None:
                held[block] = values
        keep = present.all(1)
        if not keep.any():
            label = self.layout.labels[present.sum(0).argmin()]
            raise InputError(f"No time has every variable; {label} is missing most often.")
        if not keep.all():
            first = date_text(self.times[keep.argmin()])
            say(f"{(~keep).sum()} times lack a variable and count as gaps; the first is {first}.")
            self.fields, self.times = self.fields.isel(time=keep), self.times[keep]
            self.checksums = self.checksums[keep]
            held = None if held is None else held[torch.tensor(keep)]
        self.in_memory, self.scanned = held, True

    def _read(self, index: np.ndarray) -> Tensor:
        unbroken = index[-1] - index[0] == len(index) - 1
        chosen = self.fields.isel(time=slice(index[0], index[-1] + 1) if unbroken else index)
        try:
            return torch.from_numpy(self.layout.stack(chosen))
        except (OSError, RuntimeError) as error:
            when = date_text(self.times[index[0]])
            raise InputError(f"The data from {when} on cannot be read: {error}") from error

    def _check(self, values: Tensor, index: np.ndarray) -> None:
        if not len(index):
            return
        grid, scaling = self.layout.grid, self.trained_on and self.trained_on.scaling
        climate = (scaling.mean, scaling.std) if scaling else ()
        channels, times = self.layout.channels, self.times[index]
        require_plausible(values, channels, grid.lat, grid.lon, times, *climate)
        missing = np.isnan(values.numpy()).sum((2, 3))
        self.has_holes |= missing.any(0)
        if self.trained_on is not None and not self.any_holes:
            missing[:, list(self.trained_on.state.masks)] = 0
            for time, channel in np.argwhere(missing)[:1]:
                raise InputError(
                    f"{self.layout.labels[channel]} is missing at {missing[time, channel]} grid "
                    f"points on {date_text(times[time])}, and the model was trained on whole "
                    "fields of it. Fill them, or train on this data."
                )

    def require_whole(self, job: str) -> None:
        """For the jobs that take no masks."""
        if holed := np.array(self.layout.labels)[self.has_holes].tolist():
            raise InputError(
                f"{listing(holed)} is missing at some grid points, and {job} needs whole fields. "
                "Fill them, or leave the area out with data.box."
            )
