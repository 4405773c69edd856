"""Train through the filter: its localization and inflation, and the model inside it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.assimilation.covariances.sample import variance
from isotach.assimilation.cycle import Cycle, CycleRecord, FilterState
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.learned import FilterParameters
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.recipe import InflatedFilter
from isotach.data.state import FORCING
from isotach.data.times import date_text
from isotach.errors import (
    InputError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import Sphere
from isotach.nn.muon import Muon
from isotach.nn.schedule import scheduled, share_done
from isotach.scores.gridded import crps_of_errors

LOSSES = "crps", "likelihood"
MODEL_RATE = 3e-4
RUNS, STEPS_PER_EPOCH = 3, 50  # runs of the filter that take turns, at other dates


class FilterLearner(LightningModule):
    """Each step cycles a running filter a few times, and follows the gradient back through them.

    It sees only times before the test period. Its `experiment` is one of the validation period.

    Args:
        loss: "crps" of the analyses against the data, or the "likelihood" of the observations
            under the backgrounds, which needs no truth. By default real observations take that.
        cycles: That the gradient passes through.
        spin_up: Cycles of a new run before it teaches anything.
        learning_rate, model_learning_rate: With 0 for the second, the model stays as it is. By
            default a good model does, since a few cycles teach it less than its training did.
    """

    decay_share = 0.7

    def __init__(
        self,
        model: TransitionModel,
        filter: InflatedFilter,
        experiment: Experiment,
        *,
        loss: str | None = None,
        cycles: int = 3,
        spin_up: int = 12,
        learning_rate: float = 0.03,
        model_learning_rate: float | None = None,
    ) -> None:
        super().__init__()
        is_real, data = experiment.reported is not None, experiment.data
        self.loss = loss or LOSSES[is_real]
        require_choice("learning.loss", self.loss, LOSSES)
        require_count("learning.cycles", cycles)
        require_count("learning.spin_up", spin_up, least=0)
        require_positive("learning.learning_rate", learning_rate)
        require_between("learning.model_learning_rate", model_learning_rate or 0, 0, 10)
        self.model, self.filter, self.cycles, self.spin_up = model, filter, cycles, spin_up
        self.learned = FilterParameters(model.channels, data.grid).to(model.device)
        if model.learned_filter:
            self.learned.load_state_dict(model.learned_filter)
        self.derived = replace(filter.setup(model, experiment), learned=self.learned)
        self.observing = experiment.observing(model, Sphere(data.grid))
        self.times, self.runs = self._times(experiment), dict[int, FilterState]()
        if model_learning_rate is None:
            model_learning_rate = 0.0 if self.derived.is_good else MODEL_RATE
        self.rates = learning_rate, model_learning_rate
        model.requires_grad_(model_learning_rate > 0)

    def _times(self, experiment: Experiment) -> np.ndarray:
        data = experiment.data
        times = data.times("train")
        if experiment.reported is not None:
            cycles, end = experiment.reported.table.cycle, data.times("test")[0]
            times = np.arange(cycles.min(), min(cycles.max() + 1, end), data.step)
        if len(times) < self.spin_up + 2 * self.cycles:
            raise InputError(
                f"Learning needs {self.spin_up + 2 * self.cycles} cycles with observations before "
                f"the test period, which begins on {date_text(data.times('test')[0])}, and has "
                f"{len(times)}. Give earlier observations, or a later data.test_from."
            )
        return times

    def train_dataloader(self) -> DataLoader[int]:
        return DataLoader(range(STEPS_PER_EPOCH), batch_size=None)  # type: ignore[arg-type]

    def share_of_schedule(self) -> float:
        return share_done(self.trainer)

    def configure_optimizers(self) -> Any:
        optimizer = Muon(self.model, self.rates[1], weight_decay=0)
        optimizer.add_param_group({"params": list(self.learned.parameters()), "lr": self.rates[0]})
        return scheduled(self, optimizer, None)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        for part in (self.model, self.learned):
            torch.nn.utils.clip_grad_norm_(part.parameters(), 1.0)

    def training_step(self, *_: Any) -> Tensor | None:
        self.model.eval()  # with no dropout, as the filter will run it
        number, random = (
            self.global_step % RUNS,
            np.random.default_rng(int(torch.randint(2**31, ()))),
        )
        state = self.runs.get(number)
        if state is None or state.time + self.cycles * self._step > self.times[-1]:
            state = self._spun_up(random)
        losses = []
        for state, record, truth in self._cycled(state, self.cycles, random):  # noqa: B020
            losses += self._losses(state, record, truth)
        self.runs[number] = replace(state, ensemble=state.ensemble.detach())
        if not losses:
            return None
        loss = torch.stack(losses).mean()
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss if loss.requires_grad else None

    @property
    def _step(self) -> int:
        return self.derived.experiment.data.step

    @torch.no_grad()
    def _spun_up(self, random: np.random.Generator) -> FilterState:
        room = len(self.times) - self.spin_up - 2 * self.cycles
        start = int(self.times[random.integers(room * 3 // 4 + 1)]) - self._step
        experiment, members = self.derived.experiment, self.filter.members
        state = FilterState(experiment.climatological_ensemble(self.model, members, start), start)
        for state, *_ in self._cycled(state, self.spin_up, random):  # noqa: B007, B020
            pass
        return state

    def _cycled(
        self, state: FilterState, count: int, random: np.random.Generator
    ) -> Iterator[tuple[FilterState, CycleRecord, Tensor]]:
        shared = {
            k: x for k, x in self.observing.items() if k not in ("step", "observer", "withheld")
        }
        settings = self.filter.settings(self.derived)[0] | shared
        cycle = replace(Cycle(self._step, **settings), seed=int(random.integers(2**31)))
        for _ in range(count):
            time = torch.tensor([state.time + self._step], device=self.device)
            truth = self.derived.experiment.data.record.at(time)[0]
            observations = self._observations(truth, state.time + self._step, random)
            state, record = cycle.step(state, self.model, observations)
            yield state, self._with_inflated_innovations(cycle, record, observations), truth

    def _observations(self, truth: Tensor, time: int, random: np.random.Generator) -> Observations:
        """Simulated ones are drawn afresh on each pass, for which their time is only a seed."""
        is_real = self.derived.experiment.reported is not None
        key = time if is_real else int(random.integers(2**62))
        return self.observing["observer"](truth, key).to(self.device)

    def _with_inflated_innovations(
        self, cycle: Cycle, record: CycleRecord, observations: Observations
    ) -> CycleRecord:
        """The likelihood is of the background that the analysis took."""
        if self.loss == "crps" or record.background is None or record.innovations is None:
            return record
        moved = cycle.at_own_times(observations, record.around)
        spread = variance(moved.observe(cycle.operators.extended(record.background)))
        variances = spread + moved.errors.square()
        return record._replace(innovations=record.innovations._replace(variances=variances))

    def _losses(self, state: FilterState, record: CycleRecord, truth: Tensor) -> list[Tensor]:
        """One loss, or none if the cycle has nothing to be scored against."""
        if self.loss == "likelihood":
            if record.innovations is None or not (used := ~record.innovations.rejected).any():
                return []
            misses, variances = record.innovations.values[used], record.innovations.variances[used]
            return [((misses.square() / variances + variances.log()) / 2).mean()]
        if truth.isnan().all():
            return []
        errors = (state.ensemble[:, : self.model.channels] - truth.nan_to_num()) / self.model.std
        crps = crps_of_errors(errors, weights=self.model.constraints.weights * truth.isfinite())
        # A geometric mean, so that a per cent counts alike for every variable.
        return [(crps[self.model.summary.state.without(FORCING)] + 1e-6).log().mean().exp()]

    def result(self) -> TransitionModel:
        """The model, with what was learned."""
        self.model.learned_filter = {k: x.cpu() for k, x in self.learned.state_dict().items()}
        return self.model.requires_grad_(True).eval()
