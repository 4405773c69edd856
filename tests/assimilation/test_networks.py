"""Uneven and crowded networks, against dense float64 formulas."""

import numpy as np
import pandas as pd
import pytest
import torch
from samples import haversine_km, textbook_taper, waves
from updates import BOX, GLOBE, as_columns, problem, textbook_letkf

import isotach
from isotach.assimilation import enkf
from isotach.assimilation.covariances.inflation import AdaptiveInflation
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.coverage import Coverage
from isotach.assimilation.enkf import denkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import EnKF
from isotach.assimilation.learning import FilterLearner
from isotach.assimilation.localization import Localization
from isotach.assimilation.multiscale import Multiscale
from isotach.assimilation.networks import Network
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.setup import Setup
from isotach.assimilation.updates.iterative import solve_iteratively
from isotach.assimilation.updates.letkf import letkf_update
from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.unet import UNetForecaster
from isotach.geo import smoothing
from isotach.geo.geometry import Sphere
from isotach.geo.smoothing import Smoother

LAYERS, SPHERE = 5, Sphere(GLOBE)


def soundings(error):
    """Three of five layers at each of 70 grid points, but for a few that are missing."""
    random = np.random.default_rng(0)
    points = random.choice(np.arange(36, GLOBE.size - 36), 70, replace=False)
    index = random.permutation((points + GLOBE.size * np.arange(3)[:, None]).ravel())[:200]
    lat, lon = (axis[index % GLOBE.size] for axis in GLOBE.points())
    table = pd.DataFrame({"lat": lat, "lon": lon, "value": random.normal(size=200), "error": error})
    given = {
        "channels": index // GLOBE.size,
        "values": table.value.values,
        "errors": table.error.values,
    }
    return Observations.at(SPHERE, lat=lat, lon=lon, **given), table, index


def tapers(table, cutoff):
    distances = haversine_km(*GLOBE.points(), table.lat.values, table.lon.values)
    return np.tile(textbook_taper(distances, cutoff), (LAYERS, 1))


