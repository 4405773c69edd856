import subprocess
import sys

import optuna
import pandas as pd
import pytest
from omegaconf import OmegaConf
from samples import TINY_MODEL, run, score

QUICK = [*TINY_MODEL, "trainer.max_steps=4", "data.variables=[msl]", "max_lead_hours=12"]


def isotach(*arguments):
    command = [sys.executable, "-m", "isotach", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_a_sweep_outlives_a_failed_job_skips_finished_ones_and_ends_with_a_table(
    waves_file, tmp_path, capsys
):
    command = "train", "-m", f"data.path={waves_file}", *QUICK, f"out={tmp_path}"
    with pytest.raises(SystemExit, match=r"1 of the jobs failed: model.dropout-7.*from 0 to 0.9"):
        run(*command, "model.dropout=7,0.1,0.2")
    assert "2 runs" in capsys.readouterr().out
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/scores.csv")}
    assert [file.parent.name for file in sorted(finished)] == [
        "model.dropout-0.1",
        "model.dropout-0.2",
    ]
    (tmp_path / "model.dropout-7/error.txt").unlink()
    run(*command, "model.dropout=0.3,0.2,0.1")
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    assert set(pd.read_csv(tmp_path / "comparison.csv")["model.dropout"].dropna()) == {
        0.1,
        0.2,
        0.3,
    }
    with pytest.raises(SystemExit, match=r"another model\.history"):
        run(*command, "model.dropout=0.1,0.2", "model.history=1")


@pytest.mark.parametrize(
    "launcher", [["joblib", "hydra.launcher.n_jobs=2"], ["submitit_local"]], ids=lambda x: x[0]
)
def test_a_sweep_runs_on_a_launcher(launcher, waves_file, tmp_path):
    settings = f"hydra/launcher={launcher[0]}", *launcher[1:], "seed=3,4", f"out={tmp_path}"
    result = isotach("train", "-m", f"data.path={waves_file}", *QUICK, *settings)
    assert result.returncode == 0, result.stderr
    assert [OmegaConf.load(file).seed for file in sorted(tmp_path.glob("seed*/config.yaml"))] == [
        3,
        4,
    ]
    assert set(pd.read_csv(tmp_path / "comparison.csv").seeds) == {2}


def test_the_slurm_preset_composes(capsys):
    run("train", "hydra/launcher=slurm", "trainer=gpus", "--cfg", "hydra")
    assert "SlurmLauncher" in capsys.readouterr().out


def test_a_saved_config_gives_the_same_scores(trained, tmp_path):
    run("train", f"config={trained}/config.yaml", f"out={tmp_path}/a")
    assert (tmp_path / "a/scores.csv").read_text() == (trained / "scores.csv").read_text()
    run("train", "--config-path", trained, "--config-name", "config", "seed=1", f"out={tmp_path}/b")
    assert (tmp_path / "b/scores.csv").read_text() != (trained / "scores.csv").read_text()


def load_study(folder):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/study.db")


def test_a_search_prunes_outlives_a_kill_and_never_scores_the_test_period(waves_file, tmp_path):
    settings = (
        f"data.path={waves_file}",
        "data.variables=[msl]",
        "trainer.max_epochs=7",
        f"out={tmp_path}",
    )
    command = "train", "-m", "model=thesis", "search=thesis", *settings
    run(*command, "search.trials=2")
    killed = load_study(tmp_path).ask(load_study(tmp_path).trials[0].distributions)
    killed.set_user_attr("worker", [*load_study(tmp_path).trials[0].user_attrs["worker"][:2], 0.0])
    run(*command, "search.trials=8")
    study = load_study(tmp_path)
    states = [trial.state.name for trial in study.trials]
    assert len(states) == 9 and states[2] == "FAIL" and "PRUNED" in states
    assert study.trials[3].params == killed.params
    best = tmp_path / f"trial-{study.best_trial.number}"
    assert study.best_value == pytest.approx(score(best, model="thesis", metric="rmse"))
    assert "validation period" in (best / "report.html").read_text("utf-8")
    assert "<img" in (tmp_path / "search.html").read_text("utf-8")
    run("train", f"config={tmp_path}/best.yaml", f"out={tmp_path}/best")
    config = OmegaConf.load(tmp_path / "best/config.yaml")
    assert config.model.slope == study.best_params["model.slope"] and config.period == "test"

    from wsgiref.util import setup_testing_defaults

    from optuna_dashboard import wsgi

    setup_testing_defaults(request := {"PATH_INFO": "/api/studies"})
    assert b"isotach" in b"".join(wsgi(f"sqlite:///{tmp_path}/study.db")(request, lambda *_: None))


def test_a_diverged_trial_is_recorded_and_two_workers_share_a_study(waves_file, tmp_path):
    space = "~search.space.model.learning_rate", "+search.space.model.learning_rate=[1e9,0.001]"
    workers = (
        "search.workers=2",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "search.trials=6",
    )
    result = isotach(
        "train",
        "search=forecast",
        f"data.path={waves_file}",
        *QUICK,
        *space,
        *workers,
        f"out={tmp_path}",
    )
    assert result.returncode == 0, result.stderr
    trials = load_study(tmp_path).trials
    outcomes = {(trial.params["model.learning_rate"], trial.state.name) for trial in trials}
    assert len(trials) == 6 and outcomes == {(1e9, "FAIL"), (0.001, "COMPLETE")}


@pytest.mark.parametrize("name", ["analysis", "filter", "retrieval", "maptyping"])
def test_each_search_space_fits_its_experiment(name, trained, waves_file, tmp_path):
    command = {
        "analysis": ["train", f"data.path={waves_file}", *QUICK],
        "filter": [
            "evaluate",
            "experiment=assimilate",
            f"ckpt={trained}",
            f"data.path={waves_file}",
        ],
        "retrieval": [
            "train",
            "experiment=retrieval",
            "model=unet",
            "trainer.max_steps=2",
            "cases=6",
        ],
        "maptyping": ["train", "experiment=maptyping", "trainer.max_steps=4"],
    }[name]
    run(*command, f"search={name}", "search.trials=1", f"out={tmp_path}")
    (trial,) = load_study(tmp_path).trials
    assert trial.state.name == "COMPLETE" and "validation" in (
        tmp_path / "trial-0/report.html"
    ).read_text("utf-8")
    if name in ("analysis", "filter"):
        scores = pd.read_csv(tmp_path / "trial-0/scores.csv").query(
            "metric == 'rmse' and stage == 'analysis'"
        )
        assert trial.value == pytest.approx(scores.value.prod() ** (1 / len(scores)))
