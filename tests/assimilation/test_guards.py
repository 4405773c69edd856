"""Bad observations and hard cases never become results."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.assimilation.covariances.hybrid import HybridCovariance
from isotach.assimilation.covariances.inflation import AdaptiveInflation
from isotach.assimilation.cycle import Cycle, FilterState
from isotach.assimilation.enkf import enkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.localization import Localization
from isotach.assimilation.networks import Network
from isotach.assimilation.observations.operators import Operators
from isotach.data.datamodule import FieldsDataModule
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid
from isotach.workflows.assimilate import assimilate
from isotach.workflows.run_folder import RunFolder

GRID = Grid(np.arange(0, 50, 5), np.arange(0, 100, 5))
COORDS = {"lat": GRID.lat, "lon": GRID.lon}


def reports(variable="msl", **columns):
    field = waves()[variable].isel(time=slice(68, None), lat=slice(2, -2, 2), lon=slice(0, None, 3))
    table = field.to_dataframe("value").reset_index()
    return table.assign(variable=variable, error=field.std().item() / 10, **columns)


def accepted(table):
    return Experiment(FieldsDataModule(waves()), Network(path=table)).reported


def test_celsius_is_converted_if_stated_and_else_refused():
    kelvin = reports("air")
    celsius = kelvin.assign(value=kelvin.value - 273.15)
    with pytest.raises(isotach.InputError, match="Most observations of air_850 are impossible"):
        accepted(celsius)
    np.testing.assert_allclose(
        accepted(celsius.assign(units="degC")).table.value, accepted(kelvin).table.value
    )


def test_station_pressure_is_not_taken_for_sea_level_pressure():
    table = reports()
    with pytest.raises(isotach.InputError, match="station pressure"):
        accepted(table.assign(value=table.value - 12 * 400 * (table.lon < 100)))
    assert not accepted(
        table.assign(value=table.value - 6000 * (table.time == table.time[0]))
    ).set_aside


def test_a_mistyped_year_is_named():
    table = reports()
    table.loc[5, "time"] = pd.Timestamp("2056-01-18")
    with pytest.raises(isotach.InputError, match=r"1 of the observations.*2056-01-18"):
        accepted(table)


def test_a_bad_repeat_is_not_averaged_with_the_good_report():
    table = reports()
    repeats = table[:2].assign(value=[-9999, table.value[1] - 5000])
    found = accepted(pd.concat([table, repeats]))
    assert found.set_aside == {"impossible": 1}
    assert sorted(found.table.value) == pytest.approx(sorted([*table.value, table.value[1] - 5000]))


def test_a_filter_that_rejects_most_of_a_variable_stops(trained, tmp_path):
    table = reports("air")
    network = Network(path=table.assign(value=table.value + 40))
    with pytest.raises(isotach.InputError, match="too far from the background"):
        assimilate(trained, FieldsDataModule(waves()), RunFolder(tmp_path), observations=network)
    assert not (tmp_path / "analysis.nc").exists()


def test_a_model_in_memory_is_cycled_without_its_dropout(trained, tmp_path):
    settings = {"baselines": [], "cycles": 9, "max_lead_hours": 0}
    tables = [
        assimilate(model, FieldsDataModule(waves()), RunFolder(tmp_path / name), **settings)
        for name, model in {"file": trained, "memory": isotach.load(trained).train()}.items()
    ]
    pd.testing.assert_frame_equal(*tables)


def test_a_filter_that_loses_to_its_free_run_says_so_first(trained, waves_file, tmp_path, capsys):
    reports().assign(value=lambda x: 202_000 - x.value).to_csv(tmp_path / "o.csv")
    settings = f"observations.path={tmp_path}/o.csv", "observations.gross_error=null", "cycles=9"
    paths = f"ckpt={trained}", f"data.path={waves_file}", f"out={tmp_path}/a"
    run("evaluate", "experiment=assimilate", *paths, *settings, "filter.widest=0.5", "spin_up=4")
    printed, keys = (
        capsys.readouterr().out,
        {"variable": "msl", "metric": "rmse", "stage": "analysis"},
    )
    assert score(tmp_path / "a", baseline=False, **keys) > score(
        tmp_path / "a", model="free_run", **keys
    )
    assert printed.strip().startswith("For msl") and "were cut (filter.widest)" in printed


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_the_hybrid_gives_a_nonlinear_operator_the_members_own_variance(share):
    def winds(count, spread):
        return spread * torch.randn(count, 2, *GRID.shape).double()

    speed = Operators(["u", "v"], {"speed": lambda x: torch.hypot(x["u"], x["v"])})
    forecast = 1 + winds(20, 2.5)
    background = forecast + winds(20, 1.5)
    root = HybridCovariance(winds(128, 1.5), torch.ones(GRID.shape), share)(
        forecast, background, speed
    )
    expected = background.norm(dim=1).var(0).mean().item()
    assert root[:, 2].square().sum(0).mean() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("method", ["enkf", "denkf", "letkf"])
def test_an_operators_observation_acts_at_its_level(method):
    column = np.random.default_rng(0).normal(size=(20, 1, 1, 1)) * np.ones((2, *GRID.shape))
    ensemble = xr.Dataset(
        {"t": (("member", "level", *COORDS), 250 + column)}, COORDS | {"level": [1000, 300]}
    )
    table = pd.DataFrame([{"lat": 20, "lon": 20, "level": 300, "value": 252, "error": 0.5}])
    direct, derived = (
        isotach.analyse(
            ensemble,
            table.assign(variable=name),
            method,
            vertical_cutoff=0.7,
            operators={"channel": lambda x: x["t_300"]},
        )
        for name in ("t", "channel")
    )
    xr.testing.assert_allclose(direct, derived)
    moved = (derived - ensemble).t.mean("member").sel(lat=20, lon=20)
    assert moved[0] == 0 and moved[1] > 1


@pytest.mark.parametrize("method", ["enkf", "denkf", "letkf"])
def test_a_constant_ensemble_is_not_moved_by_an_exact_observation(method):
    ensemble = xr.Dataset({"x": (("member", *COORDS), np.full((7, *GRID.shape), 0.1))}, COORDS)
    table = pd.DataFrame([{"lat": 21, "lon": 22, "variable": "x", "value": 3, "error": 0}])
    xr.testing.assert_equal(isotach.analyse(ensemble, table, method), ensemble)


def test_inflation_leaves_alone_what_no_observation_reaches_and_a_cycle_is_pure(request):
    matmul = torch.backends.cuda.matmul  # this way to ask for TF32 makes the older queries raise
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    sphere, first = Sphere(GRID), torch.randn(20, 1, *GRID.shape)
    sites = [[lat, lon] for lat in GRID.lat for lon in (0, 5, 10)]
    observer = Network(positions=sites).observer(sphere, {0: 1.0}, seed=0)
    update = partial(enkf_update, localization=Localization(sphere, 1500))
    cycle = Cycle(1, update, inflation=AdaptiveInflation(GRID.area_weights(), 1))
    state = FilterState(first.clone(), 0)
    for time in range(25):
        observations = observer(4 * torch.randn(1, *GRID.shape), time)
        before, (state, _) = state, cycle.step(state, lambda x, _: x, observations)
    assert state.inflation.squared > 1.5 and state.ensemble[..., 10:].equal(first[..., 10:])
    assert cycle.step(before, lambda x, _: x, observations)[0].ensemble.equal(state.ensemble)
    plain = replace(cycle, inflation=1.0).step(before, lambda x, _: x, observations)[0]
    assert state.ensemble[..., :3].std(0).mean() > plain.ensemble[..., :3].std(0).mean()
