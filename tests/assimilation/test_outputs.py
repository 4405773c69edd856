"""What a run writes for a researcher, and learning through the filter."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.assimilation.innovations import desroziers_estimates

NETWORK = "observations.fraction=0.1", "observations.error={msl:100,air:0.5}", "filter.members=8"


def test_members_innovations_and_the_smoother_agree_with_the_analysis(
    trained, waves_file, tmp_path
):
    paths = f"ckpt={trained}", f"data.path={waves_file}", f"out={tmp_path}"
    settings = (
        "write_members=true",
        "filter.lag=2",
        "baselines=[]",
        "spin_up=4",
        "max_lead_hours=12",
    )
    run("evaluate", "experiment=assimilate", *paths, *NETWORK, *settings)
    analysis, smoothed = (xr.load_dataset(tmp_path / x) for x in ("analysis.nc", "smoothed.nc"))
    assert analysis.sizes["member"] == 8 and smoothed.time.equals(analysis.time[:-2])
    np.testing.assert_allclose(analysis.msl_members.mean("member"), analysis.msl, rtol=1e-6)
    keys = {"variable": "msl", "metric": "rmse"}
    assert score(tmp_path, stage="smoothed", **keys) < score(tmp_path, stage="analysis", **keys)

    table = pd.read_parquet(tmp_path / "innovations.parquet")
    assert len(table) == 20 * 3 * 31 and table.used.all() and table.impact.sum() < 0
    own = table[table.variable == "air_500"]
    where = {name: xr.DataArray(own[name].values) for name in ("time", "level", "lat", "lon")}
    np.testing.assert_allclose(own.analysis, analysis.air.sel(where), atol=1e-3)
    np.testing.assert_allclose(own.analysis_spread, analysis.air_spread.sel(where), atol=1e-3)
    assert (own.value - waves().air.sel(where)).std() == pytest.approx(0.5, rel=0.1)
    regions = pd.read_csv(tmp_path / "regional_scores.csv").query("metric == 'rmse'")
    errors = regions[regions.variable == "msl"].value
    assert errors.min() < score(tmp_path, stage="analysis", **keys) < errors.max()


def test_desroziers_estimates_recover_the_errors_of_a_right_gain():
    background, value = np.random.default_rng(0).normal(0, [[3], [2]], (2, 40_000))
    analysis = background + 9 / 13 * (value - background)
    table = pd.DataFrame({"value": value, "background": background, "analysis": analysis})
    table = table.assign(variable="x", used=True, error=1.0, background_spread=1.0)
    found = desroziers_estimates(table).iloc[0]
    assert found.estimated_observation_error == pytest.approx(2, rel=0.02)
    assert found.estimated_background_error == pytest.approx(3, rel=0.02)


def test_a_learned_filter_beats_the_untrained_one_and_is_saved(trained, waves_file, tmp_path):
    shared = f"data.path={waves_file}", *NETWORK, "max_lead_hours=0", "baselines=[]"
    learning = "trainer.max_steps=25", "learning.spin_up=3", "learning.cycles=2"
    learning += ("learning.model_learning_rate=3e-4",)
    run(
        "train",
        "experiment=learn_filter",
        f"ckpt={trained}",
        *shared,
        *learning,
        f"out={tmp_path}/l",
    )
    keys = {"variable": "msl", "metric": "crps", "stage": "analysis"}
    learned = score(tmp_path / "l", baseline=False, **keys)
    assert learned < score(tmp_path / "l", model="untrained", **keys)
    before, after = (isotach.load(x).network.head.weight for x in (trained, tmp_path / "l"))
    assert not torch.equal(before, after)
    assert "learned localization" in (tmp_path / "l/report.html").read_text("utf-8")
    run("evaluate", "experiment=assimilate", f"ckpt={tmp_path}/l", *shared, f"out={tmp_path}/a")
    assert score(tmp_path / "a", **keys) == pytest.approx(learned, rel=1e-4)


def test_real_observations_teach_only_from_before_the_test_period(trained, waves_file, tmp_path):
    table = waves().msl[:, 2:-2:2, ::3].to_dataframe("value").reset_index()
    table, learned = table.assign(variable="msl", error=50), []
    job = "train", "experiment=learn_filter", f"ckpt={trained}", f"data.path={waves_file}"
    job += "filter=letkf", "filter.members=4", "trainer.max_steps=2", "learning.spin_up=2"
    job += "cycles=2", "spin_up=0", f"observations.path={tmp_path}/o.csv"
    is_test = table.time >= "2020-01-16"
    for shift in (0, 30):
        table.assign(value=table.value + shift * is_test).to_csv(tmp_path / "o.csv")
        run(*job, f"out={tmp_path}/{shift}")
        learned.append(isotach.load(tmp_path / str(shift)).learned_filter)
    torch.testing.assert_close(*learned, rtol=0, atol=0)
    assert learned[0]["log_lengths"].any()
    table[is_test].to_csv(tmp_path / "o.csv")
    with pytest.raises(SystemExit, match="Give earlier observations"):
        run(*job, f"out={tmp_path}/late")


@pytest.mark.parametrize("name", ["3dvar", "4dvar"])
def test_a_variational_analysis_beats_the_free_run(name, trained, waves_file, tmp_path, device):
    paths = f"ckpt={trained}", f"data.path={waves_file}", f"out={tmp_path}"
    settings = f"filter={name}", "baselines=[free_run]", "cycles=6", "spin_up=3", "max_lead_hours=6"
    run("evaluate", "experiment=assimilate", *paths, *settings, f"trainer.accelerator={device}")
    keys = {"variable": "msl", "metric": "rmse", "stage": "analysis"}
    assert score(tmp_path, baseline=False, **keys) < 0.5 * score(tmp_path, baseline=True, **keys)
