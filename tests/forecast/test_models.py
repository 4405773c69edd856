import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import TINY_MODEL, run, score, signed_longitudes, waves

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.times import HOUR
from isotach.errors import InputError
from isotach.forecast.thesis import ThesisForecaster
from isotach.forecast.unet import UNetForecaster
from isotach.geo.grid import Grid
from isotach.runs import checkpoint
from isotach.runs.trainer import quiet_trainer
from isotach.workflows.predict import forecast


def test_the_model_learns(trained):
    for variable in ("msl", "air_500"):
        keys = {"variable": variable, "metric": "rmse", "lead_hours": 6}
        assert score(trained, model="unet", **keys) < 0.5 * score(
            trained, model="persistence", **keys
        )


@pytest.mark.parametrize("lead", [1, 5])
def test_scores_match_numpy_on_the_predicted_fields(trained, lead):
    fields, model = waves(), isotach.load(trained / "model.ckpt")
    weights = Grid(fields.lat, fields.lon).cell_areas
    starts = np.arange(60, 80 - lead)
    values = fields.msl.values
    normal = np.stack([values[(start + lead) % 4 : 48 : 4].mean(0) for start in starts])
    own = [
        forecast(model, fields.isel(time=[t - 1, t]), lead_hours=6 * lead).msl[-1] for t in starts
    ]
    truth = values[starts + lead] - normal

    def mean(x):
        return (x * weights).sum((1, 2)) / weights.sum()

    compared = {"unet": np.stack(own), "persistence": values[starts], "climatology": normal}
    for name, predicted in compared.items():
        anomaly = predicted - normal
        size = np.sqrt(mean(anomaly**2) * mean(truth**2))
        expected = {
            "rmse": np.sqrt(mean((anomaly - truth) ** 2).mean()),
            "mae": mean(abs(anomaly - truth)).mean(),
            "acc": (mean(anomaly * truth) / size).mean() if size.all() else 0,
        }
        for metric, value in expected.items():
            found = score(trained, model=name, variable="msl", metric=metric, lead_hours=6 * lead)
            assert found == pytest.approx(value, rel=2e-3)


def test_evaluate_repeats_the_scores_in_the_other_conventions(trained, tmp_path):
    signed_longitudes(waves()).sortby("lat", ascending=False).to_netcdf(tmp_path / "f.nc")
    run("evaluate", f"ckpt={trained}/model.ckpt", f"data.path={tmp_path}/f.nc", f"out={tmp_path}/e")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(d / "scores.csv") for d in (trained, tmp_path / "e"))
    )


def test_predict_writes_cf_netcdf(trained, tmp_path):
    fields = signed_longitudes(waves())
    packing = {
        "msl": {"dtype": "int16", "scale_factor": 0.1, "add_offset": 101e3, "_FillValue": -32768}
    }
    fields.to_netcdf(tmp_path / "f.nc", encoding=packing)
    settings = f"input={tmp_path}/f.nc", "start=2020-01-17", "lead_hours=12"
    run("predict", f"ckpt={trained}/model.ckpt", *settings, f"out={tmp_path}/p")
    result = isotach.open_fields(tmp_path / "p/forecast.nc")
    assert result.reference_time == np.datetime64("2020-01-17")
    assert result.time.dt.hour.values.tolist() == [6, 12]
    assert result.msl.units == "Pa" and "scale_factor" not in result.msl.encoding
    truth = fields.sel(time=result.time)
    error = xr.align(result, truth, join="exact")[0] - truth
    assert abs(error.msl).mean() < 150 and abs(error.air).mean() < 2


def test_a_forecast_starts_from_one_field_but_not_from_another_step(trained):
    model = isotach.load(trained)
    assert forecast(model, waves().isel(time=0)).sizes["time"] == 20
    with pytest.raises(InputError, match="steps by 6 h, and the input by 12 h"):
        forecast(model, waves(step="12h"))


def test_a_regional_record_with_a_daily_cycle(tmp_path, device):
    fields = waves(300, lat=np.arange(40, 50), lon=np.arange(-6, 7), step="3h")
    fields.air.sel(level=850, drop=True).to_netcdf(tmp_path / "f.nc")
    settings = *TINY_MODEL, "trainer.max_epochs=5", f"trainer.accelerator={device}"
    run("train", f"data.path={tmp_path}/f.nc", *settings, "max_lead_hours=6", f"out={tmp_path}")
    errors = [
        score(tmp_path, model=m, metric="rmse", lead_hours=3) for m in ("unet", "persistence")
    ]
    assert errors[0] < 0.3 * errors[1]


