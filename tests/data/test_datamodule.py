import numpy as np
import pytest
import torch
from samples import waves

from isotach.data.datamodule import FieldsDataModule
from isotach.data.statistics import Climatology
from isotach.data.times import DAY, HOUR, YEAR, to_seconds
from isotach.errors import InputError


def loaders(data):
    return {
        "train": data.train_dataloader(),
        "val": data.val_dataloader(),
        "test": data.test_dataloader(),
    }


def test_default_split_is_70_15_15():
    assert [len(p) for p in FieldsDataModule(waves(100)).periods.values()] == [70, 15, 15]


@pytest.mark.parametrize("seed", range(5))
def test_windows_are_all_those_that_cross_no_gap_or_split(seed):
    random = np.random.default_rng(seed)
    fields = waves(120).drop_isel(time=random.choice(120, 6, replace=False))
    data = FieldsDataModule(fields, window=int(random.integers(2, 5)))
    for period, loader in loaders(data).items():
        served = sorted(tuple(times.tolist()) for batch in loader for times in batch.times)
        own = data.times(period).tolist()
        runs = [tuple(range(t, t + data.window * 6 * HOUR, 6 * HOUR)) for t in own]
        assert served == [run for run in runs if set(run) <= set(own)]


def test_scaling_is_of_the_training_period_alone(monkeypatch):
    monkeypatch.setattr("isotach.data.record.BLOCK_BYTES", 9000)
    fields = waves(100)[["msl"]]
    fields["msl"][70:] += 1e4
    scaling = FieldsDataModule(fields).summary.scaling
    train = fields.msl.values[:70]
    expected = train.mean(), train.std(), np.sqrt((np.diff(train, axis=0) ** 2).mean())
    np.testing.assert_allclose(scaling.mean + scaling.std + scaling.change, expected, 1e-5)


def test_lazy_reading_gives_the_same_batches(waves_file):
    held, lazy = (FieldsDataModule(waves_file, memory_gb=size, window=3) for size in (1, 0))
    assert lazy.record.in_memory is None and held.record.in_memory is not None
    assert lazy.summary.scaling == held.summary.scaling
    batches = []
    for data in (held, lazy):
        torch.manual_seed(0)
        batches.append(torch.cat([batch.fields for batch in data.train_dataloader()]))
    assert torch.equal(*batches)


def test_same_hour_batches_cover_the_period_once():
    data = FieldsDataModule(waves(), same_hour_batches=True, batch_size=4)
    starts = [batch.times[:, 0] for batch in data.train_dataloader()]
    assert all(len((times % DAY).unique()) == 1 for times in starts)
    assert sorted(torch.cat(starts).tolist()) == data.times("train")[:-1].tolist()


def test_a_state_after_a_gap_does_not_reach_across_it():
    record = FieldsDataModule(waves().drop_isel(time=4), variables=["msl"]).record
    states = record.states(np.array([3, 4, 5]), history=3, step=6 * HOUR)
    assert torch.equal(states, record[np.array([[3, 2, 1], [4, 4, 4], [5, 4, 4]])][:, :, 0])


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_an_empty_time_is_a_gap_and_a_model_of_whole_fields_refuses_a_hole(memory_gb):
    fields = waves()
    fields["msl"][5] = np.nan
    record = FieldsDataModule(fields, memory_gb=memory_gb).record
    assert len(record.times) == 79
    np.testing.assert_allclose(record[np.array([5])][0, 0], fields.msl[6], 1e-6)
    summary = FieldsDataModule(fields).summary
    fields["msl"][77, 2, 2] = np.nan
    with pytest.raises(InputError, match="msl is missing at 1 grid points on 2020-01-20T06"):
        FieldsDataModule(fields, memory_gb=memory_gb).conformed_to(summary).describe()


def test_an_irregular_step_is_refused():
    with pytest.raises(InputError, match="not regular"):
        FieldsDataModule(waves(40, step="1h").isel(time=[0, 3, 6, 9, 11, 14, 17])).describe()


def test_climatology_recovers_daily_and_annual_cycles():
    fields = waves(1400, lat=[0, 10], lon=[0, 10], step="12h")[["msl"]]
    times = to_seconds(fields.time.values)
    cycles = (3 + np.cos(2 * np.pi * times / DAY)) * np.sin(2 * np.pi * times / YEAR + 1)
    fields["msl"][:] = cycles[:, None, None]
    data = FieldsDataModule(fields)
    fitted = Climatology(data.record, data.periods["train"])(torch.from_numpy(times))
    np.testing.assert_allclose(fitted[:, 0, 0, 0], cycles, atol=1e-4)


def test_a_model_brings_its_split_and_its_own_data_is_not_scored():
    summary = FieldsDataModule(waves(), val_from="2020-01-10", test_from="2020-01-19").summary
    conformed = FieldsDataModule(waves()).conformed_to(summary)
    assert conformed.summary.periods == summary.periods
    conformed.require_unseen("test")
    for leaky in (FieldsDataModule(waves(), test_from="2020-01-15"), FieldsDataModule(waves(60))):
        with pytest.raises(InputError, match="overlaps"):
            leaky.conformed_to(summary).require_unseen("test")


def test_the_gap_in_gfs(real_data):
    data = FieldsDataModule(
        real_data / "grids/gfs_wind.nc", box=[0, 3, 0, 3], val_from="2026-04-23"
    )
    assert len(data.periods["train"]) == 119
    assert len(data.windows("train", 2)) == 117
