import subprocess
import sys

import pytest
from omegaconf import OmegaConf
from samples import run, waves

from isotach.errors import without_secrets


@pytest.fixture
def stored(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "theirs.py").write_text("open('sprung', 'w').close()\nclass Thing: ...")
    return OmegaConf.load(trained / "config.yaml")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data.path", {"_target_": "theirs.Thing"}),
        ("trainer.callbacks", [{"_target_": "theirs.Thing"}]),
        ("logger", {"_target_": "isotach.files.write_text", "_args_": ["sprung", "x"]}),
        ("logger", {"_target_": "isotach.cli.job.Path", "_args_": ["sprung"]}),
        ("logger", {"_target_": "${period}"}),
        ("workflow.train", "theirs.Thing"),
        ("workflow.train", "isotach.files.write_text"),
        ("model_class", "theirs.Thing"),
        ("scores", ["theirs.Thing"]),
        ("hydra", {"callbacks": {"x": {"_target_": "theirs.Thing"}}}),
        ("data.path", "${oc.env:HOME}"),
    ],
)
def test_a_stored_config_runs_no_code_of_its_choosing(name, value, stored, tmp_path):
    OmegaConf.update(stored, name, value, merge=False)
    OmegaConf.save(stored, "config.yaml")
    with pytest.raises(SystemExit, match="stored config"):
        run("train", "config=config.yaml", "out=run")
    assert not (tmp_path / "sprung").exists() and not (tmp_path / "run").exists()


def test_a_stored_config_runs_lightnings_parts_and_what_the_user_names(stored, tmp_path):
    (tmp_path / "trusted.py").write_text("def bias(batch): return batch.average(batch.error)")
    stored.optimizer = {"_target_": "torch.optim.SGD", "_partial_": True, "lr": 0.1}
    stored.callbacks = {"a": {"_target_": "lightning.pytorch.callbacks.LearningRateMonitor"}}
    stored.scores = ["trusted.bias"]
    OmegaConf.save(stored, "config.yaml")
    run("train", "config=config.yaml", "scores=[trusted.bias]", "trainer.max_steps=1", "out=run")
    assert ",bias," in (tmp_path / "run/scores.csv").read_text()


@pytest.mark.parametrize(
    "url", ["mysql://me:hunter2@127.0.0.1/db", "x://me:hun@ter/2@h/db", "x://h/db?password=hunter2"]
)
def test_a_urls_password_is_hidden(url):
    assert "hun" not in without_secrets(f"at {url} now") and "ter" not in without_secrets(url)


def test_a_searchs_password_reaches_no_file(waves_file, tmp_path):
    settings = "search=forecast search.trials=1 logger=wandb model.widths=[4] trainer.max_steps=1"
    storage = f"search.storage=sqlite:///{tmp_path}/study.db?password=hunter2"
    command = ["train", *settings.split(), f"data.path={waves_file}", storage, f"out={tmp_path}"]
    subprocess.run([sys.executable, "-m", "isotach", *command], check=True, capture_output=True)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert any(file.suffix == ".wandb" for file in files)
    assert not [file for file in files if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("name", ["a,b", "a[1]", "${seed}", "it's (1)"])
def test_a_path_may_hold_what_hydra_reserves(name, trained, tmp_path):
    waves().to_netcdf(tmp_path / f"{name}.nc")
    run(
        "predict",
        f"ckpt={trained}",
        f"input={tmp_path}/{name}.nc",
        "lead_hours=6",
        f"out={tmp_path}/{name}",
    )
    run("predict", f"config={tmp_path}/{name}", f"out={tmp_path}/again")
    assert (tmp_path / name / "forecast.nc").exists() and (tmp_path / "again/forecast.nc").exists()
