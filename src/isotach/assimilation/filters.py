"""The filters that Isotach offers, each with its settings and its update."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.covariances.model_error import ModelError
from isotach.assimilation.cycle import Update
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import denkf_update, enkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.localization import LONGEST_CUTOFF_KM, Localization
from isotach.assimilation.observations.table import channel_heights
from isotach.assimilation.recipe import Filter, InflatedFilter
from isotach.assimilation.updates.letkf import letkf_update
from isotach.assimilation.updates.modified_cholesky import modified_cholesky_update
from isotach.assimilation.updates.thesis import FORMS, thesis_update
from isotach.errors import (
    InputError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.forecast.transition import TransitionModel
from isotach.geo.geometry import CellGrid, Sphere
from isotach.geo.grid import Grid
from isotach.memory import require_memory

LARGEST_DENSE = 16 * 2**30  # bytes
CUTOFF_PER_RADIUS = 3.64  # where Gaspari-Cohn is nearest to the Gaussian of that radius


def default_cutoff_km(correlation_km: float, spacing_km: float) -> float:
    """Sparser observations leave larger errors, so the cutoff grows with their spacing too.

    The power law is a fit to the best cutoffs on validation data of pressure and of wind.
    """
    fitted = 4 * correlation_km ** (1 / 3) * spacing_km ** (2 / 3)
    return min(fitted, 20 * correlation_km, LONGEST_CUTOFF_KM)


@dataclass(frozen=True)
class EnKF(InflatedFilter):
    """The stochastic filter, with a Gaspari-Cohn taper.

    Args:
        cutoff_km: Where the taper reaches zero; infinity is no taper. By default it follows the
            correlation length of the model's residuals and the spacing of the observations.
        radius: In place of the cutoff, the radius in grid cells of a Gaussian like the taper.
        vertical_cutoff: In scale heights; by default there is no taper between levels.
    """

    name = "enkf"
    analyse: ClassVar[Callable[..., Tensor]] = staticmethod(enkf_update)
    cutoff_km: float | None = None
    radius: float | None = None
    vertical_cutoff: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cutoff_km not in (None, math.inf):
            require_between("filter.cutoff_km", self.cutoff_km, 1, LONGEST_CUTOFF_KM)
        for name in ("radius", "vertical_cutoff"):
            if getattr(self, name) is not None:
                require_positive(f"filter.{name}", getattr(self, name))
        if self.radius and self.cutoff_km:
            raise InputError("Give filter.cutoff_km or filter.radius, not both.")

    def update(
        self, model: TransitionModel, experiment: Experiment, error: ModelError
    ) -> tuple[Update, str]:
        grid, cutoff_km = experiment.data.grid, self.cutoff_km
        if self.radius:
            cutoff_km = min(
                CUTOFF_PER_RADIUS * self.radius * grid.row_spacing_km, LONGEST_CUTOFF_KM
            )
        elif cutoff_km is None:
            spacing_km = (grid.cell_areas.sum() / experiment.site_count()) ** 0.5
            cutoff_km = default_cutoff_km(error.correlation_km(grid), spacing_km)
        heights = channel_heights(experiment.data.layout).tolist() * model.history
        heights += [0.0] * len(experiment.network.operators)
        taper = Localization(Sphere(grid), cutoff_km, self.vertical_cutoff, heights, shared=True)
        reach = "no localization" if math.isinf(cutoff_km) else f"cutoff {cutoff_km:.0f} km"
        return partial(type(self).analyse, localization=taper), reach


@dataclass(frozen=True)
class DEnKF(EnKF):
    name = "denkf"
    analyse = staticmethod(denkf_update)


@dataclass(frozen=True)
class LETKF(EnKF):
    """With `regulated`, the taper also works on observations that are nearly exact."""

    name = "letkf"
    analyse = staticmethod(letkf_update)
    regulated: bool = True

    def update(
        self, model: TransitionModel, experiment: Experiment, error: ModelError
    ) -> tuple[Update, str]:
        update, reach = super().update(model, experiment, error)
        return partial(update, regulated=self.regulated), reach  # type: ignore[call-arg]


@dataclass(frozen=True)
class ModifiedCholesky(InflatedFilter):
    """
    Args:
        radius: Half the side, in grid cells, of the box in which a point has its predecessors.
        ridge: The regressions' penalty, in units of the background's mean variance.
    """

    name = "modified_cholesky"
    radius: int = 3
    ridge: float = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("filter.radius", self.radius)
        require_positive("filter.ridge", self.ridge)

    def update(
        self, model: TransitionModel, experiment: Experiment, error: ModelError
    ) -> tuple[Update, str]:
        grid = experiment.data.grid
        _require_room(self.name, 2 * (self.radius + 1) * grid.shape[1], grid)
        update = partial(modified_cholesky_update, grid=grid, radius=self.radius, ridge=self.ridge)
        return update, f"r = {self.radius} cells"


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
        _require_room(f"The thesis's {self.form} form", 4 * rows, grid)
        geometry = CellGrid(grid)
        noise = [self.first_noise or errors.get(k, 0.0) for k in range(model.channels)]
        callback = Assimilation(
            experiment.spun_up_ensemble(model, self.members, self.first_steps, noise),
            diagnostics=diagnostics,
            update=partial(thesis_update, geometry=geometry, radius=self.radius, form=self.form),
            constraints=model.constraints,
            **experiment.observing(model, geometry),
        )
        return callback, {"Filter": f"thesis, {self.members} members, r = {self.radius:g} cells"}


def _require_room(name: str, values_per_point: int, grid: Grid) -> None:
    advice = "Use filter=enkf or letkf, or a smaller data.box."
    require_memory(name, 8 * values_per_point * grid.size, advice, most=LARGEST_DENSE)
