"""Static maps, forcing, diagnostics, bounds, masks and the rim, in every job."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.state import within_bounds
from isotach.forecast.unet import UNetForecaster
from isotach.geo.grid import Grid
from isotach.workflows.predict import forecast

BOX = {"lat": slice(10, 60), "lon": slice(20, 100)}
ROLES = "data.forcing=[heating] data.diagnostic=[rain] data.boundary_cells=2"
ERROR = {"metric": "rmse", "lead_hours": 6}


def world():
    """`warmth` follows `heating` at once, which is noise, so only forcing can foresee it."""
    fields = waves(lat=np.arange(0, 75, 5), lon=np.arange(0, 125, 5))[["msl"]]
    noise = fields.msl.copy(
        data=np.random.default_rng(1).normal(size=fields.msl.shape)
    ).drop_attrs()
    wave, land = (fields.msl.drop_attrs() - 101_000) / 900, (fields.lat > 37) & (fields.lon > 57)
    return fields.assign(
        heating=noise,
        warmth=2 * noise,
        rain=(-wave).clip(0).assign_attrs(units="mm"),
        sst=(285 + 2 * wave).where(~land).assign_attrs(units="K"),
        orography=(500.0 * land).assign_attrs(units="m"),
    )


@pytest.fixture(scope="module")
def regional(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regional")
    world().to_netcdf(folder / "world.nc")
    settings = "model.widths=[16,16] trainer.max_epochs=3 data.epoch_batches=40 data.batch_size=8"
    data = f"data.path={folder}/world.nc", "data.box=[10,60,20,100]"
    run("train", *data, *ROLES.split(), *settings.split(), "max_lead_hours=12", f"out={folder}/f")
    return folder


def test_the_checkpoint_describes_the_state(regional):
    summary = isotach.load(regional / "f").summary
    state, labels = summary.state, summary.layout.labels
    assert dict(zip(labels, zip(state.roles, state.low, strict=True), strict=True)) == {
        "msl": ("prognostic", -np.inf),
        "heating": ("forcing", -np.inf),
        "warmth": ("prognostic", -np.inf),
        "rain": ("diagnostic", 0),
        "sst": ("prognostic", -np.inf),
    }
    np.testing.assert_array_equal(state.static["orography"], world().orography.sel(BOX))
    np.testing.assert_array_equal(state.masks[4], world().sst[0].sel(BOX).notnull())


def test_forcing_is_known_ahead_and_only_what_is_predicted_is_scored(regional):
    folder = regional / "f"
    assert "heating" not in set(pd.read_csv(folder / "scores.csv").variable)
    for name in ("warmth", "rain", "sst"):
        own, constant = (
            score(folder, model=x, variable=name, **ERROR) for x in ("unet", "climatology")
        )
        assert own < 0.5 * constant
    sst = world().sst.sel(BOX)
    areas = xr.DataArray(Grid(sst.lat, sst.lon).cell_areas, dims=("lat", "lon"))
    inner = (sst[68:].diff("time") ** 2).isel(lat=slice(2, -2), lon=slice(2, -2))
    expected = float(inner.weighted(areas[2:-2, 2:-2]).mean()) ** 0.5
    assert score(folder, model="persistence", variable="sst", **ERROR) == pytest.approx(
        expected, rel=1e-4
    )


def test_a_forecast_takes_its_rim_from_another_run_and_needs_no_diagnostic(regional):
    model, whole = isotach.load(regional / "f"), world()
    start, truth = whole.sel(BOX).isel(time=[67, 68, 69]), whole.sel(BOX).isel(time=slice(70, 74))
    with pytest.raises(isotach.InputError, match="Give boundary="):
        forecast(model, start, lead_hours=24)
    result = forecast(model, start.drop_vars(["rain", "orography"]), lead_hours=24, boundary=whole)
    xr.testing.assert_allclose(result, forecast(model, whole, start="2020-01-18T06", lead_hours=24))
    np.testing.assert_allclose(result.msl[:, :2], truth.msl[:, :2], rtol=1e-6)
    assert abs(result.msl - truth.msl)[:, 2:-2, 2:-2].min() > 0
    assert result.rain.min() == 0 and result.sst.isnull().equals(
        truth.sst.isnull().assign_coords(result.sst.coords)
    )


def test_nothing_inside_the_rim_leaks_from_the_boundary(regional):
    model, whole = isotach.load(regional / "f"), world()
    other = whole.copy(deep=True)
    other.msl.loc[{"lat": slice(20, 50), "lon": slice(30, 90)}] += 300
    results = (
        forecast(model, whole.isel(time=[68, 69]), lead_hours=24, boundary=x)
        for x in (whole, other)
    )
    xr.testing.assert_equal(*results)


def test_the_filter_keeps_bounds_masks_forcing_and_rim(regional):
    settings = f"data.path={regional}/world.nc", f"ckpt={regional}/f", "spin_up=2", "cycles=6"
    run("evaluate", "experiment=assimilate", *settings, "max_lead_hours=6", f"out={regional}/a")
    analysis = xr.load_dataset(regional / "a/analysis.nc")
    truth = world().sel(BOX).sel(time=analysis.time)
    assert analysis.rain.min() == 0 and (analysis.sst.isnull() == truth.sst.isnull()).all()
    assert analysis.heating_spread.max() == 0 == analysis.msl_spread[:, :2].max()
    keys = {"variable": "sst", "metric": "rmse", "baseline": False}
    assert score(regional / "a", stage="analysis", **keys) < score(
        regional / "a", stage="background", **keys
    )


def test_cells_that_come_and_go_are_scored_where_they_exist(tmp_path):
    fields = waves()
    fields["air"][:, 0] = fields.air[:, 0].where(fields.msl > 100_500)  # below the ground
    fields.to_netcdf(tmp_path / "f.nc")
    settings = "model.widths=[4]", "trainer.max_steps=2", "max_lead_hours=6", f"out={tmp_path}"
    run("train", f"data.path={tmp_path}/f.nc", *settings)
    assert score(tmp_path, model="unet", variable="air_850", **ERROR) < 6


def test_static_maps_can_be_named_or_left_out_and_reach_the_network():
    def static(**settings):
        return list(FieldsDataModule(world(), **settings).summary.state.static)

    assert static(variables=["msl", "orography"]) == static(static="orography") == ["orography"]
    assert static(static=[]) == []
    model, shown = UNetForecaster(FieldsDataModule(world()).summary, widths=[4], noise=0).eval(), []
    model.network.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0].detach()))
    model(model.mean.expand(3, -1, 15, 25).flatten(0, 1)[None], torch.zeros(1).long())
    assert np.corrcoef(shown[0][0, -1].ravel(), world().orography.values.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"forcing": ["sun"]}, "Available: msl"),
        ({"forcing": ["sst"], "diagnostic": ["sst"]}, "both forcing and diagnostic"),
        ({"bounds": {"rain": [1, 0]}}, "needs .low,high."),
        ({"boundary_cells": 8}, "leaves nothing"),
    ],
)
def test_a_wrong_description_is_refused(settings, cause):
    with pytest.raises(isotach.InputError, match=cause):
        FieldsDataModule(world(), **settings).describe()


def test_bounding_an_ensemble_keeps_its_mean():
    members = torch.randn(20, 500) + torch.linspace(-2, 5, 500)
    bounded = within_bounds(members, torch.tensor(0.0), torch.tensor(torch.inf))
    torch.testing.assert_close(bounded.mean(0), members.mean(0).clamp(min=0))
    assert bounded.min() == 0 and bounded[:, -1].equal(members[:, -1])


def test_the_mirror_image_of_a_symmetric_world_is_that_world(monkeypatch):
    fields = waves()[["msl"]]
    even = np.cos(np.deg2rad(fields.lat)) * fields.msl.isel(lat=6, drop=True) / 1e4
    even = even.transpose("time", ...).drop_attrs()
    odd = even * np.sin(np.deg2rad(fields.lat))
    data = FieldsDataModule(xr.Dataset({"u10": even, "v10": odd, "vo850": odd}))
    model, shown = UNetForecaster(data.summary, widths=[4], noise=0), []
    model.network.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))
    for step in (0, 1):
        monkeypatch.setattr(UNetForecaster, "global_step", step)
        model(data.record.states(np.array([5]), 3, data.step), torch.zeros(1).long())
    torch.testing.assert_close(*shown, atol=1e-3, rtol=0)


def test_another_models_forecast_may_have_the_mask_but_no_fill_value(regional, tmp_path):
    run_of = (
        world()[["sst"]]
        .isel(time=slice(70, 72))
        .assign_coords(reference_time=world().time.values[69])
    )
    (run_of + 0.5).assign(sst=lambda x: x.sst.assign_attrs(units="K")).to_netcdf(tmp_path / "a.nc")
    run_of.fillna(-9999).to_netcdf(tmp_path / "b.nc")
    command = "evaluate", f"data.path={regional}/world.nc", "data.variables=[sst]"
    run(*command, f"forecast={tmp_path}/a.nc", f"out={tmp_path}/a")
    assert score(tmp_path / "a", model="a", **ERROR) == pytest.approx(0.5, rel=1e-3)
    with pytest.raises(SystemExit, match="sst is -9999"):
        run(*command, f"forecast={tmp_path}/b.nc", f"out={tmp_path}/b")
