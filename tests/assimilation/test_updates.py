import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import haversine_km, signed_longitudes, textbook_taper
from updates import BOX, GLOBE, as_columns, noise_of_seed, problem

import isotach
from isotach.assimilation.covariances.hybrid import HybridCovariance
from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.observations.operators import Operators
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.thesis import FORMS, thesis_update
from isotach.geo.geometry import CellGrid
from isotach.geo.grid import Grid


@pytest.mark.parametrize(("error", "tolerance"), [(1, 1e-4), (0.3, 1e-4), (1e-3, 1e-6)])
@pytest.mark.parametrize(
    ("grid", "cutoff"), [(GLOBE, 800), (GLOBE, 3000), (GLOBE, 15000), (BOX, 1500)]
)
def test_enkf_matches_the_dense_formula(grid, cutoff, error, tolerance, device):
    ensemble, table, observed = problem(grid, error)
    background = as_columns(ensemble)
    taper = textbook_taper(haversine_km(*grid.points(), *grid.points()), cutoff)
    bh = (np.tile(taper, (2, 2)) * np.cov(background))[:, observed]
    noise = noise_of_seed(12, len(table))
    noise = table.error.to_numpy()[:, None] * (noise - noise.mean(1, keepdims=True))
    innovations = table.value.to_numpy()[:, None] + noise - background[observed]
    expected = bh @ np.linalg.solve(bh[observed] + np.diag(table.error**2), innovations)
    analysis = isotach.analyse(ensemble, table, method="enkf", cutoff_km=cutoff, device=device)
    np.testing.assert_allclose(as_columns(analysis) - background, expected, atol=tolerance)


def test_many_members_approach_the_kalman_filter_between_grid_points():
    covariance = 0.6 ** abs(np.arange(4) - np.arange(4)[:, None])
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 20_000)
    coords = {"lat": [0, 1], "lon": [0, 1]}
    ensemble = xr.Dataset({"u": (("member", "lat", "lon"), draws.reshape(-1, 2, 2))}, coords)
    table = pd.DataFrame([{"lat": 0.25, "lon": 0.5, "variable": "u", "value": 2, "error": 0.7}])
    h = np.array([0.375, 0.375, 0.125, 0.125])
    gain = covariance @ h / (h @ covariance @ h + 0.49)
    analysis = as_columns(isotach.analyse(ensemble, table, cutoff_km=20_000))
    np.testing.assert_allclose(analysis.mean(1), 2 * gain, atol=0.03)
    np.testing.assert_allclose(
        np.cov(analysis), covariance - np.outer(gain, h @ covariance), atol=0.03
    )


def test_exact_observations_are_met_even_when_repeated():
    ensemble, table, observed = problem(GLOBE, 0, count=150)
    analysis = as_columns(isotach.analyse(ensemble, table, cutoff_km=2500))
    np.testing.assert_allclose(analysis[observed] - table.value.to_numpy()[:, None], 0, atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        signed_longitudes,
        lambda d: d.sortby("lat", ascending=False),
        lambda d: d.transpose("lon", "member", "lat"),
        lambda d: d.roll(lon=5, roll_coords=True),
    ],
)
def test_the_analysis_keeps_the_form_of_the_ensemble(form):
    ensemble, table, _ = problem(GLOBE, 0.3)
    given = form(ensemble).copy(deep=True)
    analysis = isotach.analyse(given, table)
    xr.testing.assert_allclose(analysis, form(isotach.analyse(ensemble, table)), atol=1e-4)
    xr.testing.assert_identical(given, form(ensemble))
    assert analysis.u.units == "m s-1"


def test_levels_are_channels_like_any_other():
    ensemble, table, _ = problem(BOX, 0.3)
    stacked = ensemble.to_dataarray("level").assign_coords(level=[850, 500]).to_dataset(name="wind")
    levelled = table.assign(level=table.variable.map({"u": 850, "v": 500}), variable="wind")
    expected = isotach.analyse(ensemble, table).to_dataarray()
    np.testing.assert_allclose(isotach.analyse(stacked, levelled).wind, expected)
    with pytest.raises(isotach.InputError, match="need a level within: 850, 500"):
        isotach.analyse(stacked, levelled.assign(level=300))


