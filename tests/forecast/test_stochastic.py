"""Models that draw their own error, and forecasts with members."""

import numpy as np
import pandas as pd
import pytest
import scores
import torch
import xarray as xr
from lightning import Trainer
from samples import TINY_MODEL, run, score, waves
from torch import nn

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.windows import Batch
from isotach.forecast.network import NetworkForecaster
from isotach.workflows import prediction
from isotach.workflows.predict import forecast

SPLIT = {"val_from": "2020-01-13", "test_from": "2020-01-16"}
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


@pytest.fixture(scope="module")
def stochastic(tmp_path_factory, waves_file):
    out, split = tmp_path_factory.mktemp("stochastic"), [f"data.{k}={x}" for k, x in SPLIT.items()]
    settings = (
        "model.noise=4",
        "trainer.max_steps=60",
        "model.learning_rate=0.02",
        "max_lead_hours=12",
    )
    run("train", f"data.path={waves_file}", *split, *TINY_MODEL, *settings, f"out={out}")
    return out


def pointwise(inputs, outputs, shape):
    return nn.Conv2d(inputs, outputs, 1)


def test_a_random_walks_step_is_learned_as_the_spread():
    """The best forecast of a random walk is its last value, with the spread of one step."""
    fields = waves(400)[["msl"]]
    steps = np.random.default_rng(0).normal(0, 50, fields.msl.shape)
    fields.msl.values = 1e5 + steps.cumsum(0)
    data = FieldsDataModule(fields, epoch_batches=300, batch_size=4)
    model = NetworkForecaster(
        data.summary,
        network=pointwise,
        noise=2,
        rollout_steps=1,
        spread_reward=None,
        learning_rate=0.03,
    )
    Trainer(max_epochs=2, accelerator="cpu", **QUIET).fit(model, datamodule=data)
    result = forecast(model, fields, lead_hours=24, members=50)
    spread = (result.msl_spread**2).mean(["lat", "lon"]) ** 0.5
    assert spread.values == pytest.approx(50 * np.sqrt([1, 2, 3, 4]), rel=0.1)


def test_the_loss_is_the_fair_crps(stochastic):
    model, data = isotach.load(stochastic), FieldsDataModule(waves(), window=3, **SPLIT)
    batch = next(iter(data.val_dataloader()))
    state, time = batch.fields[:, :2].flip(1).flatten(1, 2), batch.times[:, 1]
    with torch.no_grad():
        members = next(model.ensemble_rollout(state, time, 1, 2))
        following, noise = Batch(*(x[:, 1:] for x in batch)), model.noise(time.tolist(), 2)
        loss = model.loss(state.repeat(2, 1, 1, 1, 1), following, noise)[0]
    dims = ["case", "channel", "lat", "lon"]
    crps = scores.probability.crps_for_ensemble(
        xr.DataArray((members.double() / model.change).numpy(), dims=["member", *dims]),
        xr.DataArray((batch.fields[:, 2].double() / model.change).numpy(), dims=dims),
        "member",
        method="fair",
        preserve_dims="all",
    )
    by_channel = (crps.values * data.grid.area_weights().numpy()).mean((0, 2, 3))
    expected = np.exp(np.log(by_channel + 0.05).mean()) - 0.05
    assert float(loss) == pytest.approx(expected, rel=1e-3)


def test_a_plain_trainer_scores_the_members_that_the_command_scores(stochastic):
    model, data = isotach.load(stochastic), FieldsDataModule(waves(), batch_size=3)
    model.lead_hours = 12
    Trainer(accelerator="cpu", **QUIET).test(model, datamodule=data, verbose=False)
    theirs = pd.read_csv(stochastic / "scores.csv")
    assert {"crps", "spread_ratio"} <= set(theirs[theirs.model == "unet"].metric)
    np.testing.assert_allclose(model.scores.value, theirs.value, rtol=0.01, atol=1e-4)


