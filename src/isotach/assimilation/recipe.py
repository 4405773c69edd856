"""A filter is a recipe that turns settings, a model and its data into a ready callback."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.covariances.hybrid import HybridCovariance
from isotach.assimilation.covariances.inflation import (
    AdaptiveInflation,
    inflate,
    relax_to_prior_perturbations,
    relax_to_prior_spread,
)
from isotach.assimilation.covariances.model_error import ModelError
from isotach.assimilation.cycle import Update
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.learned import FilterParameters
from isotach.assimilation.setup import Setup
from isotach.assimilation.updates.letkf import rotated
from isotach.errors import (
    InputError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import Sphere

MOST_STATIC = 0.95
AS_GOOD_AS = 30  # members: the worth of the static covariance, fitted to the simulated atmosphere
WIDEST = 3  # standard deviations
MERGES_FROM = 1000  # observations; fewer cost little as they are
KEPT = 0.3  # of a good model's background anomalies, which are in balance
MOST_RELAXED = 1.15  # the most that the derived relaxation widens, to spare exact observations


@dataclass(frozen=True)
class Filter(ABC):
    name: ClassVar[str]
    members: int = 20

    def __post_init__(self) -> None:
        require_count("filter.members", self.members, least=2)

    @abstractmethod
    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        """The callback, and what the report should say of its settings."""


@dataclass(frozen=True)
class InflatedFilter(Filter):
    """Model error, a hybrid covariance and inflation, around the update of a subclass.

    Args:
        inflation: A factor on the background anomalies, or "adaptive".
        analysis_inflation: A factor on the analysis anomalies.
        rtps, rtpp: The share by which the analysis is relaxed to the background's spread, or to
            its anomalies. Either replaces the relaxation that comes with adaptive inflation.
        rotate: Mix the members at random after each analysis.
        model_error: A factor on the residuals that are added to the members; 0 adds none.
        static_share: The share of the forecasts' covariance that the residuals' replaces. By
            default it is the model's error over that of persistence: a poor model is trusted less.
            On an uneven network it is 0 for a good model that draws its own error.
        residuals: How many residuals are kept.
        first_spread: Start from the last field before the period, with noise of so many standard
            deviations, and not from random earlier states.
        widest: Where nothing is observed, a member can stray to where a network blows up. So a
            model step may take it only so many standard deviations from the members' median; by
            default 3. Variables with bounds, such as rain, are never cut.
        lag: A smoother: so many earlier analyses are updated too.
        merge: With 1,000 observations or more, merge those of one variable in one grid cell.
        learned: Use what `learn_filter` stored with the model, if anything. By default it is.
    """

    inflation: float | str = "adaptive"
    analysis_inflation: float = 1.0
    rtps: float = 0.0
    rtpp: float = 0.0
    rotate: bool = False
    model_error: float = 1.0
    static_share: float | None = None
    residuals: int = 128
    first_spread: float | None = None
    widest: float | None = None
    lag: int | None = None
    merge: bool | None = None
    learned: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inflation != "adaptive":
            require_positive("filter.inflation, unless it is 'adaptive',", self.inflation)
        require_positive("filter.analysis_inflation", self.analysis_inflation)
        require_between("filter.rtps", self.rtps, 0, 2)
        require_between("filter.rtpp", self.rtpp, 0, 1)
        require_choice("filter.rotate", self.rotate, (True, False))
        require_between("filter.model_error", self.model_error, 0, 100)
        require_count("filter.lag", self.lag or 0, least=0)
        for name in ("merge", "learned"):
            require_choice(f"filter.{name}", getattr(self, name), (True, False, None))
        if self.lag and self.rotate:
            raise InputError(
                "filter.lag cannot be used with filter.rotate, which mixes the members."
            )
        require_between("filter.static_share", self.static_share or 0, 0, 1)
        require_count("filter.residuals", self.residuals, least=2)
        if self.widest not in (None, math.inf):
            require_positive("filter.widest", self.widest)
        if self.first_spread is not None:
            require_positive("filter.first_spread", self.first_spread)

    @abstractmethod
    def update(self, setup: Setup) -> tuple[Update, str]:
        """The analysis, and its reach in words."""

    def adjust(
        self,
        analysis: Tensor,
        background: Tensor,
        generator: Generator,
        derived: tuple[float, Tensor | float] = (0.0, 0.0),
    ) -> Tensor:
        """`derived` stands in for `rtpp` and `rtps`, if neither is set."""
        is_set = self.rtps or self.rtpp
        rtpp, rtps = (self.rtpp, self.rtps) if is_set else derived
        analysis = relax_to_prior_perturbations(analysis, background, rtpp)
        analysis = relax_to_prior_spread(
            analysis, background, rtps, math.inf if is_set else MOST_RELAXED
        )
        analysis = inflate(analysis, self.analysis_inflation)
        return rotated(analysis, generator) if self.rotate else analysis

    def setup(self, model: TransitionModel, experiment: Experiment) -> Setup:
        data, learned = experiment.data, None
        if model.learned_filter and self.learned is not False:
            learned = FilterParameters.restored(model.learned_filter, model.channels, data.grid)
            learned.to(model.device)
        error = ModelError.fit(model, data, experiment.period, self.residuals)
        return Setup(model, experiment, error, learned)

    def settings(self, setup: Setup) -> tuple[dict[str, Any], str]:
        """The arguments of a `Cycle` that are the filter's own, and their gist in words."""
        model, learned, residuals = setup.model, setup.learned, setup.error.residuals
        weights, is_stochastic = setup.experiment.data.grid.area_weights(), model.noise_maps > 0
        size, is_uneven = self.model_error, setup.long_cutoff_km is not None
        is_good = setup.is_good
        share: Any = self.static_share
        if share is None:
            share = min(float(setup.relative_errors.mean()), MOST_STATIC)
            if is_good:  # it is the few members that limit the covariance, and not the model
                share = max(share, AS_GOOD_AS / (AS_GOOD_AS + self.members))
            if is_good and is_stochastic and is_uneven:  # under two tapers it would cost much
                share = 0.0
        is_hybrid, is_adaptive = (
            bool(share or (size and not is_stochastic)),
            self.inflation == "adaptive",
        )
        relaxation: Any = setup.relaxation if is_adaptive and is_uneven else 0.0
        prior = None
        if learned is not None:
            prior = learned.inflation_factor()
            relaxation = relaxation + learned.added_relaxation()
            if share and self.static_share is None:
                share = (math.log(share / (1 - share)) + learned.static_share).sigmoid()
        if isinstance(relaxation, Tensor):
            relaxation = relaxation.repeat(model.history, 1, 1)
        adaptive = AdaptiveInflation(weights, model.channels, setup.neighbourhood, prior)
        is_free = torch.tensor(model.summary.state.bounded, device=model.device)[:, None, None]
        widest = ((self.widest or WIDEST) * model.std).masked_fill(is_free, math.inf)
        update, reach = self.update(setup)
        settings = {
            "update": update,
            "widest": widest.repeat(model.history, 1, 1),
            "constraints": model.constraints,
            "inflation": adaptive if is_adaptive else float(self.inflation),
            "adjustments": [
                partial(self.adjust, derived=(KEPT * (is_adaptive and is_good), relaxation))
            ],
            "merges_from": None if self.merge is False else MERGES_FROM,
            "lag": self.lag or 0,
            "lagged_layers": model.channels,
        }
        if size:
            settings["model_error"] = ModelError(size * residuals)
        if is_hybrid:
            settings["covariance"] = HybridCovariance(
                setup.static, weights, share, model.channels, setup.observed
            )
        words = [self.name, f"{self.members} members", reach, f"static share {share:.2f}"]
        words += [f"lag {self.lag}"] * bool(self.lag) + ["learned"] * (learned is not None)
        return settings, ", ".join(words)

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        observing = experiment.observing(model, Sphere(experiment.data.grid))
        setup = self.setup(model, experiment)
        settings, words = self.settings(setup)
        first = experiment.first_ensemble(model, self.members, self.first_spread)
        callback = Assimilation(first, diagnostics=diagnostics, **settings, **observing)
        callback.derived = setup
        return callback, {"Filter": words}
