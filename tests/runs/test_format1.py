"""Run folders of release 0.1.0, made from `waves()`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from samples import run, score, waves

FIXTURES = Path(__file__).parents[1] / "fixtures/format1/runs"
FILTER = "experiment=assimilate data.path=waves.nc ckpt=forecast filter.members=4 spin_up=1"
FILTER = [*FILTER.split(), "max_lead_hours=0", "baselines=[free_run]"]
ERROR = {"model": "unet", "metric": "rmse"}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True))
    waves().to_netcdf("waves.nc")
    for name in ("forecast", "assimilate"):
        Path(name, "report.html").touch()


def test_the_checkpoint_scores_as_it_did_and_the_runs_compare(capsys):
    run("evaluate", "data.path=waves.nc", "ckpt=forecast", "max_lead_hours=6", "out=new")
    old, new = (pd.read_csv(f"{name}/scores.csv") for name in ("forecast", "new"))
    pd.testing.assert_frame_equal(old, new, rtol=1e-4, atol=1e-5)
    run("compare", "forecast", "new", "assimilate", "out=table")
    assert "2 runs" in capsys.readouterr().out


def test_the_config_runs_and_takes_settings_that_it_lacks():
    run("train", "config=forecast", "data.static=[]", "out=again")
    assert score(Path("again"), **ERROR) == pytest.approx(score(Path("forecast"), **ERROR), rel=0.3)
    assert list(Path("again/tensorboard").iterdir())


def test_the_ensemble_is_continued():
    run("evaluate", *FILTER, "cycles=3", "continue_from=assimilate", "out=later")
    before, later = (xr.load_dataset(f"{name}/analysis.nc") for name in ("assimilate", "later"))
    assert later.time[0] - before.time[-1] == pd.Timedelta("6h")
    errors = [float(abs(x.msl - waves().msl).mean()) for x in (before.isel(time=[-1]), later)]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.parametrize("job", ["forecast", "assimilate"])
def test_an_interrupted_run_is_resumed(job, capsys):
    command, folder = "train" if job == "forecast" else "evaluate", Path(f"interrupted_{job}")
    run(command, f"config={folder}", "resume=true", f"out={folder}")
    assert "Resuming" in capsys.readouterr().err
    keys = {
        "baseline": False,
        "metric": "rmse",
        "stage": "forecast" if job == "forecast" else "analysis",
    }
    assert score(folder, **keys) == pytest.approx(score(Path(job), **keys), rel=0.3)


def test_a_finished_run_is_known_by_its_data_and_only_its_files_go(capsys):
    command = "evaluate", *FILTER, "cycles=6", "out=assimilate"
    run(*command, "resume=true")
    assert "already finished" in capsys.readouterr().err
    waves(seed=1).to_netcdf("other.nc")
    Path("other.nc").replace("waves.nc")
    with pytest.raises(SystemExit, match="have changed"):
        run(*command, "resume=true")
    for name in ("observations.csv", "model.ckpt"):
        Path("assimilate", name).write_text("mine")
    run("predict", "ckpt=forecast", "input=waves.nc", "out=assimilate", "overwrite=true")
    left = "config.yaml forecast.nc model.ckpt observations.csv provenance.json report.html"
    assert sorted(path.name for path in Path("assimilate").iterdir()) == left.split()
