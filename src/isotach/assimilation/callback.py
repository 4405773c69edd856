"""The Lightning callback that runs a `Cycle` for each test batch, and logs its scores."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor, nn

from isotach.assimilation.covariances.inflation import InflationState
from isotach.assimilation.cycle import Cycle, CycleRecord, FilterState, Update
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.setup import Setup
from isotach.data.times import date_text
from isotach.data.windows import Batch
from isotach.errors import DivergenceError

Observer = Callable[[Tensor | None, int], Observations]  # of the truth, if known, and the time


class Latest(NamedTuple):
    """What the last cycle saw, for other callbacks."""

    record: CycleRecord
    observations: Observations | None
    withheld: Observations | None
    truth: Tensor | None


class Cycled(LightningModule):
    """Lets `Trainer.test` drive any module whose forward takes (state) or (state, time)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        parameters = inspect.signature(model.forward).parameters.values()
        self.takes_time = sum(p.default is p.empty or p.name == "time" for p in parameters) > 1

    def forward(self, state: Tensor, time: Tensor, **noise: Tensor) -> Tensor:
        return self.model(state, *[time] * self.takes_time, **noise)

    def test_step(self, *_: Any) -> None:
        """The callback does the work."""


class Assimilation(Callback):
    """Runs one cycle for each test batch, which holds a time and, if it is known, the truth.

    Args:
        ensemble: (member, layer, lat, lon), one `step` before the first cycle.
        step: Seconds that the model advances in one call.
        observer: Gives each cycle's observations. Without it the ensemble runs free.
        withheld: Gives the observations of a time that are only scored.
        update, settings: Those of `Cycle`, such as `inflation`.
    """

    def __init__(
        self,
        ensemble: Tensor,
        step: int,
        diagnostics: Diagnostics,
        observer: Observer | None = None,
        update: Update | None = None,
        withheld: Callable[[int], Observations] | None = None,
        **settings: Any,
    ) -> None:
        self.cycle, self.step, self.diagnostics = Cycle(step, update, **settings), step, diagnostics
        self.observer, self.withheld = observer, withheld
        self.state, self.has_begun = FilterState(ensemble, time=0), False
        self.derived: Setup | None = None  # what the filter that built it derived, if any
        self.latest: Latest | None = None

    @property
    def ensemble(self) -> Tensor:
        return self.state.ensemble

    @property
    def time(self) -> int | None:
        """Of `ensemble`, once a cycle has run."""
        return self.state.time if self.has_begun else None

    def outlook(self, model: nn.Module, steps: int) -> Iterator[Tensor]:
        return self.cycle.forecast(self.state, model, steps)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.load_state_dict(move_data_to_device(self.state_dict(), module.device), resumes=False)
        self.diagnostics.to(module.device)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        truth, time = next(iter(batch.fields[0]), None), int(batch.times[0, 0])
        try:
            scores = self.cycle_to(time, module, truth)
        except (DivergenceError, torch.linalg.LinAlgError) as error:
            cause = error if isinstance(error, DivergenceError) else "its covariance is singular"
            raise DivergenceError(f"The filter diverged at {date_text(time)}: {cause}.") from error
        for logger in trainer.loggers:
            logger.log_metrics(scores, step=self.diagnostics.cycle_count() - 1)

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.diagnostics.require_accepted(fewest_cycles=1)

    def cycle_to(self, time: int, model: nn.Module, truth: Tensor | None) -> dict[str, float]:
        state = self.state if self.has_begun else replace(self.state, time=time - self.step)
        while state.time + self.step < time:  # a gap in the record
            state = replace(self.cycle.step(state, model, None)[0], forecasts=(), is_analysis=False)
        device = state.ensemble.device
        observations = self.observer(truth, time).to(device) if self.observer else None
        self.state, record = self.cycle.step(state, model, observations)
        self.has_begun = True
        withheld = self.withheld(time).to(device) if self.withheld else None
        self.latest = Latest(record, observations, withheld, truth)
        withheld = withheld and self.cycle.at_own_times(withheld, record.around)
        return self.diagnostics.add_cycle(self.state, record, truth, withheld, self.cycle)

    def state_dict(self) -> dict[str, Any]:
        inflation = self.state.inflation._asdict() if self.state.inflation else {}
        state: dict[str, Any] = {"ensemble": self.ensemble, "forecasts": list(self.state.forecasts)}
        state |= {"lagged": self.state.lagged}
        cycles = self.diagnostics.cycle_count()
        return state | {"time": self.time, "inflation": inflation, "cycles": cycles}

    def load_state_dict(self, state: dict[str, Any], resumes: bool = True) -> None:
        inflation = InflationState(**state["inflation"]) if state["inflation"] else None
        self.has_begun = state["time"] is not None
        lagged, layers = state.get("lagged"), self.cycle.lag * self.cycle.lagged_layers
        lagged = lagged if lagged is not None and lagged.shape[1] == layers else None
        self.state = FilterState(
            state["ensemble"],
            state["time"] or 0,
            inflation,
            state["forecasts"],
            self.has_begun,
            lagged,
        )
        if resumes:
            self.diagnostics.earlier_cycles = state["cycles"]
