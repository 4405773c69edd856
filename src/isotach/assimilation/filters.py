"""Recipes that turn settings, a model and its data into a ready callback."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import enkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.hybrid import HybridCovariance
from isotach.assimilation.inflation import AdaptiveInflation
from isotach.assimilation.localization import LONGEST_CUTOFF_KM, Localization
from isotach.assimilation.model_error import ModelError
from isotach.assimilation.thesis import FORMS, thesis_update
from isotach.errors import (
    InputError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import CellGrid, Sphere

LARGEST_DENSE_GB = 16
MOST_STATIC = 0.95


def default_cutoff_km(correlation_km: float, spacing_km: float) -> float:
    """Sparser observations leave larger errors, so the cutoff grows with their spacing too.

    The power law is a fit to the best cutoffs on validation data of pressure and of wind.
    """
    fitted = 4 * correlation_km ** (1 / 3) * spacing_km ** (2 / 3)
    return min(fitted, 20 * correlation_km, LONGEST_CUTOFF_KM)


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
class EnKF(Filter):
    """The localized stochastic filter, with model error and a hybrid covariance.

    Args:
        cutoff_km: Where the taper reaches zero. By default it follows the correlation length of
            the model's residuals and the spacing of the observations.
        inflation: A factor on the background anomalies, or "adaptive".
        model_error: A factor on the residuals that are added to the members; 0 adds none.
        static_share: The share of the forecasts' covariance that the residuals' replaces. By
            default it is the model's error over that of persistence: a poor model is trusted less.
        residuals: How many residuals are kept.
    """

    name = "enkf"
    cutoff_km: float | None = None
    inflation: float | str = "adaptive"
    model_error: float = 1.0
    static_share: float | None = None
    residuals: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cutoff_km is not None:
            require_positive("filter.cutoff_km", self.cutoff_km)
            require_between("filter.cutoff_km", self.cutoff_km, 0, LONGEST_CUTOFF_KM)
        if self.inflation != "adaptive":
            require_positive("filter.inflation, unless it is 'adaptive',", self.inflation)
        require_between("filter.model_error", self.model_error, 0, 100)
        if self.static_share is not None:
            require_between("filter.static_share", self.static_share, 0, 1)
        require_count("filter.residuals", self.residuals, least=2)

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        data, geometry = experiment.data, Sphere(experiment.data.grid)
        observer = experiment.network.observer(geometry, experiment.errors(model), experiment.seed)
        error = ModelError.fit(model, data, experiment.period, self.residuals)
        spacing_km = (data.grid.cell_areas.sum() / experiment.site_count()) ** 0.5
        cutoff_km = self.cutoff_km or default_cutoff_km(error.correlation_km(data.grid), spacing_km)
        weights = data.grid.area_weights()
        share = self.static_share
        if share is None:
            share = min(float((error.size() / model.change.flatten()).mean()), MOST_STATIC)
        adaptive = AdaptiveInflation(weights, model.channels)
        callback = Assimilation(
            experiment.climatological_ensemble(model, self.members),
            step=data.step,
            diagnostics=diagnostics,
            observer=observer,
            update=partial(enkf_update, localization=Localization(geometry, cutoff_km)),
            model_error=ModelError(self.model_error * error.residuals),
            inflation=adaptive if self.inflation == "adaptive" else float(self.inflation),
            covariance=HybridCovariance(error.residuals, weights, share),
            seed=experiment.seed,
        )
        derived = f"cutoff {cutoff_km:.0f} km, static share {share:.2f}"
        return callback, {"Filter": f"enkf, {self.members} members, {derived}"}


@dataclass(frozen=True)
class ThesisFilter(Filter):
    """The published recipe, with no inflation and no model error.

    Args:
        radius: r of the Gaussian decorrelation matrix, in grid cells.
        form: Which of the three equivalent updates is computed.
        first_steps: The model steps, each followed by noise, that make the first ensemble.
        first_noise: That noise, in the data's units. By default it is the observation error,
            as in the thesis, where both are 0.01.
    """

    name = "thesis"
    radius: float = 3.0
    form: str = "observation"
    first_steps: int = 180
    first_noise: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("filter.radius", self.radius)
        require_choice("filter.form", self.form, FORMS)
        require_count("filter.first_steps", self.first_steps)
        if self.first_noise is not None:
            require_positive("filter.first_noise", self.first_noise)

    def callback(
        self, model: TransitionModel, experiment: Experiment, diagnostics: Diagnostics
    ) -> tuple[Assimilation, dict[str, str]]:
        grid, errors = experiment.data.grid, experiment.errors(model)
        rows = experiment.site_count() if self.form == "observation" else grid.size
        gigabytes = 4 * 8 * rows * grid.size / 2**30  # four float64 matrices at the peak
        if gigabytes > LARGEST_DENSE_GB:
            raise InputError(
                f"The thesis's {self.form} form is dense, and needs about {gigabytes:.0f} GB here. "
                "Use filter=enkf, fewer observations, or a smaller data.box."
            )
        geometry = CellGrid(grid)
        observer = experiment.network.observer(geometry, errors, experiment.seed)
        noise = [self.first_noise or errors.get(k, 0.0) for k in range(model.channels)]
        callback = Assimilation(
            experiment.spun_up_ensemble(model, self.members, self.first_steps, noise),
            step=experiment.data.step,
            diagnostics=diagnostics,
            observer=observer,
            update=partial(thesis_update, geometry=geometry, radius=self.radius, form=self.form),
            seed=experiment.seed,
        )
        return callback, {"Filter": f"thesis, {self.members} members, r = {self.radius:g} cells"}
