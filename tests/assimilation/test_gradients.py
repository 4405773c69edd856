"""Gradients through every update and through cycles, against finite differences."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from isotach.assimilation.covariances.hybrid import HybridCovariance
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.cycle import Cycle, FilterState
from isotach.assimilation.enkf import denkf_update, enkf_update
from isotach.assimilation.filters import EnKF
from isotach.assimilation.localization import Localization
from isotach.assimilation.multiscale import Multiscale
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.letkf import letkf_update
from isotach.assimilation.updates.modified_cholesky import modified_cholesky_update
from isotach.assimilation.updates.thesis import thesis_update
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid
from isotach.geo.smoothing import Smoother

GRID = Grid(np.arange(0, 40, 8), np.arange(0, 360, 30))
SPHERE = Sphere(GRID)


def observed(sites=60):
    """Two variables at each site: more than one panel of the banded solve."""
    random = np.random.default_rng(0)
    lat, lon = (np.tile(random.uniform(0, x, sites), 2) for x in (32, 200))
    return Observations.at(
        SPHERE,
        lat=lat,
        lon=lon,
        channels=np.repeat([0, 1], sites),
        values=random.normal(size=2 * sites),
        errors=np.ones(2 * sites),
    )


def multiscale(cutoff):
    ones = torch.ones(1, *GRID.shape, dtype=torch.float64)
    shared = {"smoother": Smoother(GRID, cutoff / 5), "blend": 0.5 * ones[0]}
    return Multiscale(SPHERE, 2 * cutoff, short_cutoff=cutoff, angles=cutoff / 8e3 * ones, **shared)


UPDATES = {
    "enkf": lambda c: partial(enkf_update, localization=Localization(SPHERE, c)),
    "denkf": lambda c: partial(denkf_update, localization=Localization(SPHERE, c, 1, [0, 0.3])),
    "multiscale": lambda c: partial(denkf_update, localization=multiscale(c)),
    "letkf": lambda c: partial(letkf_update, localization=Localization(SPHERE, c)),
    "regulated": lambda c: partial(letkf_update, localization=multiscale(c), regulated=True),
    "etkf": lambda c: partial(letkf_update, localization=Localization(SPHERE, np.inf)),
    "thesis": lambda c: partial(thesis_update, geometry=SPHERE, radius=c / 4),
    "cholesky": lambda c: partial(modified_cholesky_update, grid=GRID, radius=1, ridge=0.7),
}


def assert_gradient(function, inputs, step, tolerance):
    """Along one random direction for each input."""
    inputs = [x.clone().requires_grad_() for x in inputs]
    value = function(*inputs)
    weights = torch.randn_like(value)
    gradients = torch.autograd.grad((value * weights).sum(), inputs, materialize_grads=True)
    for k, gradient in enumerate(gradients):
        change = step * torch.randn_like(gradient) * inputs[k].detach().abs().mean()
        above, below = (
            function(*inputs[:k], inputs[k] + x, *inputs[k + 1 :]) for x in (change, -change)
        )
        expected = ((above - below) * weights).sum().item() / 2
        assert (gradient * change).sum().item() == pytest.approx(expected, rel=tolerance, abs=1e-9)


@pytest.mark.parametrize(("error", "sites"), [(0.5, 60), (1e-3, 4)])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_has_the_gradient_of_its_ensemble_errors_and_taper(name, error, sites, device):
    observations = observed(sites).to(device)

    def analysis(ensemble, errors, cutoff):
        given = replace(observations, errors=errors), anomalies(ensemble)
        return UPDATES[name](cutoff)(ensemble, *given, torch.Generator().manual_seed(0))

    ensemble, cutoff = torch.randn(6, 2, *GRID.shape).double(), torch.tensor(4000.0).double()
    inputs = ensemble.to(device), error * observations.errors, cutoff.to(device)
    assert_gradient(analysis, inputs, step=1e-5, tolerance=2e-3)


@pytest.mark.parametrize("name", UPDATES)
def test_a_batch_is_its_cases(name):
    ensembles, observations = torch.randn(3, 6, 2, *GRID.shape), observed(10)
    values, update = torch.randn(3, 20).double(), UPDATES[name](4000.0)
    first, second = (torch.Generator().manual_seed(0) for _ in range(2))
    batch = update(ensembles, replace(observations, values=values), anomalies(ensembles), first)
    for case, ensemble, own in zip(batch, ensembles, values, strict=True):
        alone = update(ensemble, replace(observations, values=own), anomalies(ensemble), second)
        torch.testing.assert_close(case, alone)


@pytest.mark.parametrize("name", ["enkf", "letkf"])
def test_a_gradient_passes_through_cycles_to_the_models_weights(name):
    first, observations = torch.randn(6, 2, *GRID.shape).double(), observed(10)
    first[:, :, :, -3:] = 0  # no spread, as where it never rains
    cycle = Cycle(
        1,
        UPDATES[name](4000.0),
        inflation=1.1,
        covariance=HybridCovariance(torch.randn(5, 2, *GRID.shape), GRID.area_weights(), 0.2),
        adjustments=[EnKF(rtps=0.4).adjust],
    )

    def last_analysis(weights):
        state = FilterState(first, 0)
        for _ in range(3):
            state, _ = cycle.step(state, lambda x, _: (weights * x).tanh(), observations)
        return state.ensemble

    assert_gradient(last_analysis, [1 + torch.rand(2, 1, 1).double()], step=1e-6, tolerance=1e-3)
