"""3D-Var and 4D-Var: one state, and a background covariance that does not follow the weather.

    J(x) = ½ (x − xᵇ)ᵀ B⁻¹ (x − xᵇ) + ½ (y − H M(x))ᵀ R⁻¹ (y − H M(x)),    B = L ∘ (Zᵀ Z)

In 3D-Var, M is the identity, and the minimum is one linear solve. In 4D-Var, x lies some steps
before the observations, M is the model, and autograd gives the gradient.
"""

import math
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.covariances.model_error import ModelError
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.coverage import CUTOFF_PER_RADIUS
from isotach.assimilation.cycle import Cycle, FilterState, Transition
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import denkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.localization import Localization, cutoff_text, require_cutoff
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.recipe import MERGES_FROM, Filter
from isotach.errors import require_count, require_positive
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import Sphere
from isotach.geo.smoothing import Smoother

LEAST_ERROR = 0.1  # of the background's, for an observation in 4D-Var


@dataclass(frozen=True)
class StaticCovariance:
    root: Tensor  # Z, (sample, layer, lat, lon)
    cutoff_km: float = math.inf  # of L

    def __call__(self, forecast: Tensor, background: Tensor, operators: Operators) -> Tensor:
        """An operator is linearized over states that lie as far from the background as B says."""
        if not operators.functions:
            return self.root
        size, state = len(self.root) ** 0.5, background[:, : self.root.shape[1]]
        above, below = (operators.derived(state + k * self.root) for k in (size, -size))
        return torch.cat([self.root, (above - below) / (2 * size)], 1)


@dataclass(frozen=True)
class ThreeDVar(Filter):
    """
    Args:
        lead: Z holds the errors of earlier forecasts of so many steps, from the same season.
            With 0 it holds earlier states, so that B follows the climatological covariance.
        samples: How many.
        scale: A factor on B.
        cutoff_km: Where the taper reaches zero, as for the EnKF.
        first_spread: As for the EnKF.
    """

    name = "3dvar"
    members: int = field(default=1, init=False)
    lead: int = 8
    samples: int = 128
    scale: float = 1.0
    cutoff_km: float | None = None
    first_spread: float | None = None

    def __post_init__(self) -> None:
        require_count("filter.lead", self.lead, least=0)
        require_count("filter.samples", self.samples, least=2)
        require_positive("filter.scale", self.scale)
        require_cutoff(self.cutoff_km)
        if self.first_spread is not None:
            require_positive("filter.first_spread", self.first_spread)

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        data, sphere = experiment.data, Sphere(experiment.data.grid)
        observing = experiment.observing(model, sphere)
        if self.lead:
            error = ModelError.fit(model, data, experiment.period, self.samples, self.lead, True)
            samples = error.residuals
        else:
            earlier = np.linspace(0, data.periods[experiment.period][0] - 1, self.samples)
            samples = data.record.states(np.unique(earlier.astype(int)), model.history, data.step)
        root = anomalies(samples.to(model.device)) * self.scale**0.5
        cutoff_km = self.cutoff_km or experiment.coverage.cutoff_km(
            ModelError(root[:, : model.channels]).correlation_km(data.grid)
        )
        count = len(root)
        if count > root[0].numel():  # as many rows as the state has values give the same B
            root = torch.linalg.qr(root.flatten(1)).R.reshape(-1, *root.shape[1:])
        first = experiment.first_ensemble(model, 1, self.first_spread)
        callback = Assimilation(
            first,
            diagnostics=diagnostics,
            update=partial(denkf_update, localization=Localization(sphere, cutoff_km, shared=True)),
            covariance=StaticCovariance(root, cutoff_km),
            constraints=model.constraints,
            merges_from=MERGES_FROM,
            **observing,
        )
        return callback, {
            "Filter": f"{self.name}, B from {count} samples, {cutoff_text(cutoff_km)}"
        }


