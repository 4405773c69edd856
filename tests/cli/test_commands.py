import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hydra.utils import get_class
from omegaconf import OmegaConf
from samples import TINY_MODEL, run, waves

from isotach.cli.settings import CONF
from isotach.data.datamodule import FieldsDataModule

ROOT = Path(__file__).parents[2]
ASSIMILATE = "evaluate experiment=assimilate ckpt=CKPT data.path=DATA"
MISTAKES = {
    "trian": "Available: demo, train",
    "train experiment=forcast": "Available: assimilate, cyclone_winds, downscaling, forecast",
    "train experiment=assimilate": "isotach evaluate",
    "train model=big": "thesis, unet",
    "train experiment=retrieval model=thesis": "Available: cddpm, cddpm_paper, cnn",
    "train experiment=retrieval data.path=DATA": "dimensions sample, y, x",
    "predict ckpt=CKPT input=DATA steps=3": "takes no steps",
    "train filter=thesis": "takes no filter=",
    "train data.pth=x": "Available: data.path, data.variables",
    "train model=thesis model.widths=[4]": "model.kernel_height",
    "train trainer.max_epoch=3": "max_epochs",
    "train trainer.accelerator=abacus": "abacus",
    "train data.path=DATA.missing": "holds: waves.nc",
    "train data.path=CKPT": "cannot be read as netCDF",
    "train data.path=DATA data.variables=[t2m]": "Available: msl, air",
    "train data.path=DATA data.levels=[700]": "Available: 850, 500",
    "train data.path=DATA data.test_from=2031-01-01": "2020-01-01T00:00 to 2020-01-20T18:00",
    "train data.path=DATA data.val_from=01/02/2020": "not a date",
    "train data.path=DATA data.val_from=2020-01-15 data.test_from=2020-01-10": "must precede",
    "train data.path=DATA data.val_from=2020-01-15 data.test_from=2020-01-15T12": "in a row",
    "train data.path=DATA data.box=[1,2,3,4]": "covers latitude -90 to 90",
    "train data.path=DATA model.learning_rate=fast": "above 0",
    "evaluate experiment=assimilate": "needs ckpt=",
    "evaluate": "needs ckpt=",
    "train trainer.accelerator=mps": "float64",
    "train trainer.precision=bf16-true": "would round",
    "train model=network": "needs model.network._target_",
    "train scores=[nowhere.bias]": "cannot be imported",
    "train ckpt=CKPT": "takes no ckpt",
    "train resume=maybe": "true or false",
    f"{ASSIMILATE} filter.members=100000000": "GB of memory",
    "evaluate ckpt=DATA": "not an Isotach checkpoint",
    "evaluate ckpt=CKPT model.history=3": "takes its model from ckpt",
    "evaluate ckpt=CKPT data.path=DATA data.variables=[msl]": "needs exactly",
    f"{ASSIMILATE} filter=kalman": "Available: 3dvar, 4dvar, denkf",
    f"{ASSIMILATE} filter.members=1": "at least 2",
    f"{ASSIMILATE} observations.fraction=25": "from 0 to 1",
    f"{ASSIMILATE} observations.error=0": "above 0",
    f"{ASSIMILATE} cycles=8": "none to score",
    f"{ASSIMILATE} data.test_from=2020-01-10": "overlaps",
    "predict ckpt=CKPT input=DATA start=2019-01-01": "no field at start",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(command, trained, waves_file, tmp_path):
    words = (
        command.replace("DATA", str(waves_file)).replace("CKPT", f"{trained}/model.ckpt").split()
    )
    with pytest.raises(SystemExit) as stopped:
        run(*words, f"out={tmp_path}/run")
    assert MISTAKES[command] in stopped.value.code and "\n" not in stopped.value.code
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("file", sorted(CONF.glob("*/**/*.yaml")), ids=lambda file: file.stem)
def test_each_config_has_the_defaults_of_its_class(file):
    config = OmegaConf.to_container(OmegaConf.load(file))
    for node in (config, *config.values()):
        if isinstance(node, dict) and node.get("_target_", "").startswith("isotach."):
            # Some pass settings to a parent, and downscaling to the module that reads its fields.
            classes = FieldsDataModule, *get_class(node["_target_"]).__mro__[::-1]
            parameters = {
                k: v for c in classes for k, v in inspect.signature(c.__init__).parameters.items()
            }
            for name in node.keys() - {"_target_", "_partial_", "defaults", "network"}:
                default = parameters[name].default
                assert node[name] == (list(default) if isinstance(default, tuple) else default)


def test_the_run_folder(trained):
    assert {"config.yaml", "model.ckpt", "report.html"} < {file.name for file in trained.iterdir()}
    assert OmegaConf.load(trained / "config.yaml").model.widths == [8, 8]
    scores = pd.read_csv(trained / "scores.csv")
    keys = ["model", "baseline", "variable", "metric", "stage", "lead_hours", "event", "units"]
    assert list(scores) == [*keys, "value", "low", "high"]
    assert not scores.duplicated(keys).any() and scores.value.notna().all()
    assert set(scores[~scores.baseline].model) == {"unet"}


def test_a_run_is_replaced_only_on_request(trained, waves_file, tmp_path):
    command = "evaluate", f"ckpt={trained}", f"data.path={waves_file}"
    run("predict", f"ckpt={trained}", f"input={waves_file}", f"out={tmp_path}")
    with pytest.raises(SystemExit, match="already holds a run"):
        run(*command, f"out={tmp_path}")
    with pytest.raises(SystemExit, match="holds the checkpoint itself"):
        run(*command, f"out={trained}", "overwrite=true")
    run(*command, f"out={tmp_path}", "overwrite=true")
    assert {file.name for file in tmp_path.iterdir()} == {
        "config.yaml",
        "figures",
        "provenance.json",
        "regional_scores.csv",
        "report.html",
        "resamples.npy",
        "scores.csv",
        "spectra.csv",
    }


def test_users_text_stays_text(tmp_path):
    fields = waves()[["msl"]].rename(msl="p<b>$x^$")
    fields["p<b>$x^$"].attrs["units"] = "=1+1"
    fields.to_netcdf(tmp_path / "données (1).nc")
    settings = f"data.path={tmp_path}/données (1).nc", "trainer.max_steps=1"
    run("train", *TINY_MODEL, *settings, f"out={tmp_path}/my run")
    page = (tmp_path / "my run/report.html").read_text(encoding="utf-8")
    assert "p&lt;b&gt;" in page and "p<b>" not in page
    assert set(pd.read_csv(tmp_path / "my run/scores.csv").units) == {"'=1+1", "1"}


def test_diverged_training_says_so(waves_file, tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        run(
            "train",
            f"data.path={waves_file}",
            *TINY_MODEL,
            "model.learning_rate=1e9",
            f"out={tmp_path}",
        )
    assert not (tmp_path / "scores.csv").exists()


def test_the_demo_runs_from_the_wheel_outside_the_checkout(tmp_path):
    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, check=True, text=True, stdout=subprocess.PIPE, **options
        ).stdout

    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "-t", site, *tmp_path.glob("*.whl"))
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    found = python("-c", "from isotach.cli.settings import CONF; print(CONF)", **outside)
    assert Path(found.strip()).is_relative_to(site)
    printed = python(site / "bin/isotach", "demo", "trainer.max_steps=10", "cycles=12", **outside)
    reports = [line.removeprefix("Report: ") for line in printed.splitlines() if "Report: " in line]
    assert len(reports) == 5 and "no_model" in printed and "(simulated data)" in printed
    home = Path(printed.rpartition("All reports: ")[2].strip())
    links = re.findall('(?:href|src)="(.*?)"', home.read_text(encoding="utf-8"))
    assert len(links) == 11 and all((home.parent / link).exists() for link in links)
    assert all("simulated data" in Path(report).read_text(encoding="utf-8") for report in reports)


