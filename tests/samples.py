"""Small synthetic inputs, and dense float64 formulas to check the fast paths against."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

from isotach.cli.main import main
from isotach.data.simulated.storms import simulate_storms

TINY_MODEL = ["model.widths=[8,8]", "trainer.max_epochs=2", "data.epoch_batches=30"]
TINY_MODEL += ["model.noise=0", "model.history=2", "model.rollout_steps=2"]
SHORT_TYPING = ["experiment=maptyping", "trainer.max_epochs=3"]
_UNET = "model.widths=[16,24,32]", "trainer.max_epochs=5"
_CNN = "model.width=8", "model.learning_rate=5e-3", "trainer.max_epochs=5"
_DDPM = "model.width=4", "model.steps=4", "trainer.max_steps=5"
SMALL_RETRIEVAL = {
    name: (f"model={name}", *settings)
    for name, settings in {
        "cddpm": (*_UNET, "model.denoiser_widths=[8,8]", "model.members=8"),
        "whitened_residual": (*_UNET, "model.denoiser_widths=[8,8]", "model.members=8"),
        "unet": _UNET,
        "dressed_unet": (*_UNET, "model.members=8"),
        "cnn": _CNN,
        "senet": (*_CNN, "model.muon=true", "model.averaging=true"),
        "ddpm": (*_DDPM, "model.muon=true", "model.averaging=true"),
        "cddpm_paper": _DDPM,
    }.items()
}


@cache
def small_storms():
    """60 simulated storms on 16×16 pixels."""
    return simulate_storms(60).coarsen(y=4, x=4).mean(keep_attrs=True)


def waves(times=80, lat=None, lon=None, step="6h", seed=0):
    """Pressure waves that drift east, and a temperature on two levels with a daily cycle."""
    lat = np.linspace(-90, 90, 13) if lat is None else np.asarray(lat, float)
    lon = np.arange(0, 360, 15.0) if lon is None else np.asarray(lon, float)
    time = pd.date_range("2020-01-01", periods=times, freq=step)
    days = ((time - time[0]) / pd.Timedelta("1D")).to_numpy()[:, None, None]
    y, x = np.deg2rad(lat)[:, None], np.deg2rad(lon)
    wave = np.cos(y) * (np.sin(2 * x - 1.3 * days) + 0.6 * np.cos(3 * x + 2 * y - 2.1 * days))
    wave += 0.02 * np.random.default_rng(seed).normal(size=wave.shape)
    air = 280 + 3 * wave + 5 * np.cos(y) * np.cos(2 * np.pi * days + x)
    return xr.Dataset(
        {
            "msl": (("time", "lat", "lon"), 101_000 + 900 * wave, {"units": "Pa"}),
            "air": (("time", "level", "lat", "lon"), np.stack([air, air - 25], 1), {"units": "K"}),
        },
        {"time": time, "level": [850, 500], "lat": lat, "lon": lon},
    )


def signed_longitudes(fields):
    return fields.assign_coords(lon=(fields.lon + 180) % 360 - 180).sortby("lon")


def run(*arguments):
    main([str(argument) for argument in arguments])


def score(folder, **keys):
    table = pd.read_csv(folder / "scores.csv")
    for key, value in keys.items():
        table = table[table[key] == value]
    return table.value.item()


def haversine_km(lat, lon, other_lat, other_lon):
    lat, lon = np.deg2rad(lat)[:, None], np.deg2rad(lon)[:, None]
    other_lat, other_lon = np.deg2rad(other_lat), np.deg2rad(other_lon)
    across = np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt((np.sin((lat - other_lat) / 2) ** 2 + across).clip(max=1)))


def textbook_taper(distance, cutoff):
    z = np.maximum(distance / (cutoff / 2), 1e-30)
    near = -(z**5) / 4 + z**4 / 2 + 5 * z**3 / 8 - 5 * z**2 / 3 + 1
    far = z**5 / 12 - z**4 / 2 + 5 * z**3 / 8 + 5 * z**2 / 3 - 5 * z + 4 - 2 / (3 * z)
    return np.select([z <= 1, z < 2], [near, far], 0)
