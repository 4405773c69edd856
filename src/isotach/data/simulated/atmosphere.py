"""The built-in data: quasi-geostrophic flow dressed as northern mid-latitude weather."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
from platformdirs import user_cache_path

from isotach.data.meaning import GRAVITY
from isotach.data.simulated.quasi_geostrophic import MEAN_WIND, WIDTH, Channel
from isotach.data.times import DAY, HOUR, YEAR, to_datetimes, to_seconds
from isotach.files import written_whole
from isotach.progress import tracked

SIMULATED = "isotach_simulated"  # the attribute that marks simulated files
RECIPE = 2  # raise this when the simulation changes, so that stale caches are passed over
ROWS, COLUMNS, STEP, SPIN_UP_DAYS = 24, 64, 6 * HOUR, 60
CORIOLIS, DENSITY = 1e-4, 1.2


def cached(name: str, simulate: Callable[[], xr.Dataset]) -> Path:
    path = user_cache_path("isotach") / f"{name}.nc"
    if not path.exists():
        with written_whole(path) as scratch:
            simulate().to_netcdf(scratch)
    return path


def cached_atmosphere(days: int = 120, seed: int = 0) -> Path:
    name = f"atmosphere-{RECIPE}-{days}d-seed{seed}"
    return cached(name, lambda: simulate_atmosphere(days, seed))


def simulate_atmosphere(days: int = 120, seed: int = 0) -> xr.Dataset:
    channel = Channel(ROWS, COLUMNS)
    flow = channel.run(seed, STEP)
    steps = range(-SPIN_UP_DAYS * DAY // STEP, days * DAY // STEP)
    spectra = np.stack([next(flow) for _ in tracked(steps, "Simulating")])[-steps.start :]
    times = to_seconds(np.array("2001-01-01", "datetime64[s]")) + STEP * np.arange(len(spectra))
    lat, lon = 18 + 54 * channel.y[:, 0] / WIDTH, np.arange(COLUMNS) * 360 / COLUMNS

    upper, lower = (channel.field(spectra) - MEAN_WIND * (channel.y - WIDTH / 2)).swapaxes(0, 1)
    lower_x, lower_y = channel.gradient(spectra[:, 1])
    clock = times[:, None, None]
    afternoon = np.cos(2 * np.pi * ((clock - 14 * HOUR) % DAY / DAY + lon / 360))
    winter = np.cos(2 * np.pi * ((clock - 15 * DAY) % YEAR) / YEAR)
    thermal = CORIOLIS * (upper - lower) / (287.0 * np.log(3))  # mean of 750 to 250 hPa
    heights = np.stack([lower, (upper + lower) / 2], 1) * CORIOLIS / GRAVITY
    heights += np.array([1450.0, 5550.0])[:, None, None]

    def variable(values: np.ndarray, units: str, standard_name: str) -> xr.Variable:
        dims = ("time", *["level"] * (values.ndim - 3), "lat", "lon")
        attrs = {"units": units, "standard_name": standard_name}
        return xr.Variable(dims, values.astype(np.float32), attrs)

    return xr.Dataset(
        {
            "msl": variable(
                101325 + DENSITY * CORIOLIS * lower, "Pa", "air_pressure_at_mean_sea_level"
            ),
            "t2m": variable(283 + thermal + 3 * afternoon - 8 * winter, "K", "air_temperature"),
            "u10": variable(0.6 * (MEAN_WIND[1] - lower_y), "m s-1", "eastward_wind"),
            "v10": variable(0.6 * lower_x, "m s-1", "northward_wind"),
            "gh": variable(heights, "m", "geopotential_height"),
        },
        coords={
            "time": to_datetimes(times),
            "level": ("level", [850, 500], {"units": "hPa", "positive": "down"}),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
        attrs={"title": "Simulated two-layer quasi-geostrophic atmosphere", SIMULATED: "true"},
    )
