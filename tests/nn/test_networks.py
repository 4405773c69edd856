import numpy as np
import pytest
import torch

from isotach.geo.grid import Grid
from isotach.nn.autoencoder import Autoencoder
from isotach.nn.padding import Edges
from isotach.nn.training import Averaged
from isotach.nn.unet import UNet

LON = np.arange(0, 360, 45)
GRIDS = [Grid([-90, -45, 0, 45, 90], LON), Grid([-67.5, -22.5, 22.5, 67.5], LON)]


@pytest.mark.parametrize("grid", GRIDS)
def test_padding_continues_a_smooth_field_over_the_sphere(grid):
    def field(lat, lon):
        lat, lon = np.deg2rad(lat)[:, None], np.deg2rad(lon)
        return torch.tensor(np.cos(lat) * np.cos(lon + 1) + np.sin(lat))[None, None]

    beyond = [np.pad(axis, 1, "reflect", reflect_type="odd") for axis in (grid.lat, grid.lon)]
    torch.testing.assert_close(Edges.of(grid).pad(field(grid.lat, grid.lon)), field(*beyond))


def test_a_regional_grid_does_not_wrap():
    x = torch.randn(2, 3, 3, 4)
    padded = Edges.of(Grid([10, 20, 30], [0, 10, 20, 30])).pad(x)
    assert torch.equal(padded, torch.nn.functional.pad(x, (1, 1, 1, 1), mode="replicate"))


@pytest.mark.parametrize("edges", [Edges(), Edges(True), Edges(True, 1, -2), Edges(True, 0, -1)])
@pytest.mark.parametrize("shape", [(4, 6), (3, 5), (1, 1)])
def test_padding_gradient(edges, shape):
    x = torch.randn(1, 2, *shape, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(edges.pad, x)


def test_a_global_unet_has_no_seam():
    network = UNet(2, 1, [4, 4, 4], Edges(True, 1, -2))
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    x = torch.randn(1, 2, 9, 16)
    torch.testing.assert_close(network(x.roll(4, -1)), network(x).roll(4, -1))


@pytest.mark.parametrize("shape", [(73, 144), (11, 13), (2, 3)])
def test_networks_keep_any_size(shape):
    x = torch.randn(2, 1, *shape)
    assert UNet(1, 1, [4, 4, 4, 4])(x).shape == Autoencoder((2, 3), 0.1)(x).shape == x.shape


def test_autoencoder_has_the_published_layers():
    layers = [m for m in Autoencoder((4, 3), 0.1).modules() if isinstance(m, torch.nn.Conv2d)]
    assert [layer.out_channels for layer in layers] == [16, 32, 64, 128, 128, 64, 32, 16, 1]
    assert {layer.kernel_size for layer in layers} == {(4, 3)}


def test_averaged_weights_get_the_normalization_that_suits_them():
    network = Averaged(torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1, 1e-5, 1)))
    x = torch.randn(1000, 1)
    for step in range(50):
        torch.nn.init.constant_(network.live[0].bias, step)  # which the normalization undoes
        network(x)
        network.update()
    assert abs(network.eval()(x).mean()) < 1e-3
