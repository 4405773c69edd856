"""The normals, the parts of the loss, and the defaults that follow the data."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import waves
from scipy.optimize import minimize_scalar

from isotach.data.datamodule import FieldsDataModule
from isotach.data.times import DAY, YEAR, to_seconds
from isotach.forecast import losses
from isotach.forecast.anomalies import Anomalies
from isotach.forecast.replay import KEPT, Replay
from isotach.forecast.sizing import Size
from isotach.forecast.spread_reward import RESPONSE, WANTED, SpreadReward
from isotach.forecast.unet import UNetForecaster
from isotach.nn.dropout import PairedDropout, pairs
from isotach.workflows.forecast import with_length

SMALL = {"lat": [-30, 0, 30], "lon": [0, 90, 180, 270]}


def seasons(daily):
    fields = waves(4 * 600, **SMALL)[["msl"]]
    seconds = to_seconds(fields.time.values)[:, None, None]
    year, day = np.cos(2 * np.pi * seconds / YEAR), np.sin(2 * np.pi * seconds / DAY)
    normal = 1e5 + 10 * fields.lon.values + 500 * year + daily * day * (2 + year)
    fields.msl.values = normal + np.random.default_rng(0).normal(0, 50, fields.msl.shape)
    return FieldsDataModule(fields), np.broadcast_to(normal, fields.msl.shape)


@pytest.mark.parametrize("daily", [0, 100])
def test_the_normals_are_found_and_a_daily_cycle_only_if_there_is_one(daily):
    data, normal = seasons(daily)
    assert data.summary.daily_cycle == bool(daily)
    assert data.summary.normals.spread[0] == pytest.approx(
        max(50, data.summary.scaling.change[0]), rel=0.03
    )
    test = data.periods["test"]
    found = Anomalies(data.summary).normal(torch.from_numpy(data.record.times[test]))
    assert abs(found[:, 0].numpy() - normal[test]).mean() < 5


@pytest.mark.parametrize(("pattern", "limit"), [([1.0, 1, 1, 1], 2.5), ([1.0, -1, 1, -1], 1.5)])
def test_an_untrained_model_damps_only_what_lies_beyond_a_waves_usual_size(pattern, limit):
    data, _ = seasons(0)
    model = UNetForecaster(data.summary, widths=[4], relaxation_days=2, history=1).eval()
    train, pattern = data.periods["train"], torch.tensor(pattern)
    times = torch.from_numpy(data.record.times[train])
    normals = model.anomalies.normal(times)
    sizes = ((data.record[train] - normals) * pattern).mean(-1, keepdim=True)
    usual = limit * sizes.square().mean(0).sqrt()
    for given, left in ((0.9 * usual,) * 2, (usual + 400, usual + 400 * np.exp(-0.25 / 2))):
        after = model(normals[:1] + given * pattern, times[:1]) - normals[:1]
        np.testing.assert_allclose(after.detach()[0], left * pattern, atol=0.1)


def test_a_reward_widens_the_best_gaussian_as_its_formula_says():
    noise = torch.randn(3, 1, 1, 1, 500, 500)
    weights, leads = torch.full((1, 1, 1, 500, 500), 1 / 500**2), torch.ones(1, 1)
    reward = SpreadReward(1.0)
    reward.adjust(torch.tensor([[0.7**2], [1.0]]))
    best = minimize_scalar(
        lambda x: losses.fair_crps(x * noise[:2] - noise[2], weights, leads, reward.factor).item(),
        bounds=(0.5, 3),
    )
    assert best.x == pytest.approx((WANTED / 0.7) ** RESPONSE, rel=0.02)


def test_the_spectral_term_sees_amplitude_and_not_phase():
    fields, weights = torch.randn(4, 2, 8, 32), torch.ones(8, 32)
    assert losses.spectral_mismatch(fields.roll(5, -1), fields, weights) < 1e-8
    doubled = losses.spectral_mismatch(2 * fields, fields, weights)
    assert doubled == pytest.approx(np.log(4) ** 2, rel=0.01)


def test_a_replayed_forecast_never_leaves_the_training_period():
    data, taken = FieldsDataModule(waves()), []
    for before_end in (3, 2):
        replay, time = Replay(), int(data.times("train")[-1 - before_end])
        for _ in range(KEPT):
            replay.keep(torch.zeros(2, 3, *data.grid.shape), time, age=6)
        taken.append(replay.take(data, steps=3))
    assert taken[0][1].fields.equal(data.record[data.periods["train"][None, -4:]])
    assert taken[1] is None


def test_size_and_length_follow_the_record_and_the_device_unless_they_are_given():
    data = FieldsDataModule(waves(), epoch_batches=200)
    decades = replace(data.summary, periods={"train": [0, 400 * YEAR]})
    small, large, on_gpu = (
        Size.of(*x) for x in ((data.summary, "cpu"), (decades, "cpu"), (decades, "cuda"))
    )
    assert small.widths[0] < large.widths[0] < on_gpu.widths[0] and small.dropout > large.dropout
    short, long = (UNetForecaster(x, widths=[32, 48]) for x in (data.summary, decades))
    assert short.training_batches(32, "cpu") < long.training_batches(32, "cpu")
    assert long.training_batches(32, "cpu") < long.training_batches(32, "cuda")
    options, said = with_length(short, data, {"max_epochs": None})
    assert said["Length"].startswith(f"{options['max_epochs']} epochs of 200 batches")
    assert with_length(short, data, {"max_time": "00:00:01:00"})[0] == {"max_time": "00:00:01:00"}


def test_a_short_period_gets_shorter_rollouts():
    data = FieldsDataModule(waves(30))
    lengths = [data.windows_between(x, 4, 9).positions.shape[1] for x in ("train", "val")]
    assert lengths == [9, 4 + (len(data.periods["val"]) > 4)]


def test_a_reward_does_not_pay_for_a_member_that_blows_up():
    errors, weights = torch.randn(2, 1, 1, 1, 20, 20), torch.full((1, 1, 1, 20, 20), 1 / 400)
    blown = errors * torch.tensor([1, 1000]).view(2, 1, 1, 1, 1, 1)
    sound, unsound = (losses.fair_crps(x, weights, torch.ones(1, 1), 1.15) for x in (errors, blown))
    assert unsound > 10 * sound


def test_both_members_of_a_pair_drop_the_same_channels():
    dropout, ones = PairedDropout(0.5), torch.ones(6, 40, 1, 1)
    assert not torch.equal(*dropout(ones).chunk(2))
    with pairs(dropout):
        first, second = dropout(ones).chunk(2)
    assert first.equal(second) and set(first.unique().tolist()) == {0, 2}
    assert dropout.training and dropout.eval()(ones).equal(ones)


def test_a_cpu_without_bfloat16_trains_for_fewer_batches(monkeypatch):
    decades = replace(FieldsDataModule(waves()).summary, periods={"train": [0, 400 * YEAR]})
    model, lengths = UNetForecaster(decades, widths=[32, 48], bfloat16=False), []
    for is_fast in (False, True):
        monkeypatch.setattr("isotach.nn.training.has_fast_bfloat16", lambda _, x=is_fast: x)
        lengths.append(model.training_batches(32, "cpu"))
    assert lengths[0] == pytest.approx(0.4 * lengths[1], abs=1)
