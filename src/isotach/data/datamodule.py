"""The LightningDataModule for fields through time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from torch.utils.data import DataLoader

from isotach.data.base import DataModule
from isotach.data.calendars import parse_date_in
from isotach.data.fingerprint import fingerprint
from isotach.data.grids.fields import static_variables
from isotach.data.grids.source import open_domain
from isotach.data.layout import Layout
from isotach.data.record import Record
from isotach.data.simulated.atmosphere import SIMULATED, cached_atmosphere
from isotach.data.splits import split_times, unbroken_windows
from isotach.data.state import State
from isotach.data.state_fitting import StateSettings
from isotach.data.statistics import fit_statistics
from isotach.data.summary import PERIOD_NAMES, DataSummary
from isotach.data.times import HOUR, span_text, spans_a_year, time_of_day, time_step
from isotach.data.translation import in_terms_of
from isotach.data.windows import Batch, SameHourBatches, Windows
from isotach.errors import InputError, as_names, listing, require_between, require_count
from isotach.geo.grid import Grid
from isotach.paths import Source

# Grid points in a batch, and the most samples. A GPU idles on a CPU's batch.
BATCH_SIZES = {"cpu": (45_000, 32), "cuda": (360_000, 64)}
MOST_VALIDATION_WINDOWS = 128


class FieldsDataModule(DataModule[DataSummary]):
    """Windows of consecutive fields that cross no gap and no split.

    Args:
        path: What `open_fields` takes, or a dataset. Without it, the simulated atmosphere.
        variables, levels: What to use; by default everything.
        box: South, north, west and east edges of a regional cut.
        spacing: Interpolate any grid to one of so many degrees, over the box or the globe.
        select: One value of each further dimension, such as {"member": 0}.
        units: For variables whose file states none, or the wrong ones.
        val_from, test_from: The dates that cut the record in three.
        static: Maps that a model sees, such as orography; by default all that have no time.
        forcing, diagnostic: Variables that are known in advance, and that are not fed back.
        bounds: [low, high] by variable, with None for no bound. By default they follow from the
            CF name, or from training data that piles up at zero.
        boundary_cells: The width of the rim that a regional model takes from outside.
        window: Times in each sample; by default as many as the Trainer's model needs.
        batch_size: By default it follows the grid and the device.
        epoch_batches: Random batches in an epoch; by default an epoch is one pass.
        same_hour_batches: Keep the samples of a batch to one time of day, in one pass.
        memory_gb: Larger data stays on disk.
        loading: The settings of `DataModule`.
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
        static: Sequence[str] | None = None,
        forcing: Sequence[str] | None = None,
        diagnostic: Sequence[str] | None = None,
        bounds: Mapping[str, Sequence[float | None]] | None = None,
        boundary_cells: int | None = None,
        window: int | None = None,
        batch_size: int | None = None,
        epoch_batches: int | None = None,
        same_hour_batches: bool = False,
        memory_gb: float = 2.0,
        **loading: Any,
    ) -> None:
        super().__init__(**loading)
        require_between("data.memory_gb", memory_gb, 0, np.inf)
        for name, count in {"batch_size": batch_size, "epoch_batches": epoch_batches}.items():
            if count is not None:
                require_count(f"data.{name}", count)
        self.path, self.variables, self.levels, self.box = path, variables, levels, box
        self.val_from, self.test_from, self.spacing = val_from, test_from, spacing
        self.select, self.units = select, units
        self.stated = StateSettings(
            as_names(static),
            as_names(forcing) or [],
            as_names(diagnostic) or [],
            bounds or {},
            boundary_cells,
        )
        self.window, self.epoch_batches = window, epoch_batches
        self.same_hour_batches, self.memory_gb = same_hour_batches, memory_gb
        self.given_batch_size = batch_size

    def default_source(self) -> Path:
        return cached_atmosphere()

    @property
    def sources(self) -> list[Any]:
        return [self.path]

    def open(self) -> xr.Dataset:
        source = self.default_source() if self.path is None else self.path
        wanted = self._chosen() and [*self._chosen(), *(self.stated.static or ())]
        if not wanted and self.trained_on is not None and self.spacing is None:
            wanted = self.trained_on.layout.variables  # so that no other variable can be in the way
        return open_domain(source, wanted or None, self.box, self.spacing, self.select, self.units)

    @cached_property
    def opened(self) -> xr.Dataset:
        return self.open()

    def conformed_to(self, trained_on: DataSummary) -> Self:
        other = super().conformed_to(trained_on)
        if self.trained_on is not None:  # it is open for that model's variables, which can be slow
            other.opened = self.opened
        return other

    def _chosen(self) -> list[str]:
        """The variables that were asked for, or none if all are wanted."""
        names = as_names(self.variables)
        return [*names, *self.stated.forcing, *self.stated.diagnostic] if names else []

    @cached_property
    def record(self) -> Record:
        fields, trained = self.opened, self.trained_on
        maps = [*static_variables(fields), *(self.stated.static or ())]
        chosen = [name for name in self._chosen() if name not in maps]
        if trained is None:
            fields = fields.drop_vars(self.stated.static or (), errors="ignore")
            names = chosen if self.variables is not None else None
            layout = Layout.of(fields, names, self.levels)
        else:
            fields, layout = in_terms_of(trained.layout, fields), trained.layout
            if self.fine_tunes:
                layout = replace(layout, grid=Layout.of(fields, layout.variables).grid)
            fields, layout = layout.align(fields)
            if chosen or self.levels is not None:
                asked = Layout.of(fields, chosen or layout.variables, self.levels)
                if sorted(asked.labels) != sorted(layout.labels):
                    raise InputError(
                        f"The model needs exactly {listing(layout.labels)}; "
                        "leave data.variables and data.levels out."
                    )
        record = Record(fields, layout, trained, any_holes=self.fine_tunes)
        self._split(record.times)  # a wrong date, step or role fails before the long read
        self.stated.check(layout, trained.state if trained else None, self.fine_tunes)
        record.scan(self.memory_gb * 2**30)
        return record

    @cached_property
    def state(self) -> State:
        trained, train = self.trained_on, self.periods["train"]
        if trained is None:
            return self.stated.fit(self.record, train, self.opened)
        if self.fine_tunes:
            return self.stated.refit(trained, self.record, train, self.opened)
        return trained.state

    @cached_property
    def step(self) -> int:
        return time_step(self.record.times)

    @cached_property
    def periods(self) -> dict[str, np.ndarray]:
        """Positions in the record of the train, val and test periods."""
        return self._split(self.record.times)

    def _split(self, times: np.ndarray) -> dict[str, np.ndarray]:
        step = time_step(times)
        val_from: Any = self.val_from
        test_from: Any = self.test_from
        if self.trained_on is not None:
            if step != self.trained_on.step:
                raise InputError(
                    f"The model steps by {self.trained_on.step / HOUR:g} h, "
                    f"and the data by {step / HOUR:g} h."
                )
            val, test = (self.trained_on.periods[name][0] for name in ("val", "test"))
            if times[0] < test <= times[-1]:
                test_from = test_from or np.datetime64(test, "s")
                if times[0] < val < parse_date_in(self.opened, "data.test_from", test_from):
                    val_from = val_from or np.datetime64(val, "s")
        return split_times(times, val_from, test_from, self.opened)

    def require_unseen(self, period: str) -> None:
        assert self.trained_on is not None
        self.trained_on.require_unseen(self.times(period), self.simulated, period)

    @property
    def simulated(self) -> bool:
        return SIMULATED in self.record.fields.attrs

    @property
    def batch_size(self) -> int:
        points, most = BATCH_SIZES.get(self.device.type, BATCH_SIZES["cpu"])
        return self.given_batch_size or int(np.clip(points // self.grid.size, 1, most))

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
        scaling, normals = fit_statistics(self.record, self.periods["train"], self.step)
        return DataSummary(
            layout=self.layout,
            scaling=scaling,
            normals=normals,
            daily_cycle=normals.daily > 0,
            step=self.step,
            times_of_day=np.unique(time_of_day(self.times("train"))).tolist(),
            seasonal=spans_a_year(self.times("train")),
            periods={name: self.times(name)[[0, -1]].tolist() for name in self.periods},
            simulated=self.simulated,
            state=self.state,
            earlier=[],
        )

    def describe(self) -> dict[str, str]:
        return {
            "Variables": ", ".join(self.layout.labels),
            "Grid": f"{self.grid}, every {self.step / HOUR:g} h",
            **self.state.describe(self.layout.labels),
        } | {
            title.capitalize(): f"{span_text(self.times(name))} ({len(self.times(name))} times)"
            for name, title in PERIOD_NAMES.items()
        }

    def fingerprints(self, period: str, task: object) -> dict[str, str]:
        """Of all the data, and of what is scored: `period`, for the purpose that `task` names."""
        record, scored = self.record, self.periods[period]
        about, state = (self.layout.labels, self.layout.units, self.grid.shape), self.state
        task = (task, state.roles, state.boundary_cells) if state.is_driven else task
        maps = (x.numpy() for x in state.static.values())
        return {
            "data": fingerprint(about, record.times, record.checksums, *maps),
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

    def _for_model(self, name: str, otherwise: Any) -> Any:
        return getattr(self.trainer and self.trainer.lightning_module, name, otherwise)

    def windows_between(self, period: str, shortest: int, longest: int) -> Windows:
        """As long as they can be, if a short or broken period is to keep half of its windows."""
        fewest = len(self.windows(period, shortest)) / 2
        for length in range(longest, shortest, -1):
            positions = unbroken_windows(self.record.times, self.periods[period], length, self.step)
            if len(positions) >= fewest:
                return Windows(self.record, positions)
        return self.windows(period, shortest)

    def _samples(self, period: str) -> Windows:
        longest = max(self.window or 0, self._for_model("window", self.window or 2))
        shortest = max(self.window or 0, self._for_model("shortest_window", longest))
        return self.served.windows_between(period, shortest, longest)

    def _loading(self) -> dict[str, Any]:
        return self.loader_options(self.served.record.in_memory is not None)

    def train_dataloader(self) -> DataLoader[Batch]:
        windows = self._samples("train")
        if self.same_hour_batches:
            return windows.loader(
                batch_sampler=SameHourBatches(windows, self.batch_size), **self._loading()
            )
        return windows.shuffled(self.batch_size, self.epoch_batches, **self._loading())

    def val_dataloader(self) -> DataLoader[Batch]:
        windows = self._samples("val")
        if self.epoch_batches:
            # Short epochs get a short validation. Even spacing could lock onto one time of day.
            order = np.random.default_rng(0).permutation(len(windows))
            chosen = np.sort(order[:MOST_VALIDATION_WINDOWS])
            windows = Windows(windows.record, windows.positions[chosen])
        return windows.loader(batch_size=self.batch_size, **self._loading())

    def test_dataloader(self) -> DataLoader[Batch]:
        """For a Trainer, every start of a forecast."""
        windows = self.served.windows("test", 1 if self.trainer else self.window or 2)
        return windows.loader(batch_size=self.batch_size, **self._loading())

    def predict_dataloader(self) -> DataLoader[Batch]:
        """The start of the newest forecast that the data allows."""
        data, index = self.served, np.arange(len(self.served.record.times))
        if data.state.is_driven:  # its forcing and its rim must be there to the end
            last = data.record.times[-1] - self._for_model("lead_hours", 0) * HOUR
            index = index[data.record.times <= max(last, data.record.times[0])]
        return Windows(data.record, index[None, -1:]).loader(batch_size=1)
