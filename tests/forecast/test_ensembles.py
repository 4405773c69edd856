"""Someone else's ensemble, scored here and by the `scores` library."""

import numpy as np
import pandas as pd
import pytest
import scores
import torch
import xarray as xr
from samples import run, score, waves

from isotach.data.datamodule import FieldsDataModule
from isotach.data.statistics import climatological_members
from isotach.data.times import DAY
from isotach.geo.grid import Grid
from isotach.scores.spectra import zonal_power

TRUTH = waves()[["msl"]]
LEADS = pd.to_timedelta([6, 12], "h")
THRESHOLD = float(TRUTH.msl.median())
AREA = xr.DataArray(
    Grid(TRUTH.lat.values, TRUTH.lon.values).area_weights().numpy()[:, 0], {"lat": TRUTH.lat}
)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """The run's folder, and the members and the truth at 12 h from every start that it scores."""
    folder, rng = tmp_path_factory.mktemp("ensemble"), np.random.default_rng(0)
    starts = TRUTH.time.values[-14:-2]
    valid = xr.DataArray(starts[:, None] + LEADS.values, {"start": starts, "step": LEADS})
    truth = TRUTH.msl.sel(time=valid).drop_vars("time").rename(start="time")
    members = truth.expand_dims(number=range(6))
    members = members + rng.normal(0, 80, truth.shape) + rng.normal(0, 80, members.shape)
    members.assign_attrs(units="Pa").to_dataset(name="msl").to_netcdf(folder / "members.nc")
    TRUTH.to_netcdf(folder / "truth.nc")
    run(
        "evaluate",
        f"data.path={folder}/truth.nc",
        f"data.test_from={np.datetime_as_string(starts[0], 'h')}",
        f"forecast={folder}/members.nc",
        "name=X",
        f"thresholds={{msl:[{THRESHOLD}]}}",
        "regions={channel:[30,60,-30,30]}",
        f"out={folder}/run",
    )
    return folder / "run", members.isel(step=1), truth.isel(step=1)


def crps(members, truth):
    by_point = scores.probability.crps_for_ensemble(
        members, truth, "number", method="fair", preserve_dims="all"
    )
    return float(by_point.weighted(AREA.sel(lat=truth.lat)).mean())


def test_crps_spread_and_brier_score_agree_with_a_peer(scored):
    folder, members, truth = scored
    ours = {
        metric: score(folder, model="X", metric=metric, lead_hours=12)
        for metric in ("crps", "rmse", "spread_ratio", "brier")
    }
    brier = scores.probability.brier_score(
        (members > THRESHOLD).mean("number"), 1.0 * (truth > THRESHOLD), preserve_dims="all"
    )
    rmse = ((members.mean("number") - truth) ** 2).weighted(AREA).mean() ** 0.5
    assert ours["crps"] == pytest.approx(crps(members, truth), rel=1e-4)
    assert ours["brier"] == pytest.approx(float(brier.weighted(AREA).mean()), rel=1e-4)
    assert ours["rmse"] == pytest.approx(float(rmse), rel=1e-4)
    assert ours["spread_ratio"] == pytest.approx(1, abs=0.05)  # reliable by construction
    baseline = score(folder, model="climatological_ensemble", metric="crps", lead_hours=12)
    assert baseline > ours["crps"]


def test_regions_are_scored_on_their_own_points(scored):
    folder, members, truth = scored
    table = pd.read_csv(folder / "regional_scores.csv")
    ours = table.query("model == 'X' and metric == 'crps' and lead_hours == 12")
    boxes = {
        "north": {"lat": slice(21, 90)},
        "tropics": {"lat": slice(-20, 20)},
        "south": {"lat": slice(-90, -21)},
        "channel": {"lat": slice(30, 60), "lon": [330, 345, 0, 15, 30]},
    }
    expected = {name: crps(members.sel(box), truth.sel(box)) for name, box in boxes.items()}
    assert dict(zip(ours.region, ours.value, strict=True)) == pytest.approx(expected, rel=1e-4)


def test_ranks_are_counted_by_area(scored):
    folder, members, truth = scored
    ours = pd.read_csv(folder / "ranks.csv").query("model == 'X' and lead_hours == 12")
    below = (members < truth).sum("number")
    expected = [float((below == rank).weighted(AREA).mean()) for rank in range(7)]
    assert ours.share.tolist() == pytest.approx(expected, abs=1e-3)


def test_the_spectrum_is_of_members_and_not_of_their_mean(scored):
    table = pd.read_csv(scored[0] / "spectra.csv").query("lead_hours == 12 and wavenumber > 7")
    power = table.pivot_table("power", "wavenumber", "model")
    white = 2 * 80**2 * np.array([2, 2, 2, 2, 1]) / 24
    assert (power.X - power.observed).tolist() == pytest.approx(white, rel=0.25)


@pytest.mark.parametrize("columns", [15, 16])
def test_zonal_power_finds_a_wave_and_adds_up_to_the_mean_square(columns):
    weights = torch.tensor([[0.5], [1.5]], dtype=torch.float64).expand(2, columns)
    wave = 3 * (2 * torch.pi * 4 * torch.arange(columns).double() / columns + 1).cos()
    assert zonal_power(wave.expand(2, -1), weights)[4].item() == pytest.approx(4.5)
    noise = torch.from_numpy(np.random.default_rng(0).normal(2, 1, (2, columns)))
    torch.testing.assert_close(zonal_power(noise, weights).sum(), (noise**2 * weights).mean())


def test_climatological_members_are_training_fields_of_the_same_hour_and_season():
    data = FieldsDataModule(waves(times=2400, step="12h", lat=[0, 10], lon=[0, 10])[["msl"]])
    time = int(data.times("test")[7])
    drawn = climatological_members(data.record, data.periods["train"], time, 20)
    apart = (time - data.record.times[drawn]) / DAY
    assert len(set(drawn)) == 20 and set(drawn) <= set(data.periods["train"])
    assert (apart % 1 == 0).all() and (abs((apart + 182.6) % 365.25 - 182.6) < 15.5).all()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("thresholds={rain:[1]}", "rain.*msl"),
        ("thresholds={msl:[high]}", "needs numbers"),
        ("thresholds=[1,10]", "is written as"),
        ("regions=[44,48,5,16]", "is written as"),
        ("regions={alps:[46,48,5,10]}", "no point of the grid"),
    ],
)
def test_a_bad_region_or_threshold_stops_before_training(setting, message, waves_file, tmp_path):
    with pytest.raises(SystemExit, match=message):
        run("train", f"data.path={waves_file}", setting, f"out={tmp_path}/run")
    assert not (tmp_path / "run/metrics.csv").exists()
