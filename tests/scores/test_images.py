import numpy as np
import pytest
import scores
import torch
import xarray as xr
from scipy import fft, linalg, ndimage, stats
from skimage import metrics

from isotach.scores.gridded import crps_of_errors
from isotach.scores.images import image_scores
from isotach.scores.intervals import estimate
from isotach.scores.perceptual import Perception, frechet_distance
from isotach.scores.spectra import CosineTransform

RANDOM = np.random.default_rng(0)
TRUTH = ndimage.gaussian_filter(RANDOM.uniform(size=(32, 40)), 1).astype("f4")
GUESS = (TRUTH + RANDOM.normal(0, 0.08, TRUTH.shape)).astype("f4")


def scored(where, guess=GUESS):
    guess, truth, where = (torch.tensor(x)[None, None] for x in (guess, TRUTH, where))
    return {name: value.item() for name, value in image_scores(guess, truth, scored=where).items()}


def test_image_scores_match_scikit_image_and_scipy():
    expected = {
        "kl": stats.entropy(TRUTH.ravel(), GUESS.ravel()),
        "rmse": metrics.mean_squared_error(TRUTH, GUESS) ** 0.5,
        "mae": float(scores.continuous.mae(xr.DataArray(GUESS), xr.DataArray(TRUTH))),
        "psnr": metrics.peak_signal_noise_ratio(TRUTH, GUESS, data_range=1),
        "ssim": metrics.structural_similarity(TRUTH, GUESS, data_range=1),
        "mismatch": (abs(np.rint(255 * GUESS) - np.rint(255 * TRUTH)) >= 27).sum(),
    }
    assert scored(np.ones_like(TRUTH, bool)) == pytest.approx(expected, rel=1e-4)


def test_pixels_far_from_the_holes_do_not_count():
    holes, spoiled = np.zeros_like(TRUTH, bool), GUESS.copy()
    holes[:10], spoiled[20:] = True, 0
    assert scored(holes, spoiled) == pytest.approx(scored(holes))


def test_fair_crps_matches_the_scores_package():
    members = RANDOM.normal(size=(7, *TRUTH.shape))
    expected = scores.probability.crps_for_ensemble(
        xr.DataArray(members, dims=list("myx")),
        xr.DataArray(TRUTH, dims=list("yx")),
        "m",
        method="fair",
    )
    own = crps_of_errors(torch.tensor(members) - torch.tensor(TRUTH), weights=torch.ones(1))
    assert own.item() == pytest.approx(float(expected))


@pytest.mark.parametrize("samples", [8, 200])
def test_frechet_distance_matches_the_matrix_root(samples):
    a, b = RANDOM.normal(size=(samples, 12)), RANDOM.normal(1, 2, size=(samples + 3, 12))
    first, second = np.cov(a.T), np.cov(b.T)
    roots = np.sqrt(linalg.eigvals(first @ second).real.clip(0)).sum()
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second) - 2 * roots
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-6)


def test_the_spectrum_is_scipys_and_keeps_the_variance():
    transform, field = CosineTransform(TRUTH.shape), torch.tensor(TRUTH)
    np.testing.assert_allclose(transform(field), fft.dctn(TRUTH, norm="ortho"), atol=1e-5)
    assert (transform.power(field) * transform.counts).sum() == pytest.approx((TRUTH**2).sum())
    wave = torch.cos(torch.pi * 10 * (torch.arange(40) + 0.5) / 40).expand(32, 40)
    assert transform.power(wave).argmax() == 8  # 8 pixels long, so 4 waves in the shorter side


def test_copies_of_one_storm_do_not_narrow_an_interval():
    values, storms = RANDOM.normal(size=30), np.arange(30)
    once = estimate(np.positive, values, groups=storms)
    np.testing.assert_allclose(
        estimate(np.positive, values.repeat(9), groups=storms.repeat(9)), once
    )
    assert once[2] - once[1] == pytest.approx(3.92 * values.std() / 30**0.5, rel=0.15)


def test_perception_uses_the_pretrained_weights():
    timm = pytest.importorskip("timm")
    try:
        perception, vgg = Perception(), timm.create_model("vgg16.tv_in1k", pretrained=True)
    except OSError:
        pytest.skip("the weights are not in the Hugging Face cache")
    assert perception.lpips.net.slice5[-2].weight.equal(vgg.features[28].weight)
    assert all(x.min() >= 0 for x in perception.lpips.lins.parameters())  # unlike random ones
    truth, guess = torch.tensor(TRUTH)[None], torch.tensor(GUESS)[None].clamp(0, 1)
    expected = perception.lpips(*((2 * x - 1).expand(1, 3, -1, -1) for x in (guess, truth)))
    assert perception.distance(guess, truth).item() == pytest.approx(expected.item(), rel=1e-4)
    assert perception.distance(truth, truth) == 0 < expected
    assert perception.features(torch.stack([guess, truth])).shape == (2, 1, 2048)