def test_no_observation_changes_nothing():
    ensemble, table, _ = problem(BOX, 0.3)
    for empty in (table[:0], table.assign(value=np.nan)):
        xr.testing.assert_equal(isotach.analyse(ensemble, empty), ensemble)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"variable": "w"}, "Available: u, v"), ({"error": -1}, "0 or more"), ({"lat": 0}, "outside")],
)
def test_bad_observations_are_refused(change, cause):
    ensemble, table, _ = problem(BOX, 0.3)
    with pytest.raises(isotach.InputError, match=cause):
        isotach.analyse(ensemble, table.assign(**change))


@pytest.mark.parametrize("form", FORMS)
def test_each_woodbury_form_gives_the_thesis_update(form, device):
    grid = Grid(np.linspace(-60, 60, 7), np.arange(0, 360, 20))
    ensemble, table, observed = problem(grid, 0.1, count=80)
    table, observed = table[observed < grid.size], observed[observed < grid.size]
    background = as_columns(ensemble[["u"]])
    rows, columns = (abs(k - k[:, None]) for k in np.divmod(np.arange(grid.size), 18))
    squares = rows**2 + np.minimum(columns, 18 - columns) ** 2
    bh = (np.exp(-squares / (2 * 1.5**2)) * np.cov(background))[:, observed]
    lat, lon, values, errors = table[["lat", "lon", "value", "error"]].to_numpy().T
    innovations = (values + errors * noise_of_seed(12, len(table)).T).T - background[observed]
    expected = background + bh @ np.linalg.solve(bh[observed] + np.diag(errors**2), innovations)

    states = torch.tensor(ensemble.to_dataarray().values, device=device).transpose(0, 1)
    observations = Observations.at(
        CellGrid(grid), lat=lat, lon=lon, channels=0 * observed, values=values, errors=errors
    ).to(device)
    generator = torch.Generator().manual_seed(0)
    analysis = thesis_update(
        states, observations, anomalies(states), generator, CellGrid(grid), 1.5, form
    )
    np.testing.assert_allclose(analysis[:, 0].flatten(1).T.cpu(), expected, atol=1e-7)
    assert torch.equal(analysis[:, 1], states[:, 1])


@pytest.mark.parametrize("share", [0, 0.3])
def test_hybrid_covariance_is_the_blend(share):
    ensemble, samples = 3 * torch.randn(5, 1, 2, 3).double(), torch.randn(9, 1, 2, 3).double()
    root = HybridCovariance(samples, torch.ones(2, 3), share)(
        ensemble, ensemble, Operators()
    ).flatten(1)
    own, static = (np.cov(x.flatten(1).T) for x in (ensemble, samples))
    expected = (1 - share) * own + share * static * own.trace() / static.trace()
    np.testing.assert_allclose(root.T @ root, expected)


def test_a_wide_unobserved_variable_keeps_its_static_regression_on_the_observed_one():
    samples = torch.randn(9, 1, 2, 3).double() * torch.tensor([1.0, 2.0])[:, None, None]
    ensemble = torch.randn(5, 2, 2, 3).double() * torch.tensor([3.0, 300.0])[:, None, None]
    root = HybridCovariance(samples, torch.ones(2, 3), 1.0, observed={0})(
        ensemble, ensemble, Operators()
    )
    np.testing.assert_allclose(root[:, 1], 2 * root[:, 0], atol=1e-12)
    assert root[:, 0].square().sum().item() == pytest.approx(ensemble[:, 0].var(0).sum().item())


def test_members_may_be_labelled_by_their_dates():
    ensemble, table, _ = problem(BOX, 0.3)
    dates = pd.date_range("2020-01-01", periods=ensemble.sizes["member"])
    dated = isotach.analyse(ensemble.assign_coords(member=dates), table)
    xr.testing.assert_allclose(
        dated.drop_vars("member"),
        isotach.analyse(ensemble, table).drop_vars("member", errors="ignore"),
    )
