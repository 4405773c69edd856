"""The models and DataModules under a plain Trainer, and Lightning's parts under our commands."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from samples import run, score, small_storms, waves

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.thesis import ThesisForecaster
from isotach.forecast.transition import TransitionModel
from isotach.forecast.unet import UNetForecaster
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.scores.table import COLUMNS
from isotach.workflows.predict import forecast

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL_CDDPM = {"widths": [8, 8], "denoiser_widths": [4], "members": 4}
NETWORK = """
import torch
class Net(torch.nn.Conv2d):
    def __init__(self, inputs, outputs, shape, size=3):
        super().__init__(inputs, outputs, size, padding=size // 2)
def bias(batch):
    return batch.average(batch.error)
from isotach.scores.score import Score
WORST = Score("closest", lambda batch: -batch.error.abs().amax((-2, -1)), best="highest")
"""


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my.py").write_text(NETWORK)


def plain(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", **quiet | options)


def small(fields=None, **settings):
    data = FieldsDataModule(
        waves() if fields is None else fields,
        variables=["msl"],
        epoch_batches=4,
        batch_size=4,
        **settings,
    )
    return UNetForecaster(data.summary, widths=[4]), data


@pytest.mark.parametrize("name", ["unet", "thesis", "cddpm"])
def test_a_plain_trainer_gives_what_the_command_gives(name, waves_file, storms_file, tmp_path):
    fields = f"data.path={waves_file} data.variables=[msl] model={name}"
    command, data, build = {
        "unet": (
            f"{fields} model.widths=[4] data.epoch_batches=4",
            FieldsDataModule(waves_file, variables=["msl"], epoch_batches=4),
            partial(UNetForecaster, widths=[4]),
        ),
        "thesis": (
            fields,
            FieldsDataModule(waves_file, variables=["msl"], batch_size=32, same_hour_batches=True),
            ThesisForecaster,
        ),
        "cddpm": (
            f"experiment=retrieval data.path={storms_file} data.epoch_batches=5 perceptual=false "
            "model.widths=[8,8] model.denoiser_widths=[4] model.members=4",
            PairsDataModule(storms_file, epoch_batches=5),
            partial(DistilledDiffusion, **SMALL_CDDPM),
        ),
    }[name]
    run("train", *command.split(), "trainer=cpu", "trainer.max_epochs=2", "out=run")
    torch.manual_seed(0)
    model, trainer = build(data.summary), plain(max_epochs=2)
    trainer.fit(model, datamodule=data)
    for other in (
        isotach.load(trainer.checkpoint_callback.best_model_path),
        type(model).load_from_checkpoint("run/model.ckpt"),
    ):
        torch.testing.assert_close(other.state_dict(), model.state_dict())
    assert np.isfinite(trainer.validate(other, data, verbose=False)[0]["val_loss"])
    torch.manual_seed(0)
    (logged,) = trainer.test(other, data, verbose=False)
    table = pd.read_csv(tmp_path / "run/scores.csv")
    np.testing.assert_allclose(other.scores[COLUMNS].value, table.value, rtol=1e-4, atol=1e-6)
    assert (
        np.isclose(table.value.to_numpy()[:, None], list(logged.values()), rtol=1e-4).any(0).all()
    )
    predicted = trainer.predict(other, data)[0]
    if name == "cddpm":
        assert predicted.shape[::2] == (4, 4, 16)
    else:
        np.testing.assert_allclose(predicted[0, :, 0], forecast(model, waves()).msl, rtol=1e-6)


def test_a_checkpoint_that_is_chosen_by_its_score_is_calibrated(storms_file):
    data, saver = (
        PairsDataModule(storms_file, epoch_batches=3),
        ModelCheckpoint(monitor="val_loss", save_top_k=-1),
    )
    plain(max_epochs=2, callbacks=[saver]).fit(
        DistilledDiffusion(data.summary, **SMALL_CDDPM), data
    )
    assert [(isotach.load(path).spread_factors != 1).all() for path in saver.best_k_models] == [
        True,
        True,
    ]


class Template(TransitionModel):
    def __init__(self, summary, net, optimizer):
        super().__init__(summary)
        self.save_hyperparameters()

    def training_step(self, *_):
        raise AssertionError("it should not come to this")


class Halving(UNetForecaster):
    def __init__(self, summary, learning_rate=1.0):
        super().__init__(summary, widths=[4], learning_rate=learning_rate)
        self.hparams["learning_rate"] /= 2


class Forgetful(UNetForecaster):
    def __init__(self, summary, damping=1.0):
        super().__init__(summary, widths=[4])
        self.damping = damping


def test_a_model_that_would_not_load_as_it_is_is_caught_before_training():
    data = small()[1]
    for model, cause in (
        (
            Template(data.summary, torch.nn.Linear(1, 1), torch.optim.Adam),
            "setting net is a Linear",
        ),
        (Halving(data.summary), "another learning_rate"),
    ):
        with pytest.raises(isotach.InputError, match=cause):
            plain(max_steps=1).fit(model, data)
    (trainer := plain(max_steps=1)).fit(Forgetful(data.summary, 0.5), data)
    trainer.save_checkpoint("own.ckpt")
    assert isotach.load("own.ckpt", Forgetful).damping == 0.5


def test_a_network_and_scores_of_ones_own_go_through_every_command(waves_file, tmp_path, capsys):
    data = f"data.path={waves_file}", "max_lead_hours=12", "scores=[my.bias,my.WORST]"
    model = "model=network", "model.network._target_=my.Net", "+model.network.size=5"
    run("train", *data, *model, "trainer.max_epochs=2", "data.epoch_batches=40", "out=a")
    keys = {"variable": "msl", "lead_hours": 6}
    errors = [
        score(tmp_path / "a", model=x, metric="rmse", **keys) for x in ("network", "persistence")
    ]
    assert errors[0] < 0.7 * errors[1]
    with pytest.raises(SystemExit, match=r"model_class=my\.Net"):
        run("evaluate", *data, "ckpt=a", "out=b")
    run("evaluate", *data, "ckpt=a", "model_class=my.Net", "out=b")
    assert (tmp_path / "a/scores.csv").read_text() == (tmp_path / "b/scores.csv").read_text()
    run("train", *data, "init=a", "model_class=my.Net", "trainer.max_steps=1", "out=c")

    table = pd.read_csv(tmp_path / "a/scores.csv").query("variable == 'msl' and lead_hours == 6")
    (row,) = table.query("model == 'persistence' and metric == 'bias'").itertuples()
    areas = FieldsDataModule(waves()).grid.cell_areas
    expected = -np.average(waves().msl[68:].diff("time").mean("time"), weights=areas)
    assert row.low < row.value == pytest.approx(expected, abs=0.01) and row.value < row.high
    assert "<h2>closest</h2>" in (tmp_path / "a/report.html").read_text("utf-8")
    run("compare", "a", "out=table")
    best = pd.read_csv(tmp_path / "table/comparison.csv").query("metric == 'closest' and best")
    assert set(best.query("variable == 'msl' and lead_hours == 6").model) == {"network"}
    assert "closest" in (tmp_path / "table/comparison.md").read_text("utf-8")


def test_a_score_of_ones_own_reaches_the_filter_and_retrieval(
    trained, waves_file, storm_runs, storms_file, tmp_path
):
    for name, settings in {
        "assimilate": [f"ckpt={trained}", f"data.path={waves_file}", "cycles=9", "baselines=[]"],
        "retrieval": [
            f"ckpt={storm_runs('unet')}",
            f"data.path={storms_file}",
            "perceptual=false",
            "cases=6",
        ],
    }.items():
        run("evaluate", f"experiment={name}", *settings, "scores=[my.bias]", f"out={name}")
        assert "<h2>bias" in (tmp_path / name / "report.html").read_text("utf-8")


def test_any_model_ends_with_its_best_weights():
    data = small()[1]
    model = NetworkForecaster(data.summary, network=lambda i, o, _: torch.nn.Conv2d(i, o, 1))
    rising = partial(torch.optim.lr_scheduler.ExponentialLR, gamma=1.8)
    model.optimize_with(partial(torch.optim.SGD, lr=0.01), rising)
    (trainer := plain(max_epochs=4, enable_checkpointing=False)).fit(model, data)
    last = float(trainer.callback_metrics["val_loss"])
    assert trainer.validate(model, data, verbose=False)[0]["val_loss"] == pytest.approx(
        model.best.loss
    )
    assert model.best.loss < last / 2


def test_the_groups_choose_optimizer_scheduler_and_callbacks(waves_file, tmp_path):
    settings = (
        "optimizer=adamw optimizer.lr=0.02 scheduler=cosine model.widths=[4] max_lead_hours=6"
    )
    settings += " callbacks=[early_stopping,learning_rate,checkpoint] trainer.max_epochs=4"
    stop = "callbacks.early_stopping.patience=2", "+callbacks.early_stopping.min_delta=9"
    run(
        "train",
        f"data.path={waves_file}",
        *settings.split(),
        *stop,
        "data.epoch_batches=2",
        "out=a",
    )
    rates = pd.read_csv(tmp_path / "a/metrics.csv")["lr-AdamW"].dropna()
    np.testing.assert_allclose(rates, 0.01 * (1 + np.cos(np.pi * np.arange(3) / 4)), rtol=1e-5)
    assert len([isotach.load(file) for file in (tmp_path / "a/checkpoints").iterdir()]) == 3


def test_fine_tuning_records_every_period_and_the_new_grid(trained, tmp_path):
    later = waves(240, lat=np.arange(0, 61, 15), lon=np.arange(0, 200, 15))
    later.isel(time=slice(160, None)).to_netcdf("later.nc")
    later.to_netcdf("all.nc")
    settings = "model.learning_rate=1e-4", "trainer.max_steps=2", "max_lead_hours=6"
    run("train", f"init={trained}", "data.path=later.nc", *settings, "out=tuned")
    model, keys = isotach.load("tuned"), {"variable": "msl", "metric": "rmse"}
    assert model.summary.layout.shape == (3, 5, 14) and model.hparams["widths"] == [8, 8]
    assert model.hparams["learning_rate"] == 1e-4
    errors = [score(tmp_path / "tuned", model=x, **keys) for x in ("unet", "persistence")]
    assert errors[0] < 0.8 * errors[1]  # two steps could not have taught it that
    for times in (slice(50), slice(160, 200)):
        later.isel(time=times).to_netcdf(f"{times.stop}.nc")
        for job in (["evaluate", "ckpt=tuned"], ["train", "init=tuned"]):
            with pytest.raises(SystemExit, match="overlaps the model's own data"):
                run(*job, f"data.path={times.stop}.nc", "out=leaky")


def test_a_plain_trainer_fine_tunes_and_guards_the_test(trained):
    model, later = isotach.load(trained), FieldsDataModule(waves(240).isel(time=slice(160, None)))
    (trainer := plain(max_steps=1)).fit(model, later)
    trainer.save_checkpoint("tuned.ckpt")
    assert isotach.load("tuned.ckpt").summary.periods == later.summary.periods
    with pytest.raises(isotach.InputError, match="overlaps"):
        trainer.test(model, FieldsDataModule(waves(50)))


def test_a_retrieval_model_is_fine_tuned_at_another_size(storm_runs):
    storms = small_storms().isel(y=slice(12), x=slice(10))
    storms.assign_coords(storm_id="new" + storms.storm_id).to_netcdf("new.nc")
    settings = "experiment=retrieval data.path=new.nc perceptual=false cases=8 trainer.max_steps=4"
    run("train", *settings.split(), f"init={storm_runs('cddpm')}", "out=tuned")
    before, after = (isotach.load(path).summary for path in (storm_runs("cddpm"), "tuned"))
    assert after.shape == (12, 10) and set(before.split["train"]) < set(after.split["train"])


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "64-true"])
def test_gradients_are_clipped_as_they_are_at_any_precision(precision):
    model, data = small()
    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
    options = (
        {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)]}
        if precision == "16-mixed"
        else {"precision": precision}
    )
    model.optimize_with(
        partial(torch.optim.SGD, lr=1), partial(torch.optim.lr_scheduler.ConstantLR, factor=1)
    )
    before = torch.nn.utils.parameters_to_vector(map(torch.Tensor.contiguous, model.parameters()))
    plain(max_steps=1, gradient_clip_val=0.01, enable_checkpointing=False, **options).fit(
        model, data
    )
    after = torch.nn.utils.parameters_to_vector(map(torch.Tensor.contiguous, model.parameters()))
    assert float((after - before).norm()) == pytest.approx(0.01, rel=0.01)


def test_workers_read_a_record_on_disk_in_the_same_order(waves_file):
    weights = []
    for memory_gb in (1, 0):
        torch.manual_seed(0)
        model, data = small(waves_file, memory_gb=memory_gb)
        (trainer := plain(max_epochs=2, enable_checkpointing=False)).fit(model, data)
        assert trainer.train_dataloader.num_workers == 2 * (
            sys.platform == "linux" and not memory_gb
        )
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
