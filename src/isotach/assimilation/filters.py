"""The filters that Isotach offers, each with its settings and its update."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.coverage import CUTOFF_PER_RADIUS, SMOOTHING, UNEVEN
from isotach.assimilation.cycle import Update
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import denkf_update, enkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.localization import (
    LONGEST_CUTOFF_KM,
    Localization,
    cutoff_text,
    require_cutoff,
)
from isotach.assimilation.multiscale import Multiscale
from isotach.assimilation.observations.table import channel_heights
from isotach.assimilation.recipe import Filter, InflatedFilter
from isotach.assimilation.setup import Setup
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
from isotach.geo.smoothing import Smoother
from isotach.memory import require_memory

LARGEST_DENSE = 16 * 2**30  # bytes
DENSE_ANGLE = 0.8  # radians: where sites are dense, less of the broad scales gets the long taper


@dataclass(frozen=True)
class EnKF(InflatedFilter):
    """The stochastic filter, with a Gaspari-Cohn taper.

    Args:
        cutoff_km: Where the taper reaches zero; infinity is no taper. By default it follows the
            correlation length of the model's residuals and the spacing of the observations.
        long_cutoff_km: A second cutoff, for the broad scales. By default there is one if the
            cutoff is derived too, and the network has gaps.
        radius: In place of the cutoff, the radius in grid cells of a Gaussian like the taper.
        vertical_cutoff: In scale heights; by default there is no taper between levels.
    """

    name = "enkf"
    analyse: ClassVar[Callable[..., Tensor]] = staticmethod(enkf_update)
    cutoff_km: float | None = None
    long_cutoff_km: float | None = None
    radius: float | None = None
    vertical_cutoff: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_cutoff(self.cutoff_km)
        if self.long_cutoff_km is not None:
            least = min(self.cutoff_km or 1, LONGEST_CUTOFF_KM)
            require_between("filter.long_cutoff_km", self.long_cutoff_km, least, LONGEST_CUTOFF_KM)
        for name in ("radius", "vertical_cutoff"):
            if getattr(self, name) is not None:
                require_positive(f"filter.{name}", getattr(self, name))
        if self.radius and self.cutoff_km:
            raise InputError("Give filter.cutoff_km or filter.radius, not both.")

    def update(self, setup: Setup) -> tuple[Update, str]:
        taper, reach = self.localization(setup)
        return partial(type(self).analyse, localization=taper), reach

    def localization(self, setup: Setup) -> tuple[Localization, str]:
        model, experiment, grid = setup.model, setup.experiment, setup.experiment.data.grid
        short, long, learned = self.cutoff_km, self.long_cutoff_km, setup.learned
        if self.radius:
            short = min(CUTOFF_PER_RADIUS * self.radius * grid.row_spacing_km, LONGEST_CUTOFF_KM)
        if short is None:
            short, long = setup.cutoff_km, long or setup.long_cutoff_km
        else:
            learned = None
        times, operators = model.history + (self.lag or 0), len(experiment.network.operators)
        heights = channel_heights(experiment.data.layout).tolist() * times + [0.0] * operators
        shared: Any = {"vertical_cutoff": self.vertical_cutoff, "layer_heights": heights}
        if (long is None and learned is None) or math.isinf(short):
            return Localization(Sphere(grid), short, **shared, shared=True), cutoff_text(short)

        def by_layer(values: Tensor) -> Tensor:
            """An operator's field is treated as the first channel is."""
            return torch.cat([*[values] * times, *[values[:1]] * operators])

        sparse = experiment.coverage.sparseness(short).to(model.device)
        # With one taper by default, learning starts with nearly all scales under the short one.
        angles = DENSE_ANGLE * (1 - sparse[None]) if long else torch.full_like(sparse[None], 1.2)
        lengths: Any = [max(long or UNEVEN * short, short), short, SMOOTHING * short]
        variables = None
        if learned is not None:
            lengths = learned.log_lengths.double().exp() * learned.log_lengths.new_tensor(lengths)
            lengths = lengths.clamp(max=LONGEST_CUTOFF_KM)
            lengths = [lengths[:2].max(), *lengths[1:]]
            angles = by_layer(angles + learned.by_row("angles"))
            if (variables := learned.variables()) is not None:
                variables = by_layer(variables.movedim(2, 0)).movedim(0, 2)
        taper = Multiscale(
            Sphere(grid),
            lengths[0],
            **shared,
            shared=True,
            short_cutoff=lengths[1],
            smoother=Smoother(grid, lengths[2]).to(model.device),
            angles=angles,
            blend=sparse * angles.mean(0).cos().square(),
            variables=variables,
        )
        return taper, f"cutoff {lengths[1]:.0f} km, and {lengths[0]:.0f} km for broad scales"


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

    def update(self, setup: Setup) -> tuple[Update, str]:
        update, reach = super().update(setup)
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

    def update(self, setup: Setup) -> tuple[Update, str]:
        grid = setup.experiment.data.grid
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
