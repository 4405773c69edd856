"""The Lightning callback that cycles an ensemble: forecast, analyse, log."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from isotach.assimilation.covariances.inflation import inflate
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import anomalies
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.vector import Observations
from isotach.data.times import HOUR, date_text
from isotach.data.windows import Batch
from isotach.errors import DivergenceError
from isotach.ranks import Ranks

Observer = Callable[[Tensor | None, int], Observations]  # of the truth, if known, and the time
Update = Callable[[Tensor, Observations, Tensor, torch.Generator], Tensor]
Adjustment = Callable[[Tensor, Tensor, torch.Generator], Tensor]  # analysis, background


class Cycled(LightningModule):
    """Lets `Trainer.test` drive any module whose forward takes (state) or (state, time)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        parameters = inspect.signature(model.forward).parameters.values()
        self.takes_time = sum(p.default is p.empty or p.name == "time" for p in parameters) > 1

    def forward(self, state: Tensor, time: Tensor) -> Tensor:
        return self.model(state, time) if self.takes_time else self.model(state)

    def test_step(self, *_: Any) -> None:
        """The callback does the work."""


@dataclass(eq=False)
class Assimilation(Callback):
    """Runs one cycle for each test batch, which holds a time and, if it is known, the truth.

    Args:
        ensemble: (member, layer, lat, lon), one `step` before the first cycle. The truth is
            compared with its first layers; any others, such as earlier times, are updated too.
        step: Seconds that the model advances in one call.
        observer: Gives each cycle's observations. Without it the ensemble runs free.
        update: The analysis: a function of the ensemble, the observations, Z and a generator.
        widest: How far from the ensemble's median a model step may take a member, by layer.
        model_error: Applied after each model step.
        inflation: A factor on the background's anomalies, or a function that gives one.
        covariance: Gives Z, with Zᵀ Z the background covariance, from the ensemble before and
            after model error. By default Z is the background's anomalies.
        adjustments: Applied in turn to the analysis, as relaxation and rotation are.
        withheld: Gives the observations of a time that are only scored.
        gross_error: Observations this many standard deviations from the background are rejected.
        leads: Steps of the ensemble forecast that is made from each analysis.
    """

    ensemble: Tensor
    step: int
    diagnostics: Diagnostics
    observer: Observer | None = None
    update: Update | None = None
    widest: Tensor | None = None
    model_error: Callable[[Tensor, torch.Generator], Tensor] | None = None
    inflation: Callable[[Tensor, Observations], Tensor] | float = 1.0
    covariance: Callable[[Tensor, Tensor], Tensor] | None = None
    adjustments: Sequence[Adjustment] = ()
    operators: Operators = field(default_factory=Operators)
    withheld: Callable[[int], Observations] | None = None
    gross_error: float | None = None
    leads: int = 0
    seed: int = 0
    time: int | None = None  # of `ensemble`, once a cycle has run
    forecasts: list[Tensor] = field(default_factory=list)  # valid then, by lead

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.ensemble = self.ensemble.to(module.device)
        self.forecasts = [forecast.to(module.device) for forecast in self.forecasts]
        for part in (self.diagnostics, self.inflation):
            if isinstance(part, nn.Module):
                part.to(module.device)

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
            scores = self.cycle(module, truth, time)
        except (DivergenceError, torch.linalg.LinAlgError) as error:
            cause = error if isinstance(error, DivergenceError) else "its covariance is singular"
            raise DivergenceError(f"The filter diverged at {date_text(time)}: {cause}.") from error
        for logger in trainer.loggers:
            logger.log_metrics(scores, step=self.diagnostics.cycle_count() - 1)

    def cycle(self, model: nn.Module, truth: Tensor | None, time: int) -> dict[str, float]:
        forecast, scores = self.advance(model, time), {}
        withheld = self.withheld(time).to(forecast.device) if self.withheld else None

        def record(stage: str, ensemble: Tensor, lead_hours: float = 0) -> None:
            scores.update(self.diagnostics.add(stage, ensemble, truth, time, lead_hours))
            if withheld:
                observed = withheld.observe(self.operators.extended(ensemble))
                self.diagnostics.add_withheld(stage, observed, withheld, time, lead_hours)

        for lead, ensemble in enumerate(self.forecasts, 1):
            record("forecast", ensemble, lead * self.step / HOUR)
        if self.observer is not None and self.update is not None:
            observations = self.screened(self.observer(truth, time).to(forecast.device), time)
            inflation = self.inflation if len(observations) else 1.0
            factor = inflation(self.ensemble, observations) if callable(inflation) else inflation
            self.ensemble = inflate(self.ensemble, factor)
            record("background", self.ensemble)
            if len(observations):
                self.ensemble = self.analysed(inflate(forecast, factor), observations, time)
        record("analysis", self.ensemble)
        return scores

    def advance(self, model: nn.Module, until: int) -> Tensor:
        """Step all members in one batch; across a gap in the record, several times.

        Returns the last step as it was before model error.
        """
        forecast = self.ensemble
        for time in range(until - self.step if self.time is None else self.time, until, self.step):
            forecast, self.ensemble = self._stepped(model, self.ensemble, time, 0)
            if self.leads and time == self.time:  # the background is the newest forecast
                older = enumerate(self.forecasts[: self.leads - 1], 1)
                stepped = [self._stepped(model, state, time, lead)[1] for lead, state in older]
                self.forecasts = [self.ensemble, *stepped]
            else:
                self.forecasts = []
        self.time = until
        return forecast

    def outlook(self, model: nn.Module, steps: int) -> Iterator[Tensor]:
        """The present ensemble, and then its forecast after each step, with model error."""
        assert self.time is not None
        yield (ensemble := self.ensemble)
        for lead in range(steps):
            yield (
                ensemble := self._stepped(model, ensemble, self.time + lead * self.step, lead)[1]
            )

    def _stepped(
        self, model: nn.Module, ensemble: Tensor, time: int, lead: int
    ) -> tuple[Tensor, Tensor]:
        def step(members: Tensor) -> Tensor:
            times = torch.full((len(members),), time, device=members.device)
            return model(members, times).to(members.dtype).contiguous()

        forecast = Ranks.current().by_members(step, ensemble)
        if self.widest is not None and (forecast.amax(0) - forecast.amin(0) > self.widest).any():
            middle = forecast.median(0).values
            forecast = forecast.clamp(middle - self.widest, middle + self.widest)
        if self.model_error is None:
            return forecast, forecast
        return forecast, self.model_error(forecast, self._generator(time, 1 + lead))

    def screened(self, observations: Observations, time: int) -> Observations:
        observed = observations.observe(self.operators.extended(self.ensemble))
        innovations = observations.values - observed.mean(0)
        variances = anomalies(observed).square().sum(0) + observations.errors.square()
        gross = innovations.abs() > (self.gross_error or torch.inf) * variances.sqrt()
        self.diagnostics.add_innovations(observations.channels, innovations, variances, gross, time)
        return observations[~gross]

    def analysed(self, forecast: Tensor, observations: Observations, time: int) -> Tensor:
        assert self.update is not None
        background, generator = self.ensemble, self._generator(time, 0)
        root = self.covariance(forecast, background) if self.covariance else anomalies(background)
        root = self.operators.extended_root(root, background)
        analysis = self.update(self.operators.extended(background), observations, root, generator)
        analysis = analysis[:, : background.shape[1]]
        for adjust in self.adjustments:
            analysis = adjust(analysis, background, generator)
        return analysis

    def _generator(self, time: int, purpose: int) -> torch.Generator:
        """Chance depends on the time alone, so a continued run draws what an unbroken one does."""
        seeds = np.random.SeedSequence([self.seed, time % 2**64, purpose])
        return torch.Generator().manual_seed(int(seeds.generate_state(1)[0]))

    def state_dict(self) -> dict[str, Any]:
        """All that the next cycle needs."""
        inflation = self.inflation.state_dict() if isinstance(self.inflation, nn.Module) else {}
        state = {"ensemble": self.ensemble, "forecasts": self.forecasts, "time": self.time}
        return state | {"inflation": dict(inflation), "cycles": self.diagnostics.cycle_count()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ensemble, self.forecasts = state["ensemble"], state["forecasts"]
        self.time, self.diagnostics.earlier_cycles = state["time"], state["cycles"]
        if isinstance(self.inflation, nn.Module) and state["inflation"]:
            self.inflation.load_state_dict(state["inflation"])
