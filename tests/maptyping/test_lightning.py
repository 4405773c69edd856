from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from pretend_gpu import GPU, pretend_gpu
from samples import run

import isotach
from isotach.data.simulated.stations import BOX
from isotach.data.stations.events import outcomes
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.workflows.maptyping import train_maptyping
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.station_warnings import station_outlook

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
SMALL = {
    "soft_som": partial(SoftSOMTyping, rows=3, columns=3, width=16),
    "batch_som": partial(BatchSOMTyping, rows=2, columns=3, types=4, epochs=3),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_plain_trainer_gives_what_the_workflow_gives(name, daily_data, tmp_path):
    data, options = daily_data(epoch_batches=4), {"max_epochs": 2, "accelerator": "cpu"}
    train_maptyping(
        data, RunFolder(tmp_path / "run"), trainer=options, model=SMALL[name], baselines=[]
    )
    expected = isotach.load(tmp_path / "run")
    torch.manual_seed(0)
    model, keeper = SMALL[name](data.summary), ModelCheckpoint(tmp_path, save_top_k=-1)
    trainer = Trainer(**QUIET, **options, callbacks=[keeper])
    trainer.fit(model, datamodule=data)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), equal_nan=True)

    test = data.cases("test")
    forecast = torch.cat(trainer.predict(model, datamodule=data))
    torch.testing.assert_close(forecast, expected(test.fields, test.times))
    likelihood = torch.where(outcomes(test.weather) == 1, forecast, 1 - forecast).clamp(min=1e-6)
    likelihood = likelihood[outcomes(test.weather).isfinite()]
    (scores,) = trainer.test(model, datamodule=data, verbose=False)
    assert scores["test_loss"] == pytest.approx(-likelihood.log().mean().item(), rel=1e-3)
    assert trainer.validate(model, datamodule=data, verbose=False)[0]["val_loss"] > 0

    early = isotach.load(min(tmp_path.glob("epoch=0*.ckpt")))
    assert early.thresholds.isfinite().all() and early.record.any()
    assert station_outlook(early, data.open(), start="2002-08-01").warnings["count"].any()


@pytest.mark.parametrize("name", SMALL)
def test_validation_is_of_a_model_that_has_not_seen_it(name, daily_data, reports):
    first, trials = np.datetime64(int(daily_data().times("val")[0]), "s"), []
    changed = reports.assign(visibility_m=reports.visibility_m.mask(reports.time >= first, 30))
    for data in (daily_data(), daily_data(changed)):
        torch.manual_seed(0)
        model = SMALL[name](data.summary)
        Trainer(**QUIET, max_steps=3, enable_checkpointing=False).fit(model, datamodule=data)
        cases = data.cases("val")
        trials.append([one(cases.fields, cases.times) for one in (model.trial, model)])
    assert torch.equal(trials[0][0], trials[1][0]) and not torch.equal(trials[0][1], trials[1][1])


def test_fine_tuning_keeps_the_weights_that_still_apply(daily_data, reports, tmp_path):
    def trained(name, data, **settings):
        settings |= {"trainer": {"max_steps": 2}, "baselines": []}
        train_maptyping(data, RunFolder(tmp_path / name), **settings)
        return isotach.load(tmp_path / name)

    first = trained("first", daily_data(), model=SMALL["soft_som"])
    fewer = daily_data(reports[reports.station > "S03"], report_ages=[6])
    second = trained("second", fewer, init=tmp_path / "first", model={"learning_rate": 1e-9})
    assert second.station_count == 9 and second.reports is not None and second.record.any()
    for old, new in ((first, second), (first.trial, second.trial)):
        torch.testing.assert_close(new.encoder["field"].weight, old.encoder["field"].weight)
    with pytest.raises(isotach.InputError, match=r"validation period.*overlaps"):
        trained("third", daily_data(), init=first, period="val")


def test_a_users_score_gets_each_event_at_the_stations_that_report(daily_data, tmp_path):
    def squares(batch):
        return batch.average(batch.error.square())

    settings = {"trainer": {}, "model": SMALL["batch_som"], "baselines": [], "scores": [squares]}
    scores = train_maptyping(daily_data(), RunFolder(tmp_path), **settings)
    values = scores.query("event == 'visibility_severe'").pivot(
        index="model", columns="metric", values="value"
    )
    np.testing.assert_allclose(values.squares, values.brier, 1e-5)


def test_the_pretended_gpu_is_as_strict_as_a_real_one():
    with pretend_gpu():
        x = torch.ones(2, 3, device=GPU)
        assert (2 * x).device == x.new_tensor([1]).device == GPU != x.cpu().device
        for mistake in (lambda: x + torch.ones(3), x.numpy, lambda: x.median(1)):
            with pytest.raises((RuntimeError, TypeError), match=r"GPU|two devices"):
                mistake()


@pytest.mark.parametrize("settings", [(), ("data.report_ages=[6]", "model=batch_som")])
def test_no_device_mismatch_in_a_job_with_all_its_baselines(settings, station_files, tmp_path):
    files = f"data.path={station_files}/daily.nc", f"data.observations={station_files}/*.parquet"
    short = f"data.box={list(BOX)}", "trainer.max_steps=2", "model.rows=3", "model.epochs=2"
    short = (*short, "baselines=[analogues,mlp]") if settings else short[:-1]
    with pretend_gpu() as gpu:
        run("train", "experiment=maptyping", *files, *short, *settings, f"out={tmp_path}")
        model = isotach.load(tmp_path).to(GPU)
        fields = isotach.open_fields(station_files / "run.nc")
        assert len(station_outlook(model, fields, lead_hours=3).warnings)
    assert gpu.operations > 1000


def test_a_batch_som_of_format_1_gives_what_it_gave():
    example = torch.load(FIXTURES / "batch_som_example.pt", weights_only=True)
    model = isotach.load(FIXTURES / "batch_som.ckpt")
    torch.testing.assert_close(model(*example["inputs"]), example["output"], equal_nan=True)
