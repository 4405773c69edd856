"""One cycle of a filter, as a pure function: forecast, inflate, screen, analyse.

Gradients pass through it, to the ensemble, the model's weights and the filter's parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from isotach.assimilation.covariances.inflation import AdaptiveInflation, InflationState, inflate
from isotach.assimilation.covariances.sample import anomalies, variance
from isotach.assimilation.observations.merging import superobservations
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.vector import Observations
from isotach.data.state import Constraints
from isotach.forecast.transition import mean_step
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
    lagged: Tensor | None = None  # a smoother's earlier analyses as layers, the newest first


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
    around: tuple[Tensor, Tensor, Tensor] | None = None  # the members a step before, now and after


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
        merges_from: With so many observations or more, those of one cell are merged.
        own_times: Compare each observation with the model at its own time.
        noise_maps: Of white noise, that a stochastic model takes for each member.
        leads: Steps of the ensemble forecast that is made from each analysis.
        lag, lagged_layers: So many earlier analyses are updated too, and so many layers of each.
    """

    interval: int
    update: Update | None = None
    widest: Tensor | None = None
    model_error: Callable[[Tensor, Generator], Tensor] | None = None
    inflation: AdaptiveInflation | Tensor | float = 1.0
    covariance: Callable[[Tensor, Tensor, Operators], Tensor] | None = None
    adjustments: Sequence[Adjustment] = ()
    constraints: Constraints | None = None
    operators: Operators = field(default_factory=Operators)
    gross_error: float | None = None
    merges_from: int | None = None
    own_times: bool = False
    noise_maps: int = 0
    leads: int = 0
    lag: int = 0
    lagged_layers: int = 0
    seed: int = 0

    def step(
        self, state: FilterState, model: Transition, observations: Observations | None
    ) -> tuple[FilterState, CycleRecord]:
        """Step all members in one batch, and analyse the observations of the new time."""
        before, time = state, state.time + self.interval
        forecast, background, clamped = self._advance(model, state.ensemble, state.time, 0)
        older = enumerate(state.forecasts[: self.leads - 1], 1)
        forecasts = [self._advance(model, x, state.time, lead)[1] for lead, x in older]
        forecasts = [background, *forecasts] if self.leads and state.is_analysis else []
        state = FilterState(background, time, state.inflation, forecasts, True, self._lagged(state))
        if observations is None or self.update is None:
            return state, CycleRecord(clamped=clamped)
        around = None
        if self.own_times:
            around = before.ensemble, forecast, self._advance(model, forecast, time, 0)[0]
        with exact_float32():
            observations = self.at_own_times(observations, around)
            innovations = self._innovations(background, observations)
            accepted = observations[(~innovations.rejected).nonzero()[:, 0]]
            if self.merges_from is not None and len(accepted) >= self.merges_from:
                accepted = superobservations(accepted)
            if len(accepted):
                state, background = self._analyse(state, forecast, accepted, model)
        return state, CycleRecord(background, innovations, clamped, around)

    def _analyse(
        self, state: FilterState, forecast: Tensor, observations: Observations, model: Transition
    ) -> tuple[FilterState, Tensor]:
        assert self.update is not None
        factor: Tensor | float
        if isinstance(self.inflation, AdaptiveInflation):
            learned, factor = self.inflation.estimate(state.inflation, state.ensemble, observations)
        else:
            learned, factor = None, self.inflation
        background, generator = inflate(state.ensemble, factor), self._generator(state.time, 0)
        whole, layers = _joined(background, state.lagged), background.shape[1]
        extended = self.operators.extended(whole)
        if self.covariance is None:
            root = anomalies(extended)
        else:
            forecast = _joined(inflate(forecast, factor), state.lagged)
            root = self.covariance(forecast, whole, self.operators)
        updated = self.update(extended, observations, root, generator)
        analysis, lagged = updated[:, :layers], state.lagged
        learned = learned and learned.after(background, analysis)
        for adjust in self.adjustments:
            analysis = adjust(analysis, background, generator)
        if lagged is not None:
            lagged = self._constrained(updated[:, layers : whole.shape[1]], lagged)
        analysis = self._constrained(analysis, background)
        return replace(state, ensemble=analysis, inflation=learned, lagged=lagged), background

    def _lagged(self, state: FilterState) -> Tensor | None:
        if not self.lag:
            return None
        newest, size = state.ensemble[:, : self.lagged_layers], self.lag * self.lagged_layers
        older = newest.repeat(1, self.lag, 1, 1) if state.lagged is None else state.lagged
        return torch.cat([newest, older[:, : size - self.lagged_layers]], 1)

    def at_own_times(
        self, observations: Observations, around: tuple[Tensor, Tensor, Tensor] | None
    ) -> Observations:
        """As if observed at the cycle's time: less the model's change until their own.

        The change is linear between two steps, and the members' doubt about it adds to the error.
        """
        if around is None:
            return observations
        earlier, now, later = (observations.observe(self.operators.extended(x)) for x in around)
        steps = observations.offsets / self.interval
        changes = (later.where(steps > 0, earlier) - now) * steps.abs()
        errors = (observations.errors.square() + variance(changes)).sqrt()
        errors = errors.where(steps != 0, observations.errors)
        return replace(observations, values=observations.values - changes.mean(0), errors=errors)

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
        if len(ensemble) == 1:  # a lone state stands for the mean
            times = torch.full((1,), time, device=ensemble.device)
            forecast = mean_step(model, ensemble, times, noise).to(ensemble.dtype)
            return forecast, forecast, None
        # Centred, so that the luck of a few draws does not move the ensemble's mean.
        forecast = Ranks.current().by_members(advance, ensemble, noise - noise.mean(0))
        clamped = None
        if self.widest is not None:
            forecast, clamped = _within(forecast, self.widest.to(forecast))
        if self.model_error is None:
            return forecast, forecast, clamped
        perturbed = self.model_error(forecast, generator)
        return forecast, self._constrained(perturbed, forecast), clamped

    def _constrained(self, ensemble: Tensor, before: Tensor) -> Tensor:
        return ensemble if self.constraints is None else self.constraints.kept(ensemble, before)

    def _innovations(self, background: Tensor, observations: Observations) -> Innovations:
        observed = observations.observe(self.operators.extended(background))
        values, spread = observations.values - observed.mean(0), variance(observed)
        if len(background) == 1 and self.covariance is not None:
            root = self.covariance(background, background, self.operators)
            spread = observations.observe(root).square().sum(0)
        variances = spread + observations.errors.square()
        rejected = ~values.isfinite()
        if self.gross_error:
            rejected = rejected | (values.square() > self.gross_error**2 * variances)
        return Innovations(observations.channels, values, variances, rejected)

    def _generator(self, time: int, purpose: int) -> Generator:
        """Seeded from the cycle's time, so that a continued run draws what an unbroken one does."""
        seeds = np.random.SeedSequence([self.seed, time % 2**64, purpose])
        return Generator().manual_seed(int(seeds.generate_state(1)[0]))


def _joined(ensemble: Tensor, lagged: Tensor | None) -> Tensor:
    return ensemble if lagged is None else torch.cat([ensemble, lagged], 1)


def _within(members: Tensor, widest: Tensor) -> tuple[Tensor, Tensor | None]:
    """No member farther than `widest` from the median, and how many values were cut, by layer."""
    layer, row, column = (members.amax(0) - members.amin(0) > widest).nonzero().T
    if not len(layer):
        return members, None
    free, limits = members[:, layer, row, column], widest.expand_as(members[0])[layer, row, column]
    # Sorted, since torch.median has no deterministic form on a GPU.
    middle, members = free.sort(0).values[(len(free) - 1) // 2], members.clone()
    members[:, layer, row, column] = cut = free.clamp(middle - limits, middle + limits)
    return members, layer.new_zeros(members.shape[1]).index_add(0, layer, (cut != free).sum(0))
