import numpy as np
import pytest
import torch
from samples import small_storms, waves
from scipy import ndimage

from isotach.data.pairs.augmentation import augment
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.data.pairs.gaps import GapsDataModule
from isotach.data.simulated.storms import simulate_storms
from isotach.errors import InputError


def storms_of(data):
    return {period: set(data.pairs(period).storms) for period in ("train", "val", "test")}


def test_the_folds_test_every_storm_once_and_none_lies_on_two_sides():
    folds = [storms_of(PairsDataModule(small_storms(), fold=fold)) for fold in range(5)]
    assert sorted(s for fold in folds for s in fold["test"]) == sorted(
        set().union(*folds[0].values())
    )
    assert all([len(part) for part in fold.values()] == [41, 7, 12] for fold in folds)
    assert all(len(set().union(*fold.values())) == 60 for fold in folds)


def test_storms_in_the_box_at_one_time_stay_together():
    fields = small_storms()
    times = fields.time.values.reshape(30, 2, 6).copy()
    times[:, 1, 0] = times[:, 0, -1]
    parts = storms_of(PairsDataModule(fields.assign_coords(time=("sample", times.ravel()))))
    assert all(f"S{int(s[1:]) ^ 1:04}" in part for part in parts.values() for s in part)


def test_the_split_by_frame_is_called_leaky():
    data = PairsDataModule(small_storms(), split="frame")
    assert storms_of(data)["train"] & storms_of(data)["test"]
    assert "leaky" in data.describe()["Split"]


def test_scaling_comes_from_training_alone():
    fields = small_storms().copy(deep=True)
    train = PairsDataModule(fields).periods["train"]
    fields.sp[np.setdiff1d(np.arange(360), train)] += 5000
    ranges, own = PairsDataModule(fields).summary.target_ranges, fields.sp[train].astype(float)
    expected = own.min(), own.max(), own.mean(), own.std()
    np.testing.assert_allclose(
        [ranges.low[2], ranges.high[2], ranges.mean[2], ranges.std[2]], expected
    )


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_the_order_of_rows_and_dimensions_does_not_matter(memory_gb):
    turned = small_storms().isel(y=slice(None, None, -1)).transpose("x", "y", "sample")
    one, other = (
        next(
            PairsDataModule(fields, inputs=["infrared", "lat"], memory_gb=memory_gb)
            .pairs("val")
            .blocks()
        )
        for fields in (small_storms(), turned)
    )
    torch.testing.assert_close(one, other)


def test_a_southern_storm_is_shown_as_its_mirror_image():
    north = small_storms()
    south = north.assign(v10=north.v10.copy(data=-north.v10.values)).assign_coords(lat=-north.lat)
    sets = [
        PairsDataModule(fields, inputs=["sp", "lat"], mirror_south=True).pairs("val")
        for fields in (north, south)
    ]
    one, other = (next(pairs.blocks()) for pairs in sets)
    torch.testing.assert_close(one, other)
    _, back = sets[1].on_map(other.targets[0], 0, sets[1].channels[1])
    np.testing.assert_array_equal(back[2], south.v10[sets[1].index[0], ::-1])


def test_holes_in_a_target_and_unknown_names_are_refused():
    fields = small_storms().copy(deep=True)
    fields.sp[7, 2, 2] = np.nan
    with pytest.raises(InputError, match="sp has missing values in sample 7"):
        PairsDataModule(fields).describe()
    with pytest.raises(InputError, match="Available: infrared, u10"):
        PairsDataModule(fields, targets=["msl"]).describe()


def test_each_augmentation_takes_half_of_the_samples():
    image = torch.zeros(9, 9).index_fill(0, torch.tensor(4), 1)
    out = augment(image.expand(4000, 1, 9, 9), torch.ones(1))[:, 0]
    noise, ridge = out[:, 0].std(1), out[:, 4].mean(1)
    assert (noise > 1e-5).float().mean() == pytest.approx(0.5, abs=0.03)
    assert (ridge < 0.75).float().mean() == pytest.approx(0.5, abs=0.03)
    blurred = ndimage.convolve1d(image.numpy(), [0.25, 0.5, 0.25], 0)
    for plain in (image, torch.tensor(blurred)):
        assert ((out - plain).abs().amax((1, 2)) < 1e-6).float().mean() == pytest.approx(
            1 / 8, abs=0.02
        )
    assert ridge.max() < 1.11


def test_simulated_storms_are_seeded_cyclones():
    storms = simulate_storms(8)
    assert storms.equals(simulate_storms(8)) and not storms.equals(simulate_storms(8, seed=1))
    vorticity = storms.v10.diff("x")[:, 1:].values - storms.u10.diff("y")[..., 1:].values
    assert (vorticity.mean((1, 2)) > 0).mean() > 0.9


def test_patches_are_cut_from_their_own_period_and_hide_large_holes():
    fields = waves()[["msl"]]
    data = GapsDataModule(fields, patch=12, patches=64)
    patches = data.pairs("test")
    pairs = next(patches.blocks())
    assert (
        patches.times.min() >= fields.time[68] and data.pairs("train").times.max() < fields.time[56]
    )
    holes = pairs.inputs[:, :1].isnan()
    assert 0.2 < holes.float().mean() < 0.45 and pairs.inputs[:, :1][~holes].equal(
        pairs.targets[~holes]
    )
    grid, patch = patches.on_map(pairs.targets[5], 5, ())
    np.testing.assert_allclose(
        patch[0], fields.msl.sel(time=patches.times[5], lat=grid.lat, lon=grid.lon)
    )
