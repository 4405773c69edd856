"""One cycle of a filter, as a pure function: forecast, inflate, screen, analyse."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from isotach.assimilation.covariances.inflation import AdaptiveInflation, InflationState, inflate
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.vector import Observations
from isotach.data.state import Constraints
from isotach.precision import exact_float32
from isotach.ranks import Ranks

Transition = Callable[..., Tensor]  # of the members, their times and, if it takes any, `noise`
Update = Callable[[Tensor, Observations, Tensor, Generator], Tensor]
Adjustment = Callable[[Tensor, Tensor, Generator], Tensor]  # of the analysis and the background


@dataclass(frozen=True)
class FilterState:
    """All that the next cycle needs.

    `ensemble` is (member, layer, lat, lon). Its first layers are the fields at `time`; any others,
    such as earlier times, are updated too.
    """

    ensemble: Tensor
    time: int
    inflation: InflationState | None = None
    forecasts: Sequence[Tensor] = ()  # from earlier analyses and valid at `time`, by lead
    is_analysis: bool = False  # only an analysis starts a forecast


class Innovations(NamedTuple):
    """For each observation."""

    channels: Tensor
    values: Tensor  # observed less background
    variances: Tensor  # that the spread and the observation's error lead one to expect
    rejected: Tensor


class CycleRecord(NamedTuple):
    background: Tensor | None = None  # after inflation; None in a free run
    innovations: Innovations | None = None
    clamped: Tensor | None = None  # the number of values that `widest` cut, by layer


@dataclass(frozen=True)
class Cycle:
    """
    Args:
        interval: Seconds that the model advances in one call.
        update: The analysis: a function of the ensemble, the observations, Z and a generator.
        widest: How far from the ensemble's median a model step may take a member, by layer.
        model_error: Applied after each model step.
        inflation: A factor on the background's anomalies, or an `AdaptiveInflation`.
        covariance: Gives Z, with Zᵀ Z the background covariance, from the ensemble before and
            after model error, and the operators. By default Z is the background's anomalies.
        adjustments: Applied in turn to the analysis, as relaxation and rotation are.
        constraints: The bounds that every member keeps, and the forcing and rim that it shares.
        gross_error: Observations this many standard deviations from the background are rejected.
        noise_maps: Of white noise, that a stochastic model takes for each member.
        leads: Steps of the ensemble forecast that is made from each analysis.
    """

    interval: int
    update: Update | None = None
    widest: Tensor | None = None
    model_error: Callable[[Tensor, Generator], Tensor] | None = None
    inflation: AdaptiveInflation | float = 1.0
    covariance: Callable[[Tensor, Tensor, Operators], Tensor] | None = None
    adjustments: Sequence[Adjustment] = ()
    constraints: Constraints | None = None
    operators: Operators = field(default_factory=Operators)
    gross_error: float | None = None
    noise_maps: int = 0
    leads: int = 0
    seed: int = 0

    def step(
        self, state: FilterState, model: Transition, observations: Observations | None
    ) -> tuple[FilterState, CycleRecord]:
        """Step all members in one batch, and analyse the observations of the new time."""
        forecast, background, clamped = self._advance(model, state.ensemble, state.time, 0)
        older = enumerate(state.forecasts[: self.leads - 1], 1)
        forecasts = [self._advance(model, x, state.time, lead)[1] for lead, x in older]
        forecasts = [background, *forecasts] if self.leads and state.is_analysis else []
        time = state.time + self.interval
        state = FilterState(background, time, state.inflation, forecasts, is_analysis=True)
        if observations is None or self.update is None:
            return state, CycleRecord(clamped=clamped)
        with exact_float32():
            innovations = self._innovations(background, observations)
            if len(accepted := observations[~innovations.rejected]):
                state, background = self._analyse(state, forecast, accepted)
        return state, CycleRecord(background, innovations, clamped)

    def _analyse(
        self, state: FilterState, forecast: Tensor, observations: Observations
    ) -> tuple[FilterState, Tensor]:
        assert self.update is not None
        factor: Tensor | float
        if isinstance(self.inflation, AdaptiveInflation):
            learned, factor = self.inflation.estimate(state.inflation, state.ensemble, observations)
        else:
            learned, factor = None, self.inflation
        background, generator = inflate(state.ensemble, factor), self._generator(state.time, 0)
        extended = self.operators.extended(background)
        if self.covariance is None:
            root = anomalies(extended)
        else:
            root = self.covariance(inflate(forecast, factor), background, self.operators)
        analysis = self.update(extended, observations, root, generator)[:, : background.shape[1]]
        for adjust in self.adjustments:
            analysis = adjust(analysis, background, generator)
        learned = learned and learned.after(background, analysis)
        return replace(
            state, ensemble=self._constrained(analysis, background), inflation=learned
        ), background

    def forecast(self, state: FilterState, model: Transition, steps: int) -> Iterator[Tensor]:
        """The present ensemble, and then its forecast after each step, with model error."""
        yield (ensemble := state.ensemble)
        for lead in range(steps):
            time = state.time + lead * self.interval
            yield (ensemble := self._advance(model, ensemble, time, lead)[1])

    def _advance(
        self, model: Transition, ensemble: Tensor, time: int, lead: int
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """One model step before and after model error, and how many values were clamped."""

        def advance(members: Tensor, noise: Tensor) -> Tensor:
            times = torch.full((len(members),), time, device=members.device)
            given = {"noise": noise} if self.noise_maps else {}
            return model(members, times, **given).to(members.dtype).contiguous()

        generator = self._generator(time, 1 + lead)
        noise = torch.randn(
            len(ensemble), self.noise_maps, *ensemble.shape[2:], generator=generator
        )
        forecast, clamped = Ranks.current().by_members(advance, ensemble, noise), None
        if self.widest is not None:
            widest = self.widest.to(forecast)
            if (forecast.amax(0) - forecast.amin(0) > widest).any():
                # Sorted, since torch.median has no deterministic form on a GPU.
                middle, free = forecast.sort(0).values[(len(forecast) - 1) // 2], forecast
                forecast = free.clamp(middle - widest, middle + widest)
                clamped = (forecast != free).sum((0, 2, 3))
        if self.model_error is None:
            return forecast, forecast, clamped
        perturbed = self.model_error(forecast, generator)
        return forecast, self._constrained(perturbed, forecast), clamped

    def _constrained(self, ensemble: Tensor, before: Tensor) -> Tensor:
        return ensemble if self.constraints is None else self.constraints.kept(ensemble, before)

    def _innovations(self, background: Tensor, observations: Observations) -> Innovations:
        observed = observations.observe(self.operators.extended(background))
        values = observations.values - observed.mean(0)
        variances = anomalies(observed).square().sum(0) + observations.errors.square()
        limits = (self.gross_error or torch.inf) * variances.sqrt()
        rejected = (values.abs() > limits) | ~values.isfinite()
        return Innovations(observations.channels, values, variances, rejected)

    def _generator(self, time: int, purpose: int) -> Generator:
        """Seeded from the cycle's time, so that a continued run draws what an unbroken one does."""
        seeds = np.random.SeedSequence([self.seed, time % 2**64, purpose])
        return Generator().manual_seed(int(seeds.generate_state(1)[0]))
