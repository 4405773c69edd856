"""A filter is a recipe that turns settings, a model and its data into a ready callback."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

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
from isotach.assimilation.updates.letkf import rotated
from isotach.data.state import FORCING
from isotach.errors import (
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import Sphere

MOST_STATIC = 0.95
WIDEST = 3  # standard deviations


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
            its anomalies.
        rotate: Mix the members at random after each analysis.
        model_error: A factor on the residuals that are added to the members; 0 adds none.
        static_share: The share of the forecasts' covariance that the residuals' replaces. By
            default it is the model's error over that of persistence: a poor model is trusted less.
        residuals: How many residuals are kept.
        first_spread: Start from the last field before the period, with noise of so many standard
            deviations, and not from random earlier states.
        widest: Where nothing is observed, a member can stray to where a network blows up. So a
            model step may take it only so many standard deviations from the members' median; by
            default 3. Variables with bounds, such as rain, are never cut.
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inflation != "adaptive":
            require_positive("filter.inflation, unless it is 'adaptive',", self.inflation)
        require_positive("filter.analysis_inflation", self.analysis_inflation)
        require_between("filter.rtps", self.rtps, 0, 2)
        require_between("filter.rtpp", self.rtpp, 0, 1)
        require_choice("filter.rotate", self.rotate, (True, False))
        require_between("filter.model_error", self.model_error, 0, 100)
        require_between("filter.static_share", self.static_share or 0, 0, 1)
        require_count("filter.residuals", self.residuals, least=2)
        if self.widest not in (None, math.inf):
            require_positive("filter.widest", self.widest)
        if self.first_spread is not None:
            require_positive("filter.first_spread", self.first_spread)

    @abstractmethod
    def update(
        self, model: TransitionModel, experiment: Experiment, error: ModelError
    ) -> tuple[Update, str]:
        """The analysis, and its reach in words."""

    def adjust(self, analysis: Tensor, background: Tensor, generator: Generator) -> Tensor:
        analysis = relax_to_prior_perturbations(analysis, background, self.rtpp)
        analysis = relax_to_prior_spread(analysis, background, self.rtps)
        analysis = inflate(analysis, self.analysis_inflation)
        return rotated(analysis, generator) if self.rotate else analysis

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        data, weights = experiment.data, experiment.data.grid.area_weights()
        observing = experiment.observing(model, Sphere(data.grid))
        error = ModelError.fit(model, data, experiment.period, self.residuals)
        share = self.static_share
        if share is None:
            relative = (error.size() / model.change.flatten())[model.summary.state.without(FORCING)]
            share = min(float(relative.mean()), MOST_STATIC)
        update, reach = self.update(model, experiment, error)
        adaptive = AdaptiveInflation(weights, model.channels)
        is_free = torch.tensor(model.summary.state.bounded, device=model.device)[:, None, None]
        widest = ((self.widest or WIDEST) * model.std).masked_fill(is_free, math.inf)
        is_hybrid = share or self.model_error
        if self.first_spread is None:
            first = experiment.climatological_ensemble(model, self.members)
        else:
            first = experiment.perturbed_ensemble(model, self.members, self.first_spread)
        callback = Assimilation(
            first,
            diagnostics=diagnostics,
            update=update,
            widest=widest.repeat(model.history, 1, 1),
            constraints=model.constraints,
            model_error=ModelError(self.model_error * error.residuals)
            if self.model_error
            else None,
            inflation=adaptive if self.inflation == "adaptive" else float(self.inflation),
            covariance=HybridCovariance(error.residuals, weights, share) if is_hybrid else None,
            adjustments=[self.adjust],
            **observing,
        )
        settings = f"{self.name}, {self.members} members, {reach}, static share {share:.2f}"
        return callback, {"Filter": settings}
