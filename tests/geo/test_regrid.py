import numpy as np
import pytest
import torch

from isotach.errors import InputError
from isotach.geo.gradient import gradient
from isotach.geo.grid import Grid
from isotach.geo.regrid import interpolation

DOMAIN = Grid(np.arange(55, 71, 2.5), np.arange(170, 201, 2.5))


def smooth(lat, lon):
    return np.cos(np.deg2rad(lat)) * np.sin(np.deg2rad(lon))


def polar_stereographic(half_width):
    x, y = np.meshgrid(*[np.linspace(-half_width, half_width, 150)] * 2)
    return 90 - 2 * np.rad2deg(np.arctan(np.hypot(x, y))), np.rad2deg(np.arctan2(y, x))


def test_a_projected_grid_is_interpolated_across_the_date_line():
    lat, lon = polar_stereographic(0.45)
    corners, weights = interpolation(lat, lon, DOMAIN)
    found = (smooth(lat, lon).ravel()[corners] * weights).sum(1)
    np.testing.assert_allclose(found, smooth(*DOMAIN.points()), atol=1e-4)


@pytest.mark.parametrize(
    "source", [polar_stereographic(0.25), (np.arange(50, 80), np.arange(175, 220))]
)
def test_a_grid_that_misses_part_of_the_domain_is_refused(source):
    with pytest.raises(InputError, match="does not cover"):
        interpolation(*source, DOMAIN)


@pytest.mark.parametrize("lon", [np.arange(0, 360.0), np.arange(-20, 20.0)])
def test_gradients_are_per_kilometre(lon):
    grid = Grid(np.arange(20, 80.0), lon)
    lat, lon = (np.deg2rad(axis).reshape(grid.shape) for axis in grid.points())
    found = gradient(torch.tensor(np.cos(lat) * np.sin(lon)), grid)
    for part, exact in zip(found, (np.cos(lon), -np.sin(lat) * np.sin(lon)), strict=True):
        np.testing.assert_allclose(6371 * part[1:-1, 1:-1], exact[1:-1, 1:-1], atol=1e-4)
