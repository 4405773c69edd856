import errno
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
import xarray as xr
from samples import SMALL_RETRIEVAL, TINY_MODEL, run, small_storms

import isotach
from isotach.runs import resuming, trainer


def interrupt_after(monkeypatch, batches):
    advance, calls = trainer.ShowProgress.advance, iter(range(10**6))

    def advance_or_stop(*arguments, **options):
        if next(calls) == batches:
            raise KeyboardInterrupt
        advance(*arguments, **options)

    monkeypatch.setattr(resuming, "SAVING_SHARE", 1e9)
    for hook in ("on_train_batch_end", "on_test_batch_end"):
        monkeypatch.setattr(trainer.ShowProgress, hook, advance_or_stop)
    return calls


@pytest.mark.parametrize("job", ["unet", "thesis", "cddpm", "soft_som", "filter"])
def test_an_interrupted_job_resumes_to_the_same_result(
    job, trained, waves_file, tmp_path, monkeypatch
):
    small_storms().to_netcdf(tmp_path / "storms.nc")
    data = f"data.path={waves_file}"
    storms = (
        f"data.path={tmp_path}/storms.nc",
        "perceptual=false",
        "data.epoch_batches=10",
        "cases=8",
    )
    command, batches = {
        "unet": (["train", data, *TINY_MODEL], 40),
        "thesis": (["train", data, "model=thesis", "trainer.max_epochs=3"], 9),
        "cddpm": (["train", "experiment=retrieval", *storms, *SMALL_RETRIEVAL["cddpm"]], 45),
        "soft_som": (
            [
                "train",
                "experiment=maptyping",
                "baselines=[]",
                "trainer.max_epochs=2",
                "data.epoch_batches=5",
            ],
            7,
        ),
        "filter": (["evaluate", "experiment=assimilate", data, f"ckpt={trained}", "cycles=10"], 15),
    }[job]
    whole = interrupt_after(monkeypatch, -1)
    run(*command, f"out={tmp_path}/whole")
    monkeypatch.undo()
    calls, handler = interrupt_after(monkeypatch, batches), signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit):
        run(*command, f"out={tmp_path}/broken")
    signal.signal(signal.SIGINT, handler)
    with pytest.raises(SystemExit, match="add resume=true"):
        run(*command, f"out={tmp_path}/broken")
    with pytest.raises(SystemExit, match="another seed"):
        run(*command, "seed=5", "resume=true", f"out={tmp_path}/broken")
    run(*command, "resume=true", f"out={tmp_path}/broken")
    assert next(calls) < next(whole) + batches / 2
    for name in ("scores.csv", "metrics.csv"):
        tables = (pd.read_csv(tmp_path / folder / name) for folder in ("whole", "broken"))
        pd.testing.assert_frame_equal(*tables, check_dtype=False)
    if job == "filter":
        xr.testing.assert_equal(
            *(xr.load_dataset(tmp_path / k / "analysis.nc") for k in ("whole", "broken"))
        )
    assert not (tmp_path / "broken/unfinished").exists()


@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_process_fails_and_its_run_resumes(sign, waves_file, tmp_path, capsys):
    command = (
        "train",
        f"data.path={waves_file}",
        *TINY_MODEL,
        "trainer.max_epochs=8",
        f"out={tmp_path}",
    )
    process = subprocess.Popen([sys.executable, "-m", "isotach", *command])
    while process.poll() is None and not (tmp_path / "unfinished/unet.ckpt").exists():
        time.sleep(0.01)
    process.send_signal(sign)
    assert process.wait() != 0 and not (tmp_path / "scores.csv").exists()
    run(*command, "resume=true")
    assert "Resuming" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "metrics.csv").dropna(subset="val_loss").epoch.tolist() == list(
        range(8)
    )


def test_a_full_disk_leaves_the_last_model_whole(trained, waves_file, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    save = torch.save

    def save_until_full(content, file):
        if "family" in content and not content.get("optimizer_states"):  # the finished model
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(content, file)

    command = "train", f"data.path={waves_file}", *TINY_MODEL, "model.widths=[4]", f"out={tmp_path}"
    monkeypatch.setattr(torch, "save", save_until_full)
    with pytest.raises(SystemExit, match=r"model\.ckpt could not be written.*No space"):
        run(*command, "overwrite=true")
    assert isotach.load(tmp_path).hparams["widths"] == [8, 8] and not list(tmp_path.glob(".*part"))
    monkeypatch.undo()
    run(*command, "resume=true")
    assert isotach.load(tmp_path).hparams["widths"] == [4]