def test_a_seed_repeats_training_whatever_the_test_period_holds(tmp_path):
    weights = []
    for shift in (0, 500):
        fields = waves()
        fields["msl"][68:] += shift
        fields.to_netcdf(tmp_path / f"{shift}.nc")
        settings = f"data.path={tmp_path}/{shift}.nc", "data.variables=[msl]", "trainer.max_steps=5"
        run("train", *TINY_MODEL, *settings, f"out={tmp_path}/{shift}")
        weights.append(isotach.load(tmp_path / str(shift)).state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_the_thesis_has_a_network_for_each_variable_and_hour():
    data = FieldsDataModule(waves())
    model = ThesisForecaster(data.summary)
    state, time = data.record[np.arange(4)], torch.from_numpy(data.record.times[:4])
    before = model(state, time)
    with torch.no_grad():
        model.networks[2 * 3 + 1].output[1].bias += 1
    changed = (model(state, time) != before).any(-1).any(-1)
    assert len(model.networks) == 12 and changed.nonzero().tolist() == [[2, 1]]
    with pytest.raises(InputError, match="No network starts at 3 UTC"):
        model(state, time + 3 * HOUR)


def test_each_thesis_network_stops_early_and_keeps_its_best_weights(tmp_path):
    data = FieldsDataModule(waves(), variables=["msl"], same_hour_batches=True)
    model = ThesisForecaster(data.summary, kernel_height=2, learning_rate=0.01, patience=2)
    with quiet_trainer({"max_epochs": 100, "accelerator": "cpu"}, "") as trainer:
        trainer.fit(model, data)
    assert trainer.current_epoch < 100
    assert [best.checks_since for best in model.bests] == [2] * 4
    checkpoint.save(model, tmp_path / "model.ckpt")
    fields, times = next(iter(data.val_dataloader()))
    with torch.no_grad():
        error = isotach.load(tmp_path)(fields[:, 0], times[:, 0]) - fields[:, 1]
    for hour, best in enumerate(model.bests):
        own = error[times[:, 0] // HOUR % 24 == 6 * hour] / model.std
        assert own.square().mean() == pytest.approx(best.loss, rel=1e-3)


class OwnModel(UNetForecaster):
    pass


def test_a_checkpoint_never_names_code_to_run(tmp_path):
    checkpoint.save(OwnModel(FieldsDataModule(waves()).summary, widths=[4]), tmp_path / "own.ckpt")
    with pytest.raises(InputError, match="model_class"):
        isotach.load(tmp_path / "own.ckpt")
    assert type(isotach.load(tmp_path / "own.ckpt", model_class=OwnModel)) is OwnModel
    torch.save({"format_version": 1, "model": Grid([0, 1], [0, 1])}, tmp_path / "object.ckpt")
    with pytest.raises(InputError, match="not an Isotach checkpoint"):
        isotach.load(tmp_path / "object.ckpt")
    torch.save({"format_version": 99}, tmp_path / "newer.ckpt")
    with pytest.raises(InputError, match="Upgrade"):
        isotach.load(tmp_path / "newer.ckpt")


def test_a_forecast_from_a_360_day_file_keeps_its_dates(trained, tmp_path):
    times = xr.date_range("2001-02-20", periods=80, freq="6h", calendar="360_day")
    waves().assign_coords(time=times).to_netcdf(tmp_path / "f.nc")
    settings = f"input={tmp_path}/f.nc", "start=2001-02-29T18", "lead_hours=12"
    run("predict", f"ckpt={trained}", *settings, f"out={tmp_path}/p")
    result = xr.load_dataset(tmp_path / "p/forecast.nc")
    assert list(result.time.values) == list(times[40:42]) and result.reference_time == times[39]
    expected = forecast(isotach.load(trained), waves().isel(time=[38, 39]), lead_hours=12)
    np.testing.assert_allclose(result.msl, expected.msl)


@torch.no_grad()
def test_an_ensemble_in_parts_is_the_whole_one(trained, monkeypatch):
    model, times = isotach.load(trained), torch.arange(5) * 21_600
    state = (model.mean + model.std * torch.randn(5, 1, 13, 24)).repeat(1, model.history, 1, 1)
    whole, calls = model(state, times), []
    model.network.register_forward_hook(lambda _, given, __: calls.append(len(given[0])))
    monkeypatch.setattr("isotach.forecast.network.POINTS_PER_CALL", 2 * 13 * 24)
    torch.testing.assert_close(model(state, times), whole, rtol=1e-3, atol=0)
    assert calls == [2, 2, 1]
