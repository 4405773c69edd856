"""A job destroys nothing of the user's, and a result belongs to the data that it names."""

import io
import json
import shutil

import pytest
from samples import run, waves

from isotach.data.datamodule import FieldsDataModule
from isotach.errors import InputError
from isotach.forecast.unet import UNetForecaster
from isotach.report.page import Cell, Report, Table
from isotach.runs import trainer
from isotach.workflows import run_folder
from isotach.workflows.forecast import train_forecast
from isotach.workflows.run_folder import RunFolder

QUICK = "model.widths=[4]", "data.variables=[msl]", "max_lead_hours=6", "data.epoch_batches=2"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def finished(folder, *results, **options):
    run = RunFolder(folder, "seed: 0\n", **options)
    run.start({}, results=results)
    for name in results:
        run.write_text(name, "ours")
    run.finish(Report("", False, {}))


def interrupt_epoch_two(monkeypatch):
    def stop(self, fitting, *_, **__):
        if fitting.current_epoch:
            raise OSError("interrupted")

    monkeypatch.setattr(trainer.ShowProgress, "on_train_batch_end", stop)


@pytest.mark.parametrize("overwrite", ["false", "true"])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "metrics.csv",
        "provenance.json",
        "report.html",
        "model.ckpt",
        "unfinished/a.txt",
    ],
)
def test_a_file_of_the_users_is_never_replaced(name, overwrite, waves_file, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before, settings = contents(tmp_path), (f"overwrite={overwrite}", f"out={tmp_path}")
    with pytest.raises(SystemExit, match=f"holds {name.split('/')[0]}, which no run wrote"):
        run("train", f"data.path={waves_file}", *QUICK, *settings)
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 1


def test_overwrite_removes_the_earlier_runs_files_and_no_others(tmp_path):
    finished(tmp_path, "site/a/1.html", "site/b/1.html", "flags.csv")
    for name in ("observations.csv", "site/b/notes.txt"):
        (tmp_path / name).write_text("mine")
    finished(tmp_path, "pairs.nc", overwrite=True)
    left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    ours = {"config.yaml", "provenance.json", "report.html", "pairs.nc"}
    assert left == ours | {"observations.csv", "site", "site/b", "site/b/notes.txt"}


def test_a_list_of_files_cannot_reach_outside_its_folder(tmp_path):
    finished(tmp_path / "run")
    (tmp_path / "mine.txt").write_text("mine")
    record = json.loads((tmp_path / "run/provenance.json").read_text())
    record["files"] += ["../mine.txt", str(tmp_path / "mine.txt")]
    (tmp_path / "run/provenance.json").write_text(json.dumps(record))
    finished(tmp_path / "run", overwrite=True)
    assert (tmp_path / "mine.txt").exists()


def test_overwrite_never_removes_the_jobs_own_input(trained, waves_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "g")
    run("predict", "ckpt=g", f"input={waves_file}", "lead_hours=240", "out=p")
    (tmp_path / "link.nc").symlink_to("p/forecast.nc")
    before = contents(tmp_path)
    for command in (
        ["predict", "ckpt=g*/model.ckpt", f"input={waves_file}", "out=g"],
        ["train", "init=g", f"data.path={waves_file}", "out=g"],
        ["train", "data.path=p/*.nc", "out=p"],
        ["predict", "ckpt=g", "input=link.nc", "out=p"],
        ["evaluate", f"data.path={waves_file}", "forecast=p/forecast.nc", "out=p"],
    ):
        with pytest.raises(SystemExit, match=r"holds the (checkpoint|input) itself"):
            run(*command, "overwrite=true")
    assert contents(tmp_path) == before


def test_a_slower_job_does_not_replace_one_that_finished_meanwhile(tmp_path):
    slower = RunFolder(tmp_path, "seed: 1\n")
    finished(tmp_path, "flags.csv")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="already holds a run"):
        slower.start({})
    assert contents(tmp_path) == before


def test_a_job_at_work_keeps_others_out(tmp_path):
    first, second = RunFolder(tmp_path), RunFolder(tmp_path, overwrite=True)
    first.start({})
    with pytest.raises(InputError, match="Another job"):
        second.start({})


def test_an_interrupted_overwrite_leaves_the_earlier_run_whole(
    trained, waves_file, tmp_path, monkeypatch
):
    before = contents(shutil.copytree(trained, tmp_path / "run"))
    command = (
        "train",
        f"data.path={waves_file}",
        *QUICK,
        "trainer.max_epochs=3",
        f"out={tmp_path}/run",
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="interrupted"):
        interrupt_epoch_two(patch)
        run(*command, "overwrite=true")
    assert before.items() <= contents(tmp_path).items()
    run(*command, "resume=true")
    assert len((tmp_path / "run/metrics.csv").read_text().splitlines()) == 1 + 2 * 3


def test_changed_data_is_named_and_not_resumed(tmp_path, monkeypatch, capsys):
    def save(name, fields):
        fields.to_netcdf(tmp_path / "new")
        (tmp_path / "new").replace(tmp_path / name)

    early, late = waves().isel(time=slice(60)), waves().isel(time=slice(60, None))
    save("a.nc", early), save("b.nc", late)
    command = "train", f"data.path={tmp_path}/*.nc", *QUICK, "trainer.max_epochs=2"
    command += "resume=true", f"out={tmp_path}/run"
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="interrupted"):
        interrupt_epoch_two(patch)
        run(*command)
    (tmp_path / "b.nc").unlink()
    with pytest.raises(SystemExit, match=r"b\.nc is gone"):
        run(*command)
    save("b.nc", late)  # the same content, at a later time
    (tmp_path / "run/unfinished/unet.ckpt").write_bytes(b"PK\x03\x04 torn")
    run(*command)
    assert "unet.ckpt is damaged" in capsys.readouterr().err
    run(*command)
    assert "already finished" in capsys.readouterr().err
    save("a.nc", early.assign(msl=early.msl.copy(data=early.msl.values + 1)))
    with pytest.raises(SystemExit, match=r"a\.nc has changed"):
        run(*command)


def test_data_in_memory_is_known_by_its_values(tmp_path, monkeypatch):
    def train(seed):
        data = FieldsDataModule(waves(seed=seed), variables=["msl"], epoch_batches=2)
        with RunFolder(tmp_path, resume=True) as folder:
            model = lambda summary: UNetForecaster(summary, widths=[4])  # noqa: E731
            train_forecast(data, folder, model=model, trainer={"max_epochs": 2})

    interrupt_epoch_two(monkeypatch)
    with pytest.raises(OSError, match="interrupted"):
        train(0)
    with pytest.raises(InputError, match="values have changed"):
        train(1)


def test_compare_replaces_only_a_comparison(trained, tmp_path):
    for _ in range(2):
        run("compare", trained, f"out={tmp_path}/a")
    (tmp_path / "comparison.csv").write_text("mine")
    with pytest.raises(SystemExit, match="which no run wrote"):
        run("compare", trained, f"out={tmp_path}")


def test_a_stream_that_cannot_encode_a_table_still_gets_it(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run_folder.print_tables(Report("", False, {}, tables=[Table("", ["≥ 1 mm"], [[Cell("0.28")]])]))
    stream.flush()
    assert b"0.28" in stream.buffer.getvalue()
