"""Jobs under DDP, with two processes on the CPU."""

import pandas as pd
import pytest
import xarray as xr
from samples import SMALL_RETRIEVAL, TINY_MODEL, run, small_storms

TWO = "trainer.devices=2", "trainer.accelerator=cpu"


@pytest.mark.parametrize("model", ["unet", "thesis", "cddpm", "cnn", "soft_som"])
def test_two_ranks_train_and_score_as_one_does(model, waves_file, tmp_path, capfd):
    small_storms().to_netcdf(tmp_path / "storms.nc")
    forecast = [f"data.path={waves_file}"]
    retrieval = [
        "experiment=retrieval",
        f"data.path={tmp_path}/storms.nc",
        "perceptual=false",
        "cases=13",
    ]
    data, settings = {
        "unet": (forecast, TINY_MODEL),
        "thesis": (forecast, ["model=thesis", "trainer.max_epochs=2"]),
        "cddpm": (retrieval, [*SMALL_RETRIEVAL["cddpm"], "data.epoch_batches=4"]),
        "cnn": (retrieval, [*SMALL_RETRIEVAL["cnn"], "data.epoch_batches=4"]),
        "soft_som": (["experiment=maptyping", "baselines=[]"], ["trainer.max_steps=6"]),
    }[model]
    run("train", *data, *settings, *TWO, f"out={tmp_path}/two")
    assert capfd.readouterr().out.count("Report: ") == 1
    run("evaluate", *data, f"ckpt={tmp_path}/two", f"out={tmp_path}/one")
    one, two = (pd.read_csv(tmp_path / name / "scores.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, rtol=2e-3, atol=1e-4)


def test_two_ranks_give_the_one_rank_analysis_even_in_a_sweep(trained, waves_file, tmp_path):
    command = (
        "evaluate",
        "-m",
        "experiment=assimilate",
        f"ckpt={trained}",
        f"data.path={waves_file}",
    )
    settings = "filter=enkf,letkf", "filter.members=5", "cycles=10", "baselines=[]"
    run(*command, *settings, f"out={tmp_path}/one")
    run(*command, *settings, *TWO, f"out={tmp_path}/two")
    for name in ("enkf", "letkf"):
        one, two = (
            xr.load_dataset(tmp_path / k / f"filter-{name}/analysis.nc") for k in ("one", "two")
        )
        xr.testing.assert_allclose(one, two, rtol=1e-5, atol=1e-3)
