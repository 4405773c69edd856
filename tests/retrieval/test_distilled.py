import numpy as np
import pytest
import torch
import xarray as xr
from lightning import Trainer
from samples import small_storms
from scipy.ndimage import gaussian_filter

from isotach.data.pairs.augmentation import VIEWS, turned, turned_back
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.retrieval.calibration import missing_spread
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.retrieval.losses import pair_crps, textured_crps
from isotach.scores.spectra import CosineTransform


def smooth_noise(shape, seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 1, 1))
    return noise / noise.std()


@pytest.fixture(scope="module")
def showers():
    """Rain that is dry at half the pixels and saturates at 100, around storms that move."""
    storms = small_storms()[["infrared"]]
    shape = storms.infrared.shape
    cloud = storms.infrared.copy(data=250 + 10 * smooth_noise(shape, 0))
    rain = (4 * (250 - cloud) + 30 * smooth_noise(shape, 1)).clip(0, 100).drop_attrs(deep=False)
    east = xr.DataArray(np.arange(shape[0]) % 9, dims="sample")
    storms = storms.assign(infrared=cloud, rain=rain).assign_coords(lon=storms.lon + east)
    data = PairsDataModule(storms, augment=[])
    torch.manual_seed(0)
    model = DistilledDiffusion(data.summary, widths=[16, 16], denoiser_widths=[8], members=16)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cpu", max_epochs=4, **quiet).fit(model, data)
    return model.eval(), data.pairs("test").__getitems__(range(72))


def test_members_are_dry_and_saturated_as_often_as_the_truth(showers):
    model, pairs = showers
    assert model.summary.bounds == ([0], [100]) and model.hparams["turns"]
    members = model(pairs.inputs)
    assert members.min() == 0 and members.max() == 100
    for edge, tolerance in ((0, 0.04), (100, 0.015)):
        own, true = ((x == edge).float().mean().item() for x in (members, pairs.targets))
        assert own == pytest.approx(true, abs=tolerance)


def test_the_crps_is_near_that_of_the_true_distribution(showers):
    model, pairs = showers
    noise = torch.randn(2, *pairs.targets.shape)
    ideal = (4 * (250 - pairs.inputs) + 30 * noise).clamp(0, 100)
    best = pair_crps(ideal - pairs.targets).mean()
    assert pair_crps(model(pairs.inputs, 2) - pairs.targets).mean() < 1.1 * best
    model.set_sampling(steps=6)
    flowed = pair_crps(model(pairs.inputs, 2) - pairs.targets).mean()
    model.set_sampling(steps=1)
    assert flowed < 1.3 * best


def test_the_views_differ_and_each_turns_back():
    image = torch.randn(2, 3, 4, 6)
    assert len({tuple(turned(image, k).flatten().tolist()) for k in range(VIEWS)}) == 8
    assert all(turned_back(turned(image, k), k).equal(image) for k in range(VIEWS))


def test_the_loss_prefers_the_true_texture_where_pixels_alone_cannot_tell():
    shape, unknown = (200, 16, 16), torch.ones(200, 1, 16, 16, dtype=torch.bool)
    truth, *alike = (torch.tensor(smooth_noise(shape, k))[:, None] for k in range(3))
    errors = [x - truth for x in (torch.stack(alike), torch.randn(2, *truth.shape))]
    for one in errors:
        assert pair_crps(one).mean() == pytest.approx(np.pi**-0.5, rel=0.03)
    assert textured_crps(errors[0], unknown) < 0.95 * textured_crps(errors[1], unknown)


def test_an_ensemble_of_half_the_spread_is_told_to_double_it():
    errors = torch.randn(4, 4000, 1, 8, 8) / 2 - torch.randn(4000, 1, 8, 8) / 1.25
    np.testing.assert_allclose(missing_spread(CosineTransform((8, 8)), errors), 1.6, rtol=0.05)
