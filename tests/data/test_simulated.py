import numpy as np
import pytest
import xarray as xr

from isotach.data.simulated import atmosphere, quasi_geostrophic
from isotach.data.simulated.quasi_geostrophic import BETA, COUPLING, Channel


@pytest.fixture
def free_channel(monkeypatch):
    monkeypatch.setattr(quasi_geostrophic, "MEAN_WIND", np.zeros((2, 1, 1)))
    monkeypatch.setattr(quasi_geostrophic, "DRAG", 0)
    channel = Channel(24, 64)
    channel.viscosity = 0
    return channel


@pytest.mark.parametrize(("lower", "stretching"), [(1, 0), (-1, 2 * COUPLING)])
def test_a_single_wave_has_the_rossby_frequency(free_channel, lower, stretching):
    q = np.zeros((2, *free_channel.laplacian.shape), complex)
    q[:, 1, 4] = 1e-5, lower * 1e-5
    k, across = free_channel.k[4], free_channel.l[1, 0]
    frequency = -BETA * k / (k**2 + across**2 + stretching)
    np.testing.assert_allclose(free_channel.tendency(q), -1j * frequency * q, atol=1e-20)


def test_advection_conserves_energy(free_channel):
    q = free_channel.spectrum(np.random.default_rng(0).normal(0, 1e-4, (2, 24, 64)))
    psi, change = map(
        free_channel.field, (free_channel.streamfunction(q), free_channel.tendency(q))
    )
    assert abs((psi * change).sum()) < 1e-10 * abs(psi * change).sum()


def test_weather_is_seeded_plausible_and_cached(monkeypatch):
    path = atmosphere.cached_atmosphere(days=10, seed=1)
    fields = xr.load_dataset(path)
    xr.testing.assert_equal(fields, atmosphere.simulate_atmosphere(10, seed=1))
    assert not fields.msl.equals(atmosphere.simulate_atmosphere(10, seed=2).msl)
    assert 93_000 < fields.msl.min() < fields.msl.max() < 107_000
    assert fields.msl.diff("time").std() > 50
    monkeypatch.delattr(atmosphere, "simulate_atmosphere")
    assert atmosphere.cached_atmosphere(days=10, seed=1) == path


def test_the_weather_does_not_depend_on_a_machines_last_digits(monkeypatch):
    weather, tendency = atmosphere.simulate_atmosphere(150), Channel.tendency
    monkeypatch.setattr(Channel, "tendency", lambda self, q: tendency(self, q) * (1 + 2e-15))
    assert atmosphere.simulate_atmosphere(150).equals(weather)