def test_the_scripts_are_the_commands():
    for command in ("train", "evaluate"):
        result = subprocess.run(
            [sys.executable, ROOT / f"{command}.py", "--help"], capture_output=True
        )
        assert f"Usage: isotach {command}".encode() in result.stdout


def test_a_model_of_ones_own_is_trained_and_loaded_by_its_class(waves_file, tmp_path, monkeypatch):
    source = "from isotach.forecast.unet import UNetForecaster\nclass Mine(UNetForecaster): ..."
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine.yaml").write_text("_target_: mine.Mine\n_partial_: true\nwidths: [4]")
    monkeypatch.syspath_prepend(tmp_path)
    data, out = f"data.path={waves_file}", tmp_path / "a"
    run("train", "--config-dir", tmp_path, "model=mine", data, "trainer.max_steps=2", f"out={out}")
    with pytest.raises(SystemExit, match="Name its class"):
        run("evaluate", data, f"ckpt={out}", f"out={tmp_path}/b")
    run("evaluate", data, f"ckpt={out}", "model_class=mine.Mine", f"out={tmp_path}/b")
    assert (tmp_path / "b/scores.csv").read_text() == (out / "scores.csv").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data.path=none.nc", "No file matches"),
        ("predict ckpt=none input=none.nc", "No file matches"),
        ("train data.pth=none.nc", "No setting"),
        ("compare .", "No run"),
    ],
)
def test_a_mistake_is_answered_without_importing_torch(command, message, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from isotach.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert message in done.stderr
