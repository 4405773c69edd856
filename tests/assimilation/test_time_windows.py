"""The smoother, 3D-Var, 4D-Var, observations between cycles and EFSO, on a linear model."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.cycle import Cycle, FilterState
from isotach.assimilation.enkf import denkf_update
from isotach.assimilation.impact import impacts
from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.letkf import letkf_update
from isotach.assimilation.variational import StaticCovariance, WindowCycle
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid

SQUARE = Sphere(Grid([0, 1], [0, 1]))
GLOBAL = Localization(SQUARE, np.inf)
M, H, R = 0.9 * np.roll(np.eye(4), 1, 0) + 0.3 * np.eye(4), np.eye(4)[[0, 3]], 0.25 * np.eye(2)
Y = np.array([2.0, -1.0])
ETKF = partial(letkf_update, localization=GLOBAL)


def model(state, _):
    return (state.flatten(1) @ torch.tensor(M).T.to(state)).view_as(state)


def observed(**others):
    place = np.array([0.0, 1.0])
    given = {"channels": np.zeros(2, int), "values": Y, "errors": np.full(2, 0.5)}
    return Observations.at(SQUARE, lat=place, lon=place, **given | others)


def best_start(mean, covariance, steps):
    """Of a state that is observed so many steps later."""
    g = H @ np.linalg.matrix_power(M, steps)
    return mean + covariance @ g.T @ np.linalg.solve(g @ covariance @ g.T + R, Y - g @ mean)


def test_a_model_s_noise_spreads_the_members_and_leaves_their_mean():
    def noisy(state, time, noise):
        return model(state, time) + 2 * noise

    first, cycle = torch.ones(5, 1, 2, 2).double(), Cycle(1, noise_maps=1)
    steps = [cycle.step(FilterState(first, k), noisy, None)[0].ensemble for k in range(200)]
    np.testing.assert_allclose(torch.stack(steps).mean(1), 1.2, atol=1e-6)
    assert torch.stack(steps).var(1).mean() == pytest.approx(4, rel=0.08)


def test_the_smoother_is_the_kalman_smoother():
    first = torch.randn(9, 1, 2, 2).double()
    cycle = Cycle(1, ETKF, lag=2, lagged_layers=1)
    state = cycle.step(FilterState(first, 0), model, None)[0]
    state = cycle.step(state, model, observed())[0]
    expected = best_start(first.mean(0).flatten().numpy(), np.cov(first.flatten(1).T), 2)
    np.testing.assert_allclose(state.lagged[:, 1].mean(0).flatten(), expected, atol=1e-8)


def test_3dvar_and_4dvar_find_the_minimum_of_their_costs():
    root, start = torch.randn(6, 1, 2, 2).double(), torch.randn(1, 1, 2, 2).double()
    b, x = (root.flatten(1).T @ root.flatten(1)).numpy(), start.flatten().numpy()
    three = Cycle(1, partial(denkf_update, localization=GLOBAL), covariance=StaticCovariance(root))
    found = three.step(FilterState(start, 0), model, observed())[0].ensemble
    np.testing.assert_allclose(found.flatten(), best_start(M @ x, b, 0), atol=1e-4)

    window = {"lag": 2, "lagged_layers": 1, "root": root / 3, "smoother": None, "iterations": 50}
    four = WindowCycle(**vars(three) | window | {"covariance": StaticCovariance(root / 3)})
    with torch.inference_mode():  # as under a Trainer
        state = four.step(FilterState(start, 0), model, None)[0]
        found = four.step(state, model, observed())[0].ensemble
    np.testing.assert_allclose(found.flatten(), M @ M @ best_start(x, b / 9, 2), atol=0.02)


def test_an_observation_meets_the_model_at_its_own_time():
    """All members warm by 4 a step, and the observations lie on their path."""
    first = torch.randn(9, 1, 2, 2).double()
    values = H @ first.mean(0).flatten().numpy() + 4 * np.array([1 - 0.5, 1 + 0.25])
    observations = observed(values=values, offsets=np.array([-50, 25]))
    cycle = Cycle(100, ETKF, own_times=True)
    misses = [
        one.step(FilterState(first, 0), lambda x, _: x + 4, observations)[1].innovations.values
        for one in (cycle, replace(cycle, own_times=False))
    ]
    np.testing.assert_allclose(torch.stack(misses), [[0, 0], [-2, 1]], atol=1e-9)


def test_the_impacts_add_up_to_the_change_in_the_forecasts_error():
    background, truth, observations = (
        torch.randn(9, 1, 2, 2).double(),
        torch.randn(1, 2, 2),
        observed(),
    )
    analysis = ETKF(background, observations, anomalies(background), None)
    newer, older = model(analysis, None), model(background, None)
    errors = [x.mean(0) - truth for x in (newer, older)]
    misses = observations.values - observations.observe(background).mean(0)
    weighted = anomalies(observations.observe(analysis)) * misses / 0.25
    found = impacts(weighted, observations.positions, newer, sum(errors), GLOBAL)
    expected = errors[0].square().sum() - errors[1].square().sum()
    assert found.sum().item() == pytest.approx(expected.item(), rel=1e-4)
