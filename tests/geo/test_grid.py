import numpy as np
import pytest
import torch
from samples import haversine_km

from isotach.errors import InputError
from isotach.geo.coastlines import coastlines
from isotach.geo.geometry import CellGrid, Sphere
from isotach.geo.grid import Grid

GLOBE = Grid(np.linspace(-90, 90, 19), np.arange(0, 360, 10))
BOX = Grid(np.arange(30, 60, 5), np.arange(-20, 21, 5))


def test_cells_cover_the_sphere():
    assert GLOBE.cell_areas.sum() == pytest.approx(4 * np.pi * 6371**2)
    weights = GLOBE.area_weights()[1:-1, 0].numpy()
    np.testing.assert_allclose(weights / weights.max(), np.cos(np.deg2rad(GLOBE.lat[1:-1])), 1e-5)


def test_only_a_full_circle_wraps():
    assert GLOBE.wraps and GLOBE.reaches_poles == (True, True)
    assert not BOX.wraps and BOX.reaches_poles == (False, False)
    assert not Grid(GLOBE.lat, np.arange(0, 350, 10)).wraps
    assert Grid([20, 30, 40], GLOBE.lon).reaches_poles == (False, False)


def test_great_circle_distance_matches_the_haversine():
    random = np.random.default_rng(0)
    lat = np.append(random.uniform(-90, 90, 50), [90, 90, 0, 0])
    lon = np.append(random.uniform(-180, 360, 50), [0, 123, 179.5, -179.5])
    positions = Sphere(GLOBE).positions(lat, lon)
    distance = Sphere(GLOBE).distance(positions, positions)
    np.testing.assert_allclose(distance, haversine_km(lat, lon, lat, lon), atol=1e-3)


@pytest.mark.parametrize(("grid", "expected"), [(GLOBE, np.hypot(3, 1)), (BOX, np.hypot(3, 8))])
def test_cell_distance_is_periodic_only_on_a_globe(grid, expected):
    positions = CellGrid(grid).positions(grid.lat[[0, 3]], grid.lon[[0, -1]])
    assert CellGrid(grid).distance(positions, positions)[0, 1] == torch.tensor(expected)


def test_bilinear_interpolation_is_exact_for_a_plane_in_either_convention():
    lat, lon = np.random.default_rng(0).uniform([30, -20], [55, 20], (40, 2)).T
    plane = 2 * BOX.points()[0] - 3 * BOX.points()[1]
    corners, weights = BOX.bilinear(lat, lon % 360)
    np.testing.assert_allclose((plane[corners] * weights).sum(1), 2 * lat - 3 * lon)


def test_interpolation_crosses_the_seam():
    corners, weights = GLOBE.bilinear(np.array([-90.0]), np.array([-2.5]))
    assert dict(zip(corners[0, :2], weights[0, :2], strict=True)) == {35: 0.25, 0: 0.75}


@pytest.mark.parametrize(("grid", "lat", "lon"), [(BOX, 40, 100), (BOX, 0, 0), (GLOBE, 120, 0)])
def test_a_position_outside_is_refused(grid, lat, lon):
    with pytest.raises(InputError, match="outside the grid"):
        grid.bilinear(np.array([lat], float), np.array([lon], float))


def test_coastlines_pass_cape_agulhas_and_miss_the_sahara():
    lon, lat = coastlines()[~np.isnan(coastlines()[:, 0])].T
    nearest = haversine_km(np.array([-34.83, 23]), np.array([20.0, 10]), lat, lon).min(1)
    assert nearest[0] < 15 and nearest[1] > 900
