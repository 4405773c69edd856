"""The LightningDataModule for fields through time."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import xarray as xr
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from isotach.data.fingerprint import fingerprint
from isotach.data.grids.source import open_domain
from isotach.data.layout import Layout
from isotach.data.record import Record
from isotach.data.simulated.atmosphere import SIMULATED, cached_atmosphere
from isotach.data.splits import split_times, unbroken_windows
from isotach.data.statistics import fit_scaling
from isotach.data.summary import DataSummary
from isotach.data.times import DAY, HOUR, date_text, parse_date, span_text, spans_a_year, time_step
from isotach.data.translation import in_terms_of
from isotach.data.windows import Batch, SameHourBatches, Windows
from isotach.errors import InputError, listing, require_between, require_count
from isotach.files import Source
from isotach.geo.grid import Grid

POINTS_PER_BATCH = 45_000
MOST_VALIDATION_WINDOWS = 256
PERIOD_NAMES = {"train": "training", "val": "validation", "test": "test"}
Summary = TypeVar("Summary")


class Conformable(LightningDataModule, Generic[Summary]):
    trained_on: Summary | None = None

    def conformed_to(self, trained_on: Summary) -> Self:
        """A copy with a trained model's variables and grid and, by default, its split."""
        other = copy(self)
        other.trained_on = trained_on
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(other, name)
        return other