def test_members_are_written_in_parts_and_scored_from_their_file(
    stochastic, waves_file, tmp_path, monkeypatch
):
    start, model = "2020-01-18T00", isotach.load(stochastic)
    whole = forecast(model, waves_file, start=start, lead_hours=30, members=5, seed=3)
    monkeypatch.setattr(prediction, "BLOCK_BYTES", 40_000)
    settings = f"input={waves_file}", f"start={start}", "lead_hours=30", "members=5", "seed=3"
    run("predict", f"ckpt={stochastic}", *settings, f"out={tmp_path}/p")
    written = xr.load_dataset(tmp_path / "p/forecast.nc")
    xr.testing.assert_allclose(written, whole)
    members = written.msl_members.astype(float)
    assert members.dims == ("time", "member", "lat", "lon") and written.msl_spread.min() > 0
    np.testing.assert_allclose(written.msl, members.mean("member"), rtol=1e-6)
    np.testing.assert_allclose(written.msl_spread, members.std("member", ddof=1), rtol=1e-3)
    files = f"data.path={waves_file}", f"ckpt={stochastic}", f"forecast={tmp_path}/p/forecast.nc"
    run("evaluate", *files, "name=X", "members=5", "seed=3", f"out={tmp_path}/e")
    crps = {"metric": "crps", "variable": "msl", "lead_hours": 24}
    ours = score(tmp_path / "e", model="unet", **crps)
    assert score(tmp_path / "e", model="X", **crps) == pytest.approx(ours, rel=1e-3)


def test_each_member_of_a_file_starts_its_own_forecast(trained):
    model, states = isotach.load(trained), [waves(4) + shift for shift in (0, 1, 2)]
    states = [x.assign({k: x[k].assign_attrs(waves(4)[k].attrs) for k in x}) for x in states]
    result = forecast(model, xr.concat(states, "number"), lead_hours=12)
    for k, state in enumerate(states):
        alone = forecast(model, state, lead_hours=12)
        np.testing.assert_allclose(result.air_members.isel(member=k), alone.air, atol=0.02)
    later = forecast(model, result, lead_hours=6, members=2)  # from our own form of ensemble
    assert later.sizes["member"] == 2 and later.reference_time == result.time[-1]
    with pytest.raises(isotach.InputError, match="the input has 3"):
        forecast(model, result, members=4)


def test_another_variables_times_do_not_move_the_start(trained, tmp_path):
    waves(4).to_netcdf(tmp_path / "own.nc")
    waves(7, step="3h")[["msl"]].rename(msl="other").to_netcdf(tmp_path / "other.nc")
    result = forecast(isotach.load(trained), f"{tmp_path}/*.nc", lead_hours=6)
    assert result.reference_time == np.datetime64("2020-01-01T18")


def test_a_filter_continues_with_the_same_noise_and_starts_a_forecast(
    stochastic, trained, waves_file, tmp_path
):
    job = "evaluate", "experiment=assimilate", f"data.path={waves_file}", f"ckpt={stochastic}"
    job += "baselines=[]", "spin_up=0", "filter.members=6", "max_lead_hours=0"
    run(*job, "cycles=4", f"out={tmp_path}/whole")
    run(*job, "cycles=2", f"out={tmp_path}/first")
    run(*job, "cycles=2", f"continue_from={tmp_path}/first", f"out={tmp_path}/rest")
    whole, rest = (xr.load_dataset(tmp_path / name / "analysis.nc") for name in ("whole", "rest"))
    xr.testing.assert_allclose(whole.isel(time=[2, 3]), rest)

    model = isotach.load(trained)
    result = forecast(model, tmp_path / "whole", lead_hours=6)
    saved = torch.load(tmp_path / "whole/ensemble.ckpt")["ensembles"]["own"]
    with torch.no_grad():
        expected = model(saved["ensemble"], torch.full((6,), saved["time"]))[:, 0]
    assert result.reference_time == whole.time[-1]
    np.testing.assert_allclose(result.msl_members[0], expected, atol=0.1)


def test_members_of_a_deterministic_model_are_refused_before_training(waves_file, tmp_path):
    with pytest.raises(SystemExit, match=r"model\.noise"):
        run("train", f"data.path={waves_file}", "model.noise=0", "members=8", f"out={tmp_path}")
    assert not (tmp_path / "metrics.csv").exists()


def test_zarr_holds_what_netcdf_does_and_spares_a_users_store(
    stochastic, waves_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(prediction, "BLOCK_BYTES", 30_000)
    job = "predict", f"ckpt={stochastic}", f"input={waves_file}", "members=3", f"out={tmp_path}"
    run(*job, "lead_hours=48", "format=zarr")
    run(*job, "lead_hours=30", "format=zarr", "overwrite=true")
    stored = xr.load_dataset(tmp_path / "forecast.zarr")
    run(*job, "lead_hours=30", "overwrite=true")
    xr.testing.assert_identical(stored, xr.load_dataset(tmp_path / "forecast.nc"))
    waves(2).to_zarr(tmp_path / "forecast.zarr", consolidated=False)
    with pytest.raises(SystemExit, match="which no run wrote"):
        run(*job, "format=zarr", "overwrite=true")
