"""The deterministic filters and the modified Cholesky filter, against dense float64 formulas."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import haversine_km, textbook_taper
from updates import BOX, GLOBE, as_columns, noise_of_seed, problem, textbook_letkf

import isotach
from isotach.assimilation.covariances.inflation import (
    relax_to_prior_perturbations,
    relax_to_prior_spread,
)
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.cycle import Cycle, FilterState
from isotach.assimilation.enkf import denkf_update, enkf_update
from isotach.assimilation.filters import EnKF
from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates import local_gains
from isotach.assimilation.updates.letkf import letkf_update, rotated
from isotach.assimilation.updates.modified_cholesky import modified_cholesky_update
from isotach.assimilation.updates.thesis import thesis_update
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid


def textbook_denkf(background, observed, table, taper):
    bh = taper * np.cov(background)[:, observed]
    gain = bh @ np.linalg.inv(bh[observed] + np.diag(table.error**2))
    mean = background.mean(1, keepdims=True)
    shift = gain @ (table.value.to_numpy()[:, None] - mean[observed])
    return background + shift - gain @ (background - mean)[observed] / 2


TEXTBOOK = {"letkf": textbook_letkf, "denkf": textbook_denkf}


def assert_same_increment(analysis, expected, background):
    size = abs(expected - background).max()
    assert size > 0.1 and abs(analysis - expected).max() < 1e-3 * size


def horizontal_taper(grid, table, cutoff):
    return np.tile(
        textbook_taper(haversine_km(*grid.points(), table.lat.values, table.lon.values), cutoff),
        (2, 1),
    )


@pytest.mark.parametrize("error", [1, 0.1, 1e-3])
@pytest.mark.parametrize(
    ("grid", "cutoff"), [(GLOBE, 1200), (GLOBE, 4000), (BOX, 1500), (BOX, np.inf)]
)
@pytest.mark.parametrize("method", TEXTBOOK)
def test_a_filter_matches_its_textbook_form(method, grid, cutoff, error, device):
    ensemble, table, observed = problem(grid, error)
    background = as_columns(ensemble)
    expected = TEXTBOOK[method](background, observed, table, horizontal_taper(grid, table, cutoff))
    analysis = isotach.analyse(ensemble, table, method=method, cutoff_km=cutoff, device=device)
    assert_same_increment(as_columns(analysis), expected, background)


@pytest.mark.parametrize("cost", [0, 1e12], ids=["eigenvalues", "iteration"])
@pytest.mark.parametrize("error", [3, 0.05])
def test_both_ways_of_the_letkf_agree_with_it(cost, error, monkeypatch):
    monkeypatch.setattr(local_gains, "EIGH_COST", cost)
    ensemble, table, observed = problem(GLOBE, error, members=30)
    background = as_columns(ensemble)
    expected = textbook_letkf(background, observed, table, horizontal_taper(GLOBE, table, 3000))
    analysis = isotach.analyse(ensemble, table, method="letkf", cutoff_km=3000)
    assert_same_increment(as_columns(analysis), expected, background)


@pytest.mark.parametrize("method", TEXTBOOK)
def test_the_vertical_taper_is_in_the_logarithm_of_pressure(method):
    ensemble, table, observed = problem(BOX, 0.5)
    stacked = ensemble.to_dataarray("level").assign_coords(level=[850, 500]).to_dataset(name="wind")
    table = table.assign(level=table.variable.map({"u": 850, "v": 500}), variable="wind")
    apart = abs(np.log(np.repeat([850, 500], BOX.size)[:, None] / table.level.values))
    taper = horizontal_taper(BOX, table, 1500) * textbook_taper(apart, 1.2)
    expected = TEXTBOOK[method](as_columns(ensemble), observed, table, taper)
    analysis = isotach.analyse(stacked, table, method, vertical_cutoff=1.2)
    assert_same_increment(as_columns(analysis), expected, as_columns(ensemble))


@pytest.mark.parametrize("method", ["enkf", *TEXTBOOK])
def test_an_operator_or_a_level_between_two_is_one_more_field(method):
    ensemble, table, _ = problem(BOX, 0.5)
    speeds = table.assign(variable="speed", value=abs(table.value))
    expected = isotach.analyse(
        ensemble.assign(speed=np.hypot(ensemble.u, ensemble.v)), speeds, method
    )
    operators = {"speed": lambda fields: torch.hypot(fields["u"], fields["v"])}
    analysis = isotach.analyse(ensemble, speeds, method, operators=operators)
    xr.testing.assert_allclose(analysis, expected[["u", "v"]], atol=1e-4)

    share = np.log(850 / 700) / np.log(850 / 500)
    between = ensemble.assign(speed=(1 - share) * ensemble.u + share * ensemble.v)
    stacked = (
        ensemble.to_dataarray("level").assign_coords(level=[850, 500]).to_dataset(name="speed")
    )
    analysis = isotach.analyse(stacked, speeds.assign(level=700), method)
    np.testing.assert_allclose(
        analysis.speed[0], isotach.analyse(between, speeds, method).u, atol=1e-4
    )


@pytest.mark.parametrize(
    ("grid", "members"), [(Grid(np.arange(6), np.arange(0, 360, 20)), 8), (BOX, 30)]
)
def test_modified_cholesky_matches_its_regressions(grid, members, device):
    ensemble, table, observed = problem(grid, 0.3, members, count=80)
    table, observed = table[observed < grid.size], observed[observed < grid.size]
    background = as_columns(ensemble[["u"]])
    x = background - background.mean(1, keepdims=True)
    rows, columns = (abs(k - k[:, None]) for k in np.divmod(np.arange(grid.size), grid.shape[1]))
    columns = np.minimum(columns, grid.shape[1] - columns) if grid.wraps else columns
    triangle, ridge = np.eye(grid.size), 0.7 * x.var(1, ddof=1).mean()
    for k, near in enumerate(np.tril((rows <= 2) & (columns <= 2), -1)):
        triangle[k, near] = -np.linalg.solve(
            x[near] @ x[near].T + ridge * np.eye(near.sum()), x[near] @ x[k]
        )
    precision = triangle.T / (triangle @ x).var(1, ddof=1) @ triangle
    lat, lon, values, errors = table[["lat", "lon", "value", "error"]].to_numpy().T
    noise, weighted = noise_of_seed(members, len(table)), np.eye(grid.size)[:, observed] / errors**2
    misses = (values + errors * (noise.T - noise.mean(1))).T - background[observed]
    expected = np.linalg.solve(
        precision + weighted @ np.eye(grid.size)[observed], weighted @ misses
    )

    states = torch.tensor(ensemble.to_dataarray().values, device=device).transpose(0, 1)
    seen = Observations.at(
        Sphere(grid), lat=lat, lon=lon, channels=0 * observed, values=values, errors=errors
    )
    generator = torch.Generator().manual_seed(0)
    analysis = modified_cholesky_update(
        states, seen.to(device), anomalies(states), generator, grid, 2, 0.7
    )
    np.testing.assert_allclose((analysis - states)[:, 0].flatten(1).T.cpu(), expected, atol=1e-6)


SQUARE = Sphere(Grid([0, 1], [0, 1]))
WIDE = Localization(SQUARE, 20_000)
UPDATES = {
    "enkf": partial(enkf_update, localization=WIDE),
    "denkf": partial(denkf_update, localization=WIDE),
    "letkf": partial(letkf_update, localization=WIDE, rounds=True),
    "etkf": partial(letkf_update, localization=Localization(SQUARE, np.inf)),
    "thesis": partial(thesis_update, geometry=SQUARE, radius=1e5),
    "modified_cholesky": partial(modified_cholesky_update, grid=SQUARE.grid, radius=1, ridge=0.7),
}


@pytest.mark.parametrize("name", UPDATES)
def test_with_a_linear_model_and_many_members_each_filter_is_the_kalman_filter(name):
    step, h = 0.9 * np.roll(np.eye(4), 1, 0) + 0.2 * np.eye(4), np.eye(4)[[0, 3]]
    values, place = np.random.default_rng(0).normal(2, 1, (6, 2)), np.array([0.0, 1.0])

    def observer(_, time):
        ones = np.ones(2, int)
        return Observations.at(
            SQUARE, lat=place, lon=place, channels=0 * ones, values=values[time], errors=2 * ones
        )

    def model(state, _):
        return (state.flatten(1) @ torch.tensor(step).T).view_as(state)

    cycle, state = Cycle(1, UPDATES[name]), FilterState(torch.randn(6000, 1, 2, 2).double(), -1)
    mean, covariance = np.zeros(4), np.eye(4)
    for time, observed in enumerate(values):
        state, _ = cycle.step(state, model, observer(None, time))
        mean, covariance = step @ mean, step @ covariance @ step.T
        gain = covariance @ h.T @ np.linalg.inv(h @ covariance @ h.T + 4 * np.eye(2))
        mean, covariance = mean + gain @ (observed - h @ mean), covariance - gain @ h @ covariance
    members = state.ensemble.flatten(1).numpy()
    np.testing.assert_allclose(members.mean(0), mean, atol=0.08)
    np.testing.assert_allclose(np.cov(members.T), covariance, atol=0.08)


def test_with_a_hybrid_covariance_the_letkf_has_the_kalman_mean():
    ensemble, root = torch.randn(5, 1, 2, 2).double(), torch.randn(9, 1, 2, 2).double()
    one = np.ones(1)
    seen = Observations.at(
        SQUARE, lat=one, lon=one, channels=np.zeros(1, int), values=3 * one, errors=one
    )
    b, mean = root.flatten(1).T @ root.flatten(1), ensemble.mean(0).flatten()
    for name in ("letkf", "etkf"):
        analysis = UPDATES[name](ensemble, seen, root, None).mean(0).flatten()
        torch.testing.assert_close(
            analysis, mean + b[3] / (b[3, 3] + 1) * (3 - mean[3]), atol=2e-3, rtol=0
        )


def test_a_regulated_taper_damps_the_gain_of_an_exact_observation():
    ensemble, zero = torch.randn(9, 1, *GLOBE.shape).double(), np.zeros(1)
    seen = Observations.at(
        Sphere(GLOBE),
        lat=zero,
        lon=zero,
        channels=np.zeros(1, int),
        values=zero + 5,
        errors=zero + 1e-3,
    )
    given = ensemble, seen, anomalies(ensemble), None, Localization(Sphere(GLOBE), 5000)
    shift = (letkf_update(*given, regulated=True) - ensemble).mean(0)
    torch.testing.assert_close(
        shift, (denkf_update(*given) - ensemble).mean(0), rtol=0.025, atol=1e-3
    )


def test_relaxation_and_rotation_keep_the_mean_and_neutral_settings_change_nothing():
    background, analysis = 3 * torch.randn(9, 2, 4, 5).double(), torch.randn(9, 2, 4, 5).double()
    assert EnKF().adjust(analysis, background, None).equal(analysis)
    spread = relax_to_prior_spread(analysis, background, 0.3)
    torch.testing.assert_close(spread.std(0), 0.7 * analysis.std(0) + 0.3 * background.std(0))
    blend = relax_to_prior_perturbations(analysis, background, 0.3)
    torch.testing.assert_close(
        anomalies(blend), 0.7 * anomalies(analysis) + 0.3 * anomalies(background)
    )
    mixed = rotated(analysis, torch.Generator())
    torch.testing.assert_close(mixed.flatten(1).T.cov(), analysis.flatten(1).T.cov())
    assert (mixed - analysis).abs().mean() > 0.5
    for changed in (spread, blend, mixed):
        torch.testing.assert_close(changed.mean(0), analysis.mean(0))


@pytest.mark.parametrize("method", ["enkf", *TEXTBOOK])
def test_an_observation_changes_nothing_beyond_the_cutoff(method):
    ensemble, _, _ = problem(GLOBE, 1)
    table = pd.DataFrame([{"lat": 3, "lon": -2, "variable": "u", "value": 4, "error": 0}])
    changed = (isotach.analyse(ensemble, table, method, 2000) != ensemble).u.any("member")
    near = haversine_km(*GLOBE.points(), 3, -2)[:, 0] < 2000
    np.testing.assert_array_equal(changed.values.ravel(), near)
