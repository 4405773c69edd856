import numpy as np
import pytest
import torch
import xarray as xr
from samples import SMALL_RETRIEVAL, run, score, signed_longitudes
from scipy.ndimage import gaussian_filter
from torch.nn.functional import interpolate

import isotach
from isotach.data.layout import Channel
from isotach.data.pairs.downscaling import CoarseInputs, DownscalingDataModule
from isotach.data.pairs.local_climate import LocalClimate
from isotach.geo.grid import Grid
from isotach.geo.upsampling import Upsampling, coarsened, points_under
from isotach.retrieval.model import RetrievalModel
from isotach.retrieval.tiling import downscale
from isotach.workflows.estimate import estimate

ERROR = {"variable": "t2m", "metric": "rmse", "stage": "estimate", "units": "K"}


def weather(rows=26, columns=36):
    """Smooth noise, and a temperature that falls with a rough terrain."""
    random = np.random.default_rng(0)
    height = 300 * abs(random.normal(size=(rows, columns)))
    smooth = gaussian_filter(random.normal(size=(40, rows, columns)), (0, 4, 4))
    time = xr.date_range("2020-01-01", periods=40, freq="6h")
    coords = {"time": time, "lat": 30 + np.arange(rows) / 2, "lon": np.arange(columns) / 2 - 6}
    t2m = list(coords), 285 + 15 * smooth - 0.0065 * height, {"units": "K"}
    return xr.Dataset({"t2m": t2m, "orography": (("lat", "lon"), height)}, coords)


def means(fields, factor=4):
    return fields[["t2m"]].coarsen(lat=factor, lon=factor, boundary="trim").mean(keep_attrs=True)


@pytest.fixture(scope="module")
def downscaler(tmp_path_factory):
    out = tmp_path_factory.mktemp("downscaling")
    weather().to_netcdf(out / "fine.nc")
    data = f"data.path={out}/fine.nc", "data.patch=16", "data.patches=32", "data.epoch_batches=30"
    settings = *SMALL_RETRIEVAL["cddpm"], *data, "data.factor=4", f"out={out}/run"
    run("train", "experiment=downscaling", *settings)
    return out


@pytest.mark.parametrize("kind", ["bilinear", "bicubic"])
def test_interpolation_is_torchs_and_goes_round_the_globe(kind):
    coarse, rows = torch.randn(1, 2, 5, 6), np.arange(15)[None]
    for spacing, margin in ((1, 0), (20, 2)):
        fine = Grid(np.arange(15), spacing * np.arange(18))
        ours = Upsampling(coarsened(fine, 3), fine)(coarse, rows, np.arange(18)[None], kind)
        padded = coarse[..., np.arange(-margin, 6 + margin) % 6]
        theirs = interpolate(padded, scale_factor=3, mode=kind)[..., 3 * margin :][..., :18]
        torch.testing.assert_close(ours, theirs)


def test_a_coarse_file_in_other_terms_gives_the_pairs_that_a_factor_does():
    fine = weather(24)
    coarse = means(fine).isel(lat=slice(None, None, -1))
    coarse = coarse.assign_coords(lon=coarse.lon % 360).sortby("lon")
    coarse["t2m"] = (coarse.t2m - 273.15).assign_attrs(units="degC")
    made, read = (
        next(DownscalingDataModule(fine, patch=16, **given).pairs("test").blocks())
        for given in ({"factor": 4}, {"coarse": coarse})
    )
    torch.testing.assert_close(made.inputs, read.inputs, atol=5e-4, rtol=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "data.factor=4"),
        ({"factor": 20}, "under 2×2"),
        ({"coarse": weather()}, "no coarser"),
        ({"coarse": means(weather()).isel(lon=slice(4))}, "does not cover"),
        ({"coarse": means(weather(28)).isel(time=slice(30))}, "no time of the test"),
    ],
)
def test_coarse_fields_that_do_not_fit_are_refused(given, message):
    with pytest.raises(isotach.InputError, match=message):
        DownscalingDataModule(weather(), **given).summary  # noqa: B018


def test_the_terrain_is_learned_and_the_checkpoint_scores_the_same(downscaler, tmp_path):
    own, cubic = (score(downscaler / "run", model=x, **ERROR) for x in ("cddpm", "bicubic"))
    assert own < 0.7 * cubic
    given = f"ckpt={downscaler}/run", f"data.path={downscaler}/fine.nc", "data.patches=32"
    run("evaluate", "experiment=downscaling", *given, f"out={tmp_path}")
    assert score(tmp_path, model="cddpm", **ERROR) == own
    with pytest.raises(SystemExit, match="experiment=downscaling"):
        run("evaluate", "experiment=gap_filling", *given, f"out={tmp_path}/other")