@pytest.mark.parametrize(("error", "iterates"), [(1, False), (1e-3, False), (1, True)])
def test_two_scales_and_a_taper_between_variables_give_the_dense_gain(
    error, iterates, device, monkeypatch
):
    if iterates:
        monkeypatch.setattr(enkf, "FEWEST_ITERATIONS", 0)
        monkeypatch.setattr(enkf, "solve_banded", None)
        monkeypatch.setattr(enkf, "solve_iteratively", lambda *x: solve_iteratively(*x[:2], 200))
    observations, table, index = soundings(error)
    ensemble, angles = torch.randn(8, LAYERS, *GLOBE.shape), torch.rand(LAYERS, *GLOBE.shape)
    vectors = torch.nn.functional.normalize(torch.rand(2, 2, LAYERS), dim=1).double()
    shared = {"smoother": Smoother(GLOBE, 900), "angles": angles, "blend": angles[0]}
    taper = Multiscale(SPHERE, 7000, short_cutoff=2500, variables=vectors, **shared)
    root = anomalies(ensemble)
    smooth, gain = taper.smoother(root), 0
    parts = smooth * angles.cos(), root - smooth + smooth * angles.sin()
    for part, cutoff, own in zip(parts, (7000, 2500), vectors.numpy(), strict=True):
        z, between = part.flatten(1).numpy(), (own.T @ own).repeat(GLOBE.size, 0)
        gain = gain + z.T @ z[:, index] * tapers(table, cutoff) * between[:, index // GLOBE.size]
    members = ensemble.flatten(1).double().numpy().T[index]
    misses = table.value.values[:, None] - (members + members.mean(1, keepdims=True)) / 2
    expected = gain @ np.linalg.solve(gain[index] + error**2 * np.eye(200), misses)
    for _ in range(2):  # the second time with the tapers that were kept
        given = (x.to(device) for x in (ensemble, observations, root))
        found = (denkf_update(*given, None, taper).cpu() - ensemble).flatten(1).T
        np.testing.assert_allclose(found, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("error", [1, 1e-3])
def test_the_letkf_of_many_layers_matches_its_textbook_form(error, device):
    observations, table, index = soundings(error)
    ensemble = torch.randn(8, LAYERS, *GLOBE.shape)
    background = ensemble.flatten(1).double().numpy().T
    expected = textbook_letkf(background, index, table, tapers(table, 3000)) - background
    given = (x.to(device) for x in (ensemble, observations, anomalies(ensemble)))
    found = letkf_update(*given, None, Localization(SPHERE, 3000)).cpu() - ensemble
    np.testing.assert_allclose(found.flatten(1).T, expected, atol=1e-3 * abs(expected).max())


def test_a_crowd_in_one_cell_is_merged_with_little_loss():
    ensemble, random = problem(BOX, 1)[0][["u"]], np.random.default_rng(0)
    lat, lon = random.uniform(*BOX.lat[4:6], 1500), random.uniform(*BOX.lon[4:6], 1500)
    corners, weights = BOX.bilinear(lat, lon)
    h = np.zeros((1500, BOX.size))
    np.put_along_axis(h, corners, weights, 1)
    background = as_columns(ensemble)
    values = h @ (background[:, 0] + 2) + random.normal(0, 5, 1500)
    table = pd.DataFrame({"lat": lat, "lon": lon, "variable": "u", "value": values, "error": 5})
    bh = np.cov(background) @ h.T * textbook_taper(haversine_km(*BOX.points(), lat, lon), 3000)
    s = h @ np.cov(background) @ h.T * textbook_taper(haversine_km(lat, lon, lat, lon), 3000)
    expected = bh @ np.linalg.solve(s + 25 * np.eye(1500), values - h @ background.mean(1))
    found = (as_columns(isotach.analyse(ensemble, table, "denkf", 3000)) - background).mean(1)
    assert abs(found - expected).max() < 5e-3 * abs(expected).max()


@pytest.mark.parametrize("grid", [GLOBE, BOX])
def test_smoothing_keeps_a_constant_and_knows_what_it_does_to_noise(grid):
    smoother = Smoother(grid, 800)
    torch.testing.assert_close(smoother(torch.ones(grid.shape)), torch.ones(grid.shape))
    responses = smoother(torch.eye(grid.size).view(-1, *grid.shape).double())
    expected = responses.square().sum(0).sqrt()
    torch.testing.assert_close(smoother.of_noise(grid.shape[1]).expand(grid.shape), expected)


def test_only_a_network_with_gaps_gets_a_long_cutoff():
    lat, lon = GLOBE.points()
    even, northern = (Coverage(GLOBE, lat[x], lon[x]) for x in (np.s_[::3], lat > 15))
    assert even.long_cutoff_km(3000) is None and northern.long_cutoff_km(3000) > 6000
    sparseness = northern.sparseness(3000)
    assert sparseness[2].min() > 0.95 and sparseness[-3].max() < 0.35


def test_inflation_grows_only_where_the_spread_is_too_small():
    inflation = AdaptiveInflation(GLOBE.area_weights(), 1, Smoother(GLOBE, 1000))
    observer, state = Network(spacing=1).observer(SPHERE, {0: 0.3}, seed=0), None
    size = torch.tensor(np.where(GLOBE.lat > 0, 1.5, 1.0))[:, None].float()
    for time in range(40):
        ensemble = torch.randn(40, 1, *GLOBE.shape)
        state = state and state.after(ensemble, ensemble / 4)
        state, factor = inflation.estimate(
            state, ensemble, observer(size * torch.randn(1, *GLOBE.shape), time)
        )
    assert factor[0, 12:15].mean() == pytest.approx(1.5, rel=0.1)
    assert factor[0, 4:7].mean() == pytest.approx(1.0, rel=0.1)


@pytest.mark.parametrize(("growth_steps", "is_tuned"), [(1, True), (2, False)])
def test_learning_leaves_a_good_model_as_it_is(growth_steps, is_tuned, monkeypatch):
    monkeypatch.setattr(Setup, "growth_steps", growth_steps)
    data = FieldsDataModule(waves())
    model = UNetForecaster(data.summary, widths=[4]).eval()
    FilterLearner(model, EnKF(residuals=4), Experiment(data, Network(), "val"))
    assert model.place.requires_grad == is_tuned


def test_a_large_ensemble_is_smoothed_in_parts_with_the_same_result(monkeypatch):
    fields, smoother = torch.randn(3, 2, *GLOBE.shape), Smoother(GLOBE, 900)
    whole = smoother(fields)
    monkeypatch.setattr(smoothing, "MOST_AT_ONCE", 1)
    torch.testing.assert_close(smoother(fields), whole)
