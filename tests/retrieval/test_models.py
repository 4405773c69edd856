import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import SMALL_RETRIEVAL, run, score, small_storms, waves

import isotach
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.nn.attention_unet import AttentionUNet
from isotach.nn.training import Averaged
from isotach.retrieval.baselines import interpolated
from isotach.scores import perceptual
from isotach.workflows.estimate import estimate

KEYS = ["model", "baseline", "variable", "metric", "stage", "lead_hours", "event", "units"]
WIND_ERROR = {"variable": "u10", "metric": "rmse", "stage": "estimate", "units": "m s-1"}


@pytest.mark.parametrize("model", SMALL_RETRIEVAL)
def test_each_model_trains_and_its_checkpoint_scores_the_same(
    model, storm_runs, storms_file, tmp_path
):
    folder = storm_runs(model)
    scores = pd.read_csv(folder / "scores.csv")
    assert not scores.duplicated(KEYS).any() and np.isfinite(scores.value).all()
    assert set(scores[~scores.baseline].model) == {model}
    if model not in ("ddpm", "cddpm_paper"):
        own, usual = (score(folder, model=name, **WIND_ERROR) for name in (model, "climatology"))
        assert own < 0.95 * usual
    paths = f"ckpt={folder}", f"data.path={storms_file}", f"out={tmp_path}"
    run("evaluate", "experiment=retrieval", "perceptual=false", *paths)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv"), scores)


def test_the_papers_network_has_its_size():
    with torch.device("meta"):
        network = AttentionUNet(8, 4)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(62.6e6, rel=0.002)


def test_only_the_unconditional_model_ignores_the_image(storm_runs):
    def change(name):
        model, drawn = isotach.load(storm_runs(name)), []
        for kelvin in (220.0, 290.0):
            torch.manual_seed(0)
            drawn.append(model(torch.full((1, 1, 16, 16), kelvin)))
        return (drawn[0] - drawn[1]).abs().max()

    assert change("ddpm") == 0 < change("cddpm_paper")


@pytest.mark.parametrize(("name", "steps"), [("cddpm", 1), ("whitened_residual", 9)])
def test_the_ensemble_is_calibrated_and_shares_one_regression(name, steps, storm_runs, device):
    ratio = score(storm_runs(name), model=name, variable="u10", metric="spread_ratio")
    assert 0.75 < ratio < 1.3
    model, calls = isotach.load(storm_runs(name)).to(device), []
    for network in (x for x in model.children() if isinstance(x, Averaged)):
        network.register_forward_hook(lambda _, given, __: calls.append(len(given[0])))
    assert model(torch.full((1, 1, 16, 16), 250.0, device=device), 7).shape == (7, 1, 4, 16, 16)
    assert calls == [1] + [7] * steps


def test_the_scores_are_those_of_the_predictions(storm_runs):
    data, folder = PairsDataModule(small_storms()), storm_runs("unet")
    test = small_storms().isel(sample=data.periods["test"])
    estimates = estimate(isotach.load(folder), test)
    error = estimates.u10 - test.u10
    physical = (error**2).weighted(np.cos(np.deg2rad(test.lat))).mean() ** 0.5
    assert score(folder, model="unet", **WIND_ERROR) == pytest.approx(float(physical), rel=2e-3)
    span = np.ptp(small_storms().u10[data.periods["train"]].values)
    scaled = ((error**2).mean(["y", "x"]) ** 0.5).mean() / span
    assert score(folder, model="unet", **WIND_ERROR | {"units": "1"}) == pytest.approx(
        float(scaled), rel=2e-3
    )
    peaks = estimates.wind_speed.max(["y", "x"]) - np.hypot(test.u10, test.v10).max(["y", "x"])
    assert score(folder, model="unet", metric="peak_wind_error") == pytest.approx(
        float(abs(peaks).mean()), rel=5e-3
    )


def test_models_are_scored_side_by_side_but_not_on_their_own_storms(
    storm_runs, storms_file, tmp_path, monkeypatch
):
    def unreachable(*_, **__):
        raise LookupError("403 from the proxy")  # as httpx's ProxyError, it is no OSError

    monkeypatch.setattr(perceptual.Perception, "__init__", unreachable)
    command = (
        "evaluate",
        "experiment=retrieval",
        f"ckpt=[{storm_runs('cddpm')},{storm_runs('cnn')}]",
    )
    run(*command, f"data.path={storms_file}", "cases=24", f"out={tmp_path}/a")
    scores = pd.read_csv(tmp_path / "a/scores.csv")
    assert list(scores.model.unique()) == ["cddpm", "cnn", "climatology"] and "fid" not in set(
        scores.metric
    )
    page = (tmp_path / "a/report.html").read_text("utf-8")
    assert (
        "weights could not be had" in page
        and "not scored" in page.partition("<table")[2]
        and "image/gif" in page
    )
    seen = small_storms().isel(sample=PairsDataModule(small_storms()).periods["train"])
    seen.to_netcdf(tmp_path / "seen.nc")
    with pytest.raises(SystemExit, match="No test samples"):
        run(*command, f"data.path={tmp_path}/seen.nc", f"out={tmp_path}/b")