class FieldsDataModule(Conformable[DataSummary]):
    """Windows of consecutive fields that cross no gap and no split.

    Args:
        path: What `open_fields` takes, or a dataset. Without it, the simulated atmosphere.
        variables, levels: What to use; by default everything.
        box: South, north, west and east edges of a regional cut.
        spacing: Interpolate any grid to one of so many degrees, over the box or the globe.
        select: One value of each further dimension, such as {"member": 0}.
        units: For variables whose file states none, or the wrong ones.
        val_from, test_from: The dates that cut the record in three.
        window: Times in each sample.
        batch_size: By default it follows the grid, so that a batch costs about the same.
        epoch_batches: Random batches in an epoch; by default an epoch is one pass.
        same_hour_batches: Keep the samples of a batch to one time of day, in one pass.
        memory_gb: Larger data stays on disk.
    """

    def __init__(
        self,
        path: Source | xr.Dataset | None = None,
        *,
        variables: Sequence[str] | None = None,
        levels: Sequence[float] | None = None,
        box: Sequence[float] | None = None,
        spacing: float | None = None,
        select: Mapping[str, Any] | None = None,
        units: Mapping[str, str] | None = None,
        val_from: str | None = None,
        test_from: str | None = None,
        window: int = 2,
        batch_size: int | None = None,
        epoch_batches: int | None = None,
        same_hour_batches: bool = False,
        memory_gb: float = 2.0,
    ) -> None:
        super().__init__()
        require_between("data.memory_gb", memory_gb, 0, np.inf)
        for name, count in {"batch_size": batch_size, "epoch_batches": epoch_batches}.items():
            if count is not None:
                require_count(f"data.{name}", count)
        self.path, self.variables, self.levels, self.box = path, variables, levels, box
        self.val_from, self.test_from, self.spacing = val_from, test_from, spacing
        self.select, self.units = select, units
        self.window, self.epoch_batches = window, epoch_batches
        self.same_hour_batches, self.memory_gb = same_hour_batches, memory_gb
        self._batch_size = batch_size

    def default_source(self) -> Path:
        return cached_atmosphere()

    def open(self) -> xr.Dataset:
        source = self.default_source() if self.path is None else self.path
        return open_domain(source, self.variables, self.box, self.spacing, self.select, self.units)

    @cached_property
    def record(self) -> Record:
        fields = self.open()
        if self.trained_on is None:
            layout = Layout.of(fields, self.variables, self.levels)
        else:
            fields, layout = self.trained_on.layout.align(
                in_terms_of(self.trained_on.layout, fields)
            )
            if self.variables is not None or self.levels is not None:
                asked = Layout.of(fields, self.variables or layout.variables, self.levels)
                if sorted(asked.labels) != sorted(layout.labels):
                    raise InputError(
                        f"The model needs exactly {listing(layout.labels)}; "
                        "leave data.variables and data.levels out."
                    )
        record = Record(fields, layout, self.trained_on)
        self._split(record.times)  # a wrong date or step fails before the long read
        record.scan(self.memory_gb * 2**30)
        return record

    @cached_property
    def step(self) -> int:
        return time_step(self.record.times)

    @cached_property
    def periods(self) -> dict[str, np.ndarray]:
        """Positions in the record of the train, val and test periods."""
        return self._split(self.record.times)

    def _split(self, times: np.ndarray) -> dict[str, np.ndarray]:
        step, val_from, test_from = time_step(times), self.val_from, self.test_from
        if self.trained_on is not None:
            if step != self.trained_on.step:
                raise InputError(
                    f"The model steps by {self.trained_on.step / HOUR:g} h, "
                    f"and the data by {step / HOUR:g} h."
                )
            val, test = (self.trained_on.periods[name][0] for name in ("val", "test"))
            if times[0] < test <= times[-1]:
                test_from = test_from or date_text(test)
                if times[0] < val < parse_date("data.test_from", test_from):
                    val_from = val_from or date_text(val)
        return split_times(times, val_from, test_from)

    def require_unseen(self, period: str) -> None:
        """Refuse to score a period that the trained model was fitted or selected on."""
        assert self.trained_on is not None
        used = self.trained_on.periods
        first, last = used["train"][0], used["val" if period == "test" else "train"][1]
        times = self.times(period)
        if self.simulated == self.trained_on.simulated and times[0] <= last and times[-1] >= first:
            raise InputError(
                f"The {PERIOD_NAMES[period]} period, {span_text(times)}, overlaps the model's own "
                f"data, {date_text(first)} to {date_text(last)}. Set a later data.{period}_from."
            )

    @property
    def simulated(self) -> bool:
        return SIMULATED in self.record.fields.attrs

    @property
    def batch_size(self) -> int:
        return self._batch_size or int(np.clip(POINTS_PER_BATCH // self.grid.size, 1, 32))

    @property
    def layout(self) -> Layout:
        return self.record.layout

    @property
    def grid(self) -> Grid:
        return self.layout.grid

    def times(self, period: str) -> np.ndarray:
        return self.record.times[self.periods[period]]

    @cached_property
    def summary(self) -> DataSummary:
        return self.summarize()

    def summarize(self) -> DataSummary:
        return DataSummary(
            layout=self.layout,
            scaling=fit_scaling(self.record, self.periods["train"], self.step),
            step=self.step,
            times_of_day=np.unique(self.times("train") % DAY).tolist(),
            seasonal=spans_a_year(self.times("train")),
            periods={name: self.times(name)[[0, -1]].tolist() for name in self.periods},
            simulated=self.simulated,
        )

    def describe(self) -> dict[str, str]:
        return {
            "Variables": ", ".join(self.layout.labels),
            "Grid": f"{self.grid}, every {self.step / HOUR:g} h",
        } | {
            title.capitalize(): f"{span_text(self.times(name))} ({len(self.times(name))} times)"
            for name, title in PERIOD_NAMES.items()
        }

    def fingerprints(self, period: str, task: object) -> dict[str, str]:
        """Of all the data, and of what is scored: `period`, for the purpose that `task` names."""
        record, scored = self.record, self.periods[period]
        about = self.layout.labels, self.layout.units, self.grid.shape
        return {
            "data": fingerprint(about, record.times, record.checksums),
            "scored": fingerprint(
                about,
                task,
                record.times[scored],
                record.checksums[scored],
                simulated=self.simulated,
            ),
        }

    def windows(self, period: str, length: int) -> Windows:
        positions = unbroken_windows(self.record.times, self.periods[period], length, self.step)
        if not len(positions):
            raise InputError(
                f"The {PERIOD_NAMES[period]} period, {span_text(self.times(period))}, has no "
                f"{length} times in a row. Move data.val_from or data.test_from, or add data."
            )
        return Windows(self.record, positions)

    def train_dataloader(self) -> DataLoader[Batch]:
        windows = self.windows("train", self.window)
        if self.same_hour_batches:
            return windows.loader(batch_sampler=SameHourBatches(windows, self.batch_size))
        return windows.shuffled(self.batch_size, self.epoch_batches)

    def val_dataloader(self) -> DataLoader[Batch]:
        windows = self.windows("val", self.window)
        if self.epoch_batches:
            # Short epochs get a short validation. Even spacing could lock onto one time of day.
            order = np.random.default_rng(0).permutation(len(windows))
            chosen = np.sort(order[:MOST_VALIDATION_WINDOWS])
            windows = Windows(self.record, windows.positions[chosen])
        return windows.loader(batch_size=self.batch_size)

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.windows("test", self.window).loader(batch_size=self.batch_size)
