import json
import subprocess
import sys

import pandas as pd
import pytest
from samples import TINY_MODEL, run, score, waves
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def wandb_records(folder):
    """An offline run's file is a LevelDB log of protocol buffers."""
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, pending, records = file.read_bytes(), HEADER, b"", []
    while at + HEADER < len(data):
        at += (-at % BLOCK) * (-at % BLOCK < HEADER)
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pending, at = pending + data[at + HEADER : at + HEADER + size], at + HEADER + size
        if kind in (1, 4):  # a whole record, or the last part of one
            records.append(Record.FromString(pending))
            pending = b""
    return records


def test_each_job_is_its_own_offline_run_and_a_crashed_one_is_failed(waves_file, tmp_path):
    settings = (
        f"data.path={waves_file}",
        *TINY_MODEL,
        "model.learning_rate=0.003,1e9",
        "logger=wandb",
    )
    command = [sys.executable, "-m", "isotach", "train", "-m", *settings, f"out={tmp_path}/rates"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "1 of the jobs failed" in result.stderr
    folders = sorted(tmp_path.glob("rates/model*"))
    good, bad = map(wandb_records, folders)
    runs = [next(r.run for r in records if r.HasField("run")) for records in (good, bad)]
    assert [run.run_group for run in runs] == ["rates"] * 2 and runs[0].run_id != runs[1].run_id
    assert {item.key: item.value_json for item in runs[0].config.update}[
        "model.learning_rate"
    ] == "0.003"
    assert [next(r.exit.exit_code for r in x if r.HasField("exit")) for x in (good, bad)] == [0, 1]
    logged = {item.key or item.nested_key[0] for r in good for item in r.history.item}
    assert {"val_loss", "train_loss", "scores", "figures/00 Scores by lead"} <= logged
    summary = {item.key: item.value_json for r in good for item in r.summary.update}
    own = score(folders[0], model="unet", variable="msl", metric="rmse", lead_hours=6)
    assert float(summary["scores/forecast msl RMSE 6 h (Pa)"]) == pytest.approx(own)


def test_tensorboard_gets_each_cycle_the_figures_and_the_scores(trained, waves_file, tmp_path):
    paths = f"ckpt={trained}", f"data.path={waves_file}", f"out={tmp_path}"
    run("evaluate", "experiment=assimilate", "logger=tensorboard", "baselines=[]", *paths)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = pd.read_csv(tmp_path / "metrics.csv")["analysis_rmse/msl"]
    assert [event.value for event in events.Scalars("analysis_rmse/msl")] == pytest.approx(
        list(logged)
    )
    assert events.Tags()["images"] and {"config/text_summary", "scores/text_summary"} <= set(
        events.Tags()["tensors"]
    )


def test_the_fingerprints_follow_the_values_and_not_the_file(trained, tmp_path):
    def record(name, fields):
        fields.to_netcdf(tmp_path / f"{name}.nc")
        run(
            "evaluate",
            f"ckpt={trained}",
            f"data.path={tmp_path}/{name}.nc",
            "max_lead_hours=6",
            f"out={tmp_path}/{name}",
        )
        return json.loads((tmp_path / name / "provenance.json").read_text())

    first, changed = json.loads((trained / "provenance.json").read_text()), waves()
    assert first["seed"] == 0 and first["versions"]["torch"] and first["hardware"]["threads"]
    assert (
        record("same", waves().sortby("lat", ascending=False))["fingerprints"]
        == first["fingerprints"]
    )
    changed.msl[3, 3, 3] += 1
    other = record("other", changed)["fingerprints"]
    assert (
        other["data"] != first["fingerprints"]["data"]
        and other["scored"] == first["fingerprints"]["scored"]
    )