def test_other_units_and_another_box_are_refused(storm_runs):
    model, fields = isotach.load(storm_runs("unet")), small_storms()
    with pytest.raises(isotach.InputError, match="infrared is needed in K"):
        estimate(model, fields.assign(infrared=fields.infrared.assign_attrs(units="counts")))
    with pytest.raises(isotach.InputError, match="is for the box"):
        estimate(model, fields.assign_coords(lon=fields.lon + 5))


@pytest.mark.parametrize("model", ["cddpm", "dressed_unet"])
def test_gap_filling_keeps_what_is_known_and_samples_the_rest(model, tmp_path):
    fields = waves(lat=np.linspace(-60, 60, 21), lon=np.arange(0, 360, 6))[["msl"]]
    fields.to_netcdf(tmp_path / "whole.nc")
    data = f"data.path={tmp_path}/whole.nc", "data.patch=16", "data.patches=32", "perceptual=false"
    run("train", "experiment=gap_filling", *SMALL_RETRIEVAL[model], *data, f"out={tmp_path}/m")
    keys = {"variable": "msl", "metric": "rmse", "stage": "estimate", "units": "Pa"}
    assert score(tmp_path / "m", model=model, **keys) < score(
        tmp_path / "m", model="interpolation", **keys
    )
    holes = (abs(fields.lat) < 20) & ((fields.lon < 20) | (fields.lon > 340))  # across the seam
    truth = fields.isel(time=[-2, -1])
    truth.where(~holes).to_netcdf(tmp_path / "holed.nc")
    run(
        "predict",
        f"ckpt={tmp_path}/m",
        f"input={tmp_path}/holed.nc",
        "members=4",
        f"out={tmp_path}/p",
    )
    filled = xr.load_dataset(tmp_path / "p/estimates.nc")
    for name in ("msl", "msl_members"):
        assert ((filled[name] == truth.msl) | holes).all() and filled[name].notnull().all()
    assert ((filled.msl_spread > 0) == holes).all()
    assert abs(filled.msl - truth.msl).where(holes).mean() < 0.5 * truth.msl.std()


def test_plain_interpolation_restores_a_plane():
    plane = np.add.outer(np.arange(12.0), 2 * np.arange(12.0))
    holed = plane.copy()
    holed[3:8, 4:9] = np.nan
    np.testing.assert_allclose(interpolated(holed), plane)


def test_cyclone_winds_turn_the_right_way_in_both_hemispheres(real_data, tmp_path):
    path = real_data / "cyclones/era5_cyclones.nc"
    settings = "model=unet", "model.widths=[16,16]", "trainer.max_epochs=6", "perceptual=false"
    run("train", "experiment=cyclone_winds", f"data.path={path}", *settings, f"out={tmp_path}")
    truth, winds = isotach.open_fields(path), estimate(isotach.load(tmp_path), path)
    for name in ("u10", "v10"):
        assert xr.corr(winds[name], truth[name], ["y", "x"])[truth.center_lat < 0].min() > 0.7


def test_rain_is_scored_at_thresholds_and_a_constant_has_no_spectrum(tmp_path):
    storms = small_storms()[["infrared"]]
    storms = storms.assign(rain=(250 - storms.infrared).clip(0).drop_attrs(deep=False))
    storms.assign_coords(
        lon=storms.lon + xr.DataArray(np.arange(storms.sizes["sample"]) % 9, dims="sample")
    ).to_netcdf(tmp_path / "rain.nc")
    job = "train", "experiment=retrieval", f"data.path={tmp_path}/rain.nc", "perceptual=false"
    with pytest.raises(SystemExit, match="variable for thresholds"):
        run(*job, "thresholds={snow:1}", f"out={tmp_path}/m")
    run(*job, *SMALL_RETRIEVAL["unet"], "data.epoch_batches=15", f"out={tmp_path}/m")
    scores = pd.read_csv(tmp_path / "m/scores.csv")
    assert np.isfinite(scores.value).all() and not scores.duplicated(KEYS).any()
    assert set(scores.query("metric == 'spectrum_factor'").model) == {"unet"}
    skill = scores.query("metric == 'fss'").pivot(index="event", columns="model", values="value")
    assert len(skill) == 3 and (skill.unet > skill.climatology).all()
