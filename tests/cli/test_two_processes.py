"""Jobs under DDP, with two processes on the CPU."""

import sys
import time
from contextlib import chdir

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import xarray as xr
from samples import SMALL_RETRIEVAL, TINY_MODEL, run, small_storms, waves

TWO = "trainer.devices=2", "trainer.accelerator=cpu"
LEVEL = """
import torch
class Net(torch.nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(()))
    def forward(self, x):
        return self.level + 0 * x[:, :1]
"""


@pytest.mark.parametrize("model", ["thesis", "cddpm", "soft_som"])
def test_what_two_ranks_train_scores_as_it_does_on_one(model, waves_file, tmp_path, capfd):
    small_storms().to_netcdf(tmp_path / "storms.nc")
    forecast = [f"data.path={waves_file}"]
    retrieval = [
        "experiment=retrieval",
        f"data.path={tmp_path}/storms.nc",
        "perceptual=false",
        "cases=13",
    ]
    data, settings = {
        "thesis": (forecast, ["model=thesis", "trainer.max_epochs=2"]),
        "cddpm": (retrieval, [*SMALL_RETRIEVAL["cddpm"], "data.epoch_batches=4"]),
        "soft_som": (["experiment=maptyping", "baselines=[]"], ["trainer.max_steps=6"]),
    }[model]
    run("train", *data, *settings, *TWO, f"out={tmp_path}/two")
    assert capfd.readouterr().out.count("Report: ") == 1
    run("evaluate", *data, f"ckpt={tmp_path}/two", f"out={tmp_path}/one")
    one, two = (pd.read_csv(tmp_path / name / "scores.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, rtol=2e-3, atol=1e-4)


def test_two_ranks_train_as_one_does_with_twice_the_batch(tmp_path):
    """Every sample is the same, so the ranks' mean gradient must be the one rank's."""
    fields = waves(20, step="24h")[["msl"]]
    fields["msl"][:] = (
        fields.msl[0].values + 40 * np.arange(20)[:, None, None] * fields.msl[0].values / 1e5
    )
    fields.to_netcdf(tmp_path / "f.nc")
    (tmp_path / "level.py").write_text(LEVEL)
    settings = f"data.path={tmp_path}/f.nc", "model=network", "model.network._target_=level.Net"
    settings += "model.history=1", "optimizer=sgd", "trainer.max_epochs=2", "data.epoch_batches=4"
    with chdir(tmp_path):
        run("train", *settings, "data.batch_size=2", "data.epoch_batches=8", *TWO, "out=two")
        run("train", *settings, "data.batch_size=4", "out=one")
    one, two = (torch.load(tmp_path / k / "model.ckpt")["state_dict"] for k in ("one", "two"))
    assert one["network.level"] > 0.01
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-6)


def test_sigterm_stops_every_rank(waves_file, tmp_path):
    command = "train", f"data.path={waves_file}", *TINY_MODEL, "trainer.max_epochs=999", *TWO
    job = psutil.Popen([sys.executable, "-m", "isotach", *command, f"out={tmp_path}"])
    while job.poll() is None and not (tmp_path / "unfinished/unet.ckpt").exists():
        time.sleep(0.05)
    ranks = job.children()
    job.terminate()
    assert job.wait() != 0 and len(ranks) == 2 and not psutil.wait_procs(ranks, timeout=5)[1]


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
        xr.testing.assert_allclose(one[["msl", "air"]], two[["msl", "air"]], rtol=1e-5)
        xr.testing.assert_allclose(one, two, rtol=3e-3)  # pressure is rounded to 0.008 Pa
