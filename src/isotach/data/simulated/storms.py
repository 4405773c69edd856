"""The built-in pairs: moving vortices near an idealized Taiwan, and the clouds above them.

The image hints at strength, size and motion, but does not determine them. It shows nothing of
the surrounding flow or of the gusts.
"""

from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from isotach.data.simulated.atmosphere import DENSITY, SIMULATED, cached
from isotach.data.times import DAY, HOUR, to_datetimes
from isotach.data.typhoon.images import INFRARED, INFRARED_ATTRS, TAIWAN, box_cells
from isotach.data.typhoon.pairing import paired_dataset
from isotach.progress import tracked

RECIPE = 1
FRAMES, STEP = 6, 3 * HOUR
FIRST_TIME = 978_307_200  # 2001-01-01
ATTRS = {
    INFRARED: INFRARED_ATTRS,
    "u10": {"units": "m s-1", "standard_name": "eastward_wind"},
    "v10": {"units": "m s-1", "standard_name": "northward_wind"},
    "sp": {"units": "Pa", "standard_name": "surface_air_pressure"},
    "t2m": {"units": "K", "standard_name": "air_temperature"},
}
GRID = box_cells(TAIWAN, 64)
# Places and winds are complex numbers, east + i north. Places are km from the box's middle.
PLACES = 101.7 * (GRID.lon - GRID.lon.mean()) + 111.2j * (GRID.lat - GRID.lat.mean())[:, None]


def cached_storms(storms: int = 300, seed: int = 0) -> Path:
    return cached(f"storms-{RECIPE}-{storms}-seed{seed}", lambda: simulate_storms(storms, seed))


def simulate_storms(storms: int = 300, seed: int = 0) -> xr.Dataset:
    random = np.random.default_rng(seed)
    starts = FIRST_TIME + 7 * DAY * np.arange(storms) + STEP * random.integers(8, size=storms)
    times = starts[:, None] + STEP * np.arange(FRAMES)
    frames = [_storm(random, clock) for clock in tracked(list(times), "Simulating")]
    fields = np.concatenate(frames, 1, dtype=np.float32)
    pairs = paired_dataset(
        {name: (values, ATTRS[name]) for name, values in zip(ATTRS, fields, strict=True)},
        GRID,
        np.repeat([f"S{k:04}" for k in range(storms)], FRAMES),
        to_datetimes(times.ravel()),
    )
    return pairs.assign_attrs({"title": "Simulated tropical storms", SIMULATED: "true"})


@cache
def _terrain() -> tuple[np.ndarray, np.ndarray]:
    """The share of land, and the height in metres."""
    island = (PLACES + 12 + 22j) * np.exp(0.33j)
    inland = ((PLACES + 150 - 130j) * np.exp(-2.4j)).real
    reach = np.hypot(island.real / 62, island.imag / 190)
    land = np.maximum(expit(8 * (1 - reach)), expit(inland / 8))
    return land, 1800 * np.exp(-2.5 * reach**2) + 450 * expit((inland - 70) / 30)


def _storm(random: np.random.Generator, times: np.ndarray) -> np.ndarray:
    """(variable, frame, y, x)."""

    def texture(pixels: float) -> np.ndarray:
        noise = random.normal(size=(FRAMES, *GRID.shape))
        smooth = gaussian_filter(noise, (0.5, pixels, pixels))
        return smooth / smooth.std()

    def vector(size: float) -> complex:
        return size * complex(*random.normal(size=2))

    land, height = _terrain()
    hours = (times - times.mean())[:, None, None] / HOUR
    motion, shear = -3.5 + 2.5j + vector(2), vector(1)  # m/s
    offset = PLACES - complex(*random.uniform(-400, 400, 2)) - 3.6 * motion * hours
    radius, outward = abs(offset), offset / abs(offset)
    peak = random.uniform(14, 45) * np.exp(random.normal(0, 0.008) * hours)
    core, shape = random.uniform(45, 110), random.uniform(1.1, 1.7)

    # Holland's (1980) profiles of pressure and wind.
    ratio = (core / radius) ** shape
    deficit = DENSITY * np.exp(1) * peak**2 / shape * (1 - np.exp(-ratio))
    swirl = 0.8 * peak * np.sqrt(ratio * np.exp(1 - ratio)) * np.exp(-radius / 900)
    spiral = 2 * np.angle(offset) + 4 * np.log(radius / core) - hours / 5 + random.uniform(0, 6.3)
    bands = np.cos(spiral + 0.5 * texture(6)) * expit((radius - 1.5 * core) / 25)
    wind = swirl * (1 + 0.12 * bands) * outward * 1j * np.exp(1j * (0.3 + 0.3 * land))
    wind += 0.6 * motion + vector(1) + 0.8 * (texture(8) + 1j * texture(8))
    wind += (0.2 + 0.05 * abs(wind)) * (texture(1.2) + 1j * texture(1.2))
    wind *= 1 - 0.45 * land

    looks = peak * np.exp(random.normal(0, 0.1))
    shield = abs(offset - 20 * shear - 6 * motion) / (core * np.exp(random.normal(1, 0.1)))
    cover = 4 * (1 - shield) + 2.2 * bands + 0.8 * texture(3) + 0.4 * texture(0.8)
    eye = expit((looks - 27) / 3) * np.exp(-((radius / (0.5 * core)) ** 2))
    cloud = expit(cover) * (1 - eye)
    afternoon = np.cos(2 * np.pi * (times[:, None, None] - 6 * HOUR) / DAY)
    air = 301 + random.normal(0, 1.2) - PLACES.imag / 450 - 0.0065 * height + 0.25 * texture(5)
    air += 4 * land * (1 - cloud) * afternoon - cloud * (1.5 + 0.4 * texture(1.5))
    tops = 235 - 0.9 * looks + 4 * texture(1)
    image = air - 6 + cloud * (tops - air + 6) + 1.5 * texture(4)
    pressure = 100_800 + random.normal(0, 120) + 40 * texture(8) - deficit
    return np.stack([image, wind.real, wind.imag, pressure * np.exp(-height / 8700), air])
