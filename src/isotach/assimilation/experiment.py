"""What a filter and its baselines have in common: data, observations and a first ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.assimilation.coverage import Coverage
from isotach.assimilation.networks import Network
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.quality import require_sea_level_pressure
from isotach.assimilation.observations.reported import Reported
from isotach.data.datamodule import FieldsDataModule
from isotach.data.record import Record
from isotach.data.state import FORCING
from isotach.data.statistics import climatological_members
from isotach.data.times import HOUR, apart_in_day, date_text
from isotach.data.windows import Batch, Batches
from isotach.errors import InputError
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import Geometry
from isotach.progress import tracked

WIDEST = 10  # standard deviations
LONGEST_WINDOW = 3 * HOUR


class Cycles(Batches[Batch]):
    """One time a batch. Where the record lacks it, the batch has a window of no fields."""

    def __init__(self, record: Record, times: np.ndarray) -> None:
        self.record, self.times = record, times

    def __len__(self) -> int:
        return len(self.times)

    def __getitems__(self, chosen: Sequence[int]) -> Batch:
        times = self.times[np.asarray(chosen)][:, None]
        found = self.record.find(times)
        known = (found >= 0).all()
        fields = self.record[found] if known else torch.empty(1, 0, *self.record.layout.shape)
        return Batch(fields, torch.from_numpy(times))


@dataclass(frozen=True)
class Experiment:
    """No first ensemble sees a field of the cycled period."""

    data: FieldsDataModule
    network: Network
    period: str = "test"
    seed: int = 0
    reported_from: str | None = None  # an earlier period, from which real observations are taken

    @cached_property
    def reported(self) -> Reported | None:
        if self.network.path is None:
            return None
        data, hours = self.data, self.network.window_hours
        reported = Reported(
            self.network.table(data.layout),
            data.layout,
            first=int(data.times(self.reported_from or self.period)[0]),
            step=data.step,
            window=LONGEST_WINDOW if hours is None else hours * HOUR,
            withhold=self.network.withhold,
            derived=list(self.network.operators),
            trained_on=data.trained_on or data.summary,
            seed=self.seed,
        )
        require_sea_level_pressure(reported.table, data.record)
        return reported

    @cached_property
    def times(self) -> np.ndarray:
        """Of the cycles. Real observations set the span, and may run past the end of the data."""
        own = self.data.times(self.period)
        if self.reported is None:
            return own
        first, last = self.reported.table.cycle.agg(["min", "max"])
        last = min(last, own[-1]) if self.period == "val" else last
        if first > last:
            raise InputError("No observation lies in the validation period.")
        if last > own[-1] and self.data.state.is_driven:
            raise InputError(
                f"The observations run past {date_text(own[-1])}, where the data ends, and the "
                "model takes its forcing or its rim from the data."
            )
        return np.arange(first, last + 1, self.data.step)

    def errors(self, model: TransitionModel) -> dict[int, float]:
        if self.reported is not None:
            typical = self.reported.table.groupby("channel")["error"].median()
            return {int(channel): error for channel, error in typical.items() if channel >= 0}
        errors = self.network.errors(self.data.layout, model.summary.scaling.std)
        errors = {k: x for k, x in errors.items() if model.summary.state.roles[k] != FORCING}
        if not errors:
            raise InputError("observations.variables names only forcing, which is not analysed.")
        return errors

    @cached_property
    def coverage(self) -> Coverage:
        """Of a typical cycle."""
        grid = self.data.grid
        if self.reported is not None:
            return Coverage(grid, *self.reported.typical_sites())
        return Coverage(grid, *self.network.sites(grid, np.random.default_rng(0)))

    def site_count(self) -> int:
        return len(self.coverage.lat)

    def observing(self, model: TransitionModel, geometry: Geometry) -> dict[str, Any]:
        """The callback's arguments that concern observations and random draws."""
        shared = {"step": self.data.step, "seed": self.seed, "noise_maps": model.noise_maps}
        if (reported := self.reported) is None:
            errors, layout = self.errors(model), self.data.layout
            return shared | {"observer": self.network.observer(geometry, errors, self.seed, layout)}
        return shared | {
            "observer": reported,
            "withheld": lambda time: reported.at(time, withheld=True),
            "own_times": bool(reported.table.offset.any()),
            "gross_error": self.network.gross_error,
            "operators": Operators(self.data.layout.labels, self.network.operators),
        }

    def describe(self, model: TransitionModel) -> dict[str, str]:
        channels = self.data.layout.channels
        errors = ", ".join(
            f"{channels[k].label} {error:.3g} {channels[k].units}".strip()
            for k, error in self.errors(model).items()
        )
        if self.reported is None:
            sites = f"{self.site_count()} sites, sampled from the data"
            return {"Observations": f"{sites}; error {errors}"}
        table = self.reported.table
        withheld = len(table[table.withheld].drop_duplicates(["lat", "lon"]))
        return {
            "Observations": f"{self.site_count()} sites a cycle, and {withheld} withheld; "
            f"error {errors or 'as in the table'}",
            "Set aside": self.reported.describe_set_aside(),
        }

    def fingerprints(self, scored: np.ndarray) -> dict[str, str]:
        """The observations are test data too: filters that are given others cannot be compared."""
        task: object = self.network
        if self.reported is not None:
            task = int(pd.util.hash_pandas_object(self.reported.table.drop(columns="offset")).sum())
        return self.data.fingerprints(self.period, (task, scored.tolist()))

    def first_ensemble(
        self, model: TransitionModel, members: int, spread: float | None, earlier: int = 0
    ) -> Tensor:
        if spread is None:
            return self.climatological_ensemble(model, members)
        return self.perturbed_ensemble(model, members, spread, earlier)

    def climatological_ensemble(
        self, model: TransitionModel, members: int, start: int | None = None
    ) -> Tensor:
        """Random earlier states, of the right time of day and season as far as they go round."""
        record, earlier = self.data.record, np.arange(self.data.periods[self.period][0])
        start = self._start if start is None else start
        chosen = climatological_members(record, earlier, start, members, self.seed)
        return record.states(chosen, model.history, self.data.step).to(model.device)

    def perturbed_ensemble(
        self, model: TransitionModel, members: int, share: float, earlier: int = 0
    ) -> Tensor:
        """The last state before the period, or one `earlier`, plus `share` standard deviations."""
        last = self.data.periods[self.period][:1] - 1 - earlier
        state = self.data.record.states(last, model.history, self.data.step).to(model.device)
        noise = np.random.default_rng([self.seed, 1]).normal(size=(members, *state.shape[1:]))
        return state + share * model.std.repeat(model.history, 1, 1) * state.new_tensor(noise)

    @torch.no_grad()
    def spun_up_ensemble(
        self, model: TransitionModel, members: int, steps: int, noise: Sequence[float]
    ) -> Tensor:
        """Copies of one earlier state, after `steps` model steps, each followed by noise."""
        record, step = self.data.record, self.data.step
        first = self._start - steps * step
        earlier = np.arange(self.data.periods[self.period][0])
        order = np.lexsort([abs(record.times[earlier] - first), self._hours_apart(earlier, first)])
        ensemble = record.states(order[:1].repeat(members), model.history, step).to(model.device)
        random = np.random.default_rng([self.seed, 1])
        shape, size = (members, *self.data.layout.shape), np.reshape(noise, (-1, 1, 1))
        # A network trained on a short record can blow up in so long a run. A stable one never
        # meets these bounds.
        bounds = model.mean - WIDEST * model.std, model.mean + WIDEST * model.std
        for time in tracked(range(first, self._start, step), "First ensemble"):
            ensemble = model(ensemble, torch.full((members,), time, device=model.device))
            ensemble[:, : model.channels] += ensemble.new_tensor(random.normal(0, size, shape))
            ensemble = ensemble.clamp(*(bound.repeat(model.history, 1, 1) for bound in bounds))
        return ensemble

    @property
    def _start(self) -> int:
        return int(self.times[0]) - self.data.step

    def _hours_apart(self, index: np.ndarray, time: int) -> np.ndarray:
        return apart_in_day(self.data.record.times[index], time)