@dataclass(frozen=True)
class FourDVar(ThreeDVar):
    """The window slides by one step, and each observation is used once, at its end.

    Args:
        window: Steps between the state that is corrected and the observations.
        iterations: Of L-BFGS. Each runs the model through the window and back.
    """

    name = "4dvar"
    window: int = 2
    iterations: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("filter.window", self.window)
        require_count("filter.iterations", self.iterations)

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        callback, facts = super().callback(model, experiment, diagnostics)
        cycle, smoother = callback.cycle, None
        assert isinstance(cycle.covariance, StaticCovariance)
        root, cutoff_km = cycle.covariance.root, cycle.covariance.cutoff_km
        if math.isfinite(cutoff_km):  # smoothed noise is correlated over √2 times the radius
            radius_km = cutoff_km / CUTOFF_PER_RADIUS / 2**0.5
            smoother = Smoother(model.summary.layout.grid, radius_km).to(model.device)
        settings: dict[str, Any] = {x.name: getattr(cycle, x.name) for x in fields(cycle)}
        settings |= {"lag": self.window, "lagged_layers": root.shape[1]}
        callback.cycle = WindowCycle(
            **settings, root=root.float(), smoother=smoother, iterations=self.iterations
        )
        past = [
            experiment.first_ensemble(model, 1, self.first_spread, k + 1)
            for k in range(self.window)
        ]
        callback.state = replace(callback.state, lagged=torch.cat(past, 1))
        return callback, facts


@dataclass(frozen=True, kw_only=True)
class WindowCycle(Cycle):
    """`lagged` holds the last trajectory. Its oldest state is the background of the next.

    That state's increment is Σₖ zₖ ∘ G αₖ, where G smooths, and G Gᵀ is the taper. So the first
    term of the cost is ½ |α|² (Lorenc 2003).
    """

    root: Tensor
    smoother: Smoother | None
    iterations: int

    def increment(self, control: Tensor) -> Tensor:
        if self.smoother is not None:
            control = self.smoother(control) / self.smoother.of_noise(control.shape[-1]).to(control)
        return (self.root * control[:, None]).sum(0)

    def _analyse(
        self, state: FilterState, forecast: Tensor, observations: Observations, model: Transition
    ) -> tuple[FilterState, Tensor]:
        assert state.lagged is not None
        with torch.inference_mode(False), torch.enable_grad():
            # A Trainer's tensors cannot enter autograd, but their copies can.
            start = state.lagged[:, -self.lagged_layers :].detach().clone()
            observations = observations[torch.arange(len(observations), device=start.device)]
            states = self._minimized(start, state.time, observations, model)
        lagged = torch.cat(states[-2::-1], 1)
        return replace(state, ensemble=states[-1], lagged=lagged), state.ensemble

    def _minimized(
        self, start: Tensor, end: int, observations: Observations, model: Transition
    ) -> list[Tensor]:
        plane = (1, 1) if self.smoother is None else start.shape[2:]
        control = self.root.new_zeros(len(self.root), *plane).requires_grad_()
        # With nearly exact observations, the cost would be too steep for so few iterations.
        spread = observations.observe(self.covariance(start, start, self.operators)).norm(dim=0)  # type: ignore[misc]
        errors = observations.errors.maximum(LEAST_ERROR * spread).clamp(min=1e-30)

        def trajectory() -> list[Tensor]:
            states = [self._constrained(start + self.increment(control), start)]
            for time in range(end - self.lag * self.interval, end, self.interval):
                states.append(self._advance(model, states[-1], time, 0)[0])
            return states

        def cost() -> Tensor:
            observed = observations.observe(self.operators.extended(trajectory()[-1]))[0]
            misses = (observations.values - observed) / errors
            total = (control.square().sum() + misses.square().sum()) / 2
            (control.grad,) = torch.autograd.grad(total, control)
            return total.detach()

        options: Any = {"history_size": 10, "line_search_fn": "strong_wolfe"}
        torch.optim.LBFGS(
            [control], max_iter=self.iterations, tolerance_change=1e-4, **options
        ).step(cost)
        with torch.no_grad():
            return trajectory()