def test_any_part_of_the_domain_is_predicted_from_a_coarse_file(downscaler, tmp_path):
    truth, model = weather().isel(time=[-1], lat=slice(24)), isotach.load(downscaler / "run")
    means(truth).to_netcdf(tmp_path / "coarse.nc")
    run("predict", f"ckpt={downscaler}/run", f"input={tmp_path}/coarse.nc", f"out={tmp_path}/p")
    whole = xr.load_dataset(tmp_path / "p/estimates.nc")
    part = estimate(model, means(truth).isel(lat=slice(1, 4), lon=slice(2, 8)))
    assert whole.t2m.shape == (1, 24, 36) and part.t2m_members.shape == (1, 8, 12, 24)
    cubic = score(downscaler / "run", model="bicubic", **ERROR)
    for result in map(signed_longitudes, (whole, part)):
        errors = result.t2m - truth.t2m
        assert errors.shape == result.t2m.shape and (errors**2).mean() ** 0.5 < 0.8 * cubic
    with pytest.raises(isotach.InputError, match="coarse fields of 2°×2°"):
        estimate(model, truth)


def test_the_local_climate_is_each_points_ridge_regression():
    targets = [Channel(name, None, name) for name in ("u10", "t2m", "v10")]
    x, y = 280 + torch.randn(2, 30, 3, 4, 5)
    climate = LocalClimate.fit(zip(x.split(7), y.split(7), strict=True), targets)
    given, error = x[:, [2, 0], 1, 3].double().numpy(), (y - x)[:, 2, 1, 3].double().numpy()
    given = given - given.mean(0)
    slopes = np.linalg.solve(given.T @ given + np.diag(5 * given.var(0)), given.T @ error)
    found = climate(x, np.tile(np.arange(4), (30, 1)), np.tile(np.arange(5), (30, 1)))
    np.testing.assert_allclose(found[:, 2, 1, 3], given @ slopes + error.sum() / 35, atol=1e-3)


def test_the_local_climate_knows_only_the_training_period():
    later = weather()
    later.t2m[-8:] += np.random.default_rng(1).normal(size=later.t2m.shape[1:])
    split = {"factor": 4, "val_from": "2020-01-09", "test_from": "2020-01-10"}
    one, other = (DownscalingDataModule(x, **split).shown.climate for x in (weather(), later))
    assert torch.equal(one.maps, other.maps)


def test_unmapped_terrain_is_learned_and_another_region_is_still_predicted(tmp_path):
    weather().to_netcdf(tmp_path / "fine.nc")
    data = f"data.path={tmp_path}/fine.nc", "data.patch=16", "data.patches=32", "data.factor=4"
    settings = *SMALL_RETRIEVAL["unet"], *data, "data.epoch_batches=30", "data.static=[]"
    run("train", "experiment=downscaling", *settings, f"out={tmp_path}/run")
    own, cubic = (score(tmp_path / "run", model=x, **ERROR) for x in ("unet", "bicubic"))
    assert own < 0.5 * cubic
    truth, model = weather().isel(time=[-1], lat=slice(24)), isotach.load(tmp_path / "run")
    for shift, most in ((0, 0.5), (40, 1.2)):
        moved = truth.assign_coords(lon=truth.lon + shift)
        errors = signed_longitudes(estimate(model, means(moved))).t2m - moved.t2m
        assert errors.shape == (1, 24, 36) and (errors**2).mean() ** 0.5 < most * cubic


def test_the_fine_grid_goes_on_under_another_domain():
    fine = Grid(10 + np.arange(8) / 2, 100 + np.arange(8) / 2)
    found = points_under(Grid([-41, -39], [-179, -177, -175]), fine, extended=True)
    assert found.matches(Grid(np.arange(-42, -37.9, 0.5), np.arange(-180, -173.9, 0.5)))


class Noise(RetrievalModel):
    """The bicubic field plus noise of 1, and an offset for each patch that would show as a seam."""

    members = 400

    def draw(self, inputs, members, noise=None):
        noise = torch.randn(members, *inputs[:, :1].shape) if noise is None else noise
        return inputs[:, :1] + noise + 2 * torch.rand(())


@pytest.mark.parametrize("takes_noise", [True, False])
def test_patches_join_with_no_step_and_no_loss_of_spread(takes_noise):
    model = Noise(DownscalingDataModule(weather(), factor=4, patch=16, static=[]).summary)
    model.takes_noise, fine = takes_noise, Grid(np.arange(40), 6 * np.arange(60))
    shown = CoarseInputs(Upsampling(coarsened(fine, 4), fine), torch.zeros(0, 40, 60))
    members = downscale(model, torch.full((1, 10, 15), 280.0), shown, fine)[:, 0]
    mean = members.mean(0)
    assert (mean - mean.roll(1, 1)).abs().max() < 0.9 and mean.diff(dim=0).abs().max() < 0.9
    for axis in (0, 1):
        np.testing.assert_allclose(members.var(0).mean(axis), 1, atol=0.06)
