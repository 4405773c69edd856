"""Simulated station reports, whose weather depends on the simulated flow and on noise."""

import numpy as np
import pandas as pd
import xarray as xr

BOX = (33.0, 57.0, -18.0, 35.0)
STATIONS = 12


def simulate_reports(fields: xr.Dataset, seed: int = 0) -> pd.DataFrame:
    """Three-hourly reports from inside `fields`, in the form that `open_observations` gives."""
    random = np.random.default_rng(seed)
    lat, lon = (
        np.quantile(fields[axis], 0.15 + 0.7 * random.permutation(STATIONS) / (STATIONS - 1))
        for axis in ("lat", "lon")
    )
    times = pd.date_range(fields.time.values[0], fields.time.values[-1], freq="3h")
    places = {"lat": ("station", lat), "lon": ("station", lon)}
    local = fields[["msl", "t2m", "u10", "v10"]].load().interp(places).interp(time=times)
    pressure, temperature, u, v = local.to_dataarray().transpose(..., "time", "station").values

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values.mean(0)) / values.std(0)

    def noise() -> np.ndarray:
        return random.normal(size=pressure.shape)

    # Air rises ahead of a low, in southerly wind. Fog forms at dawn under a calm high.
    lift = 0.8 * standard(v) - 0.5 * standard(pressure) + 0.5 * noise()
    precip = (2.5 * np.maximum(lift - 0.8, 0) ** 1.5 * np.exp(0.6 * noise())).round(1)
    dawn = np.cos(2 * np.pi * ((times.hour.to_numpy()[:, None] - 5) / 24 + lon / 360))
    fog = 0.6 * standard(pressure) - 0.5 * standard(np.hypot(u, v)) + 0.6 * dawn + 0.5 * noise()
    visibility = 25e3 * np.exp(-3 * np.maximum(fog - 0.6, 0) - 0.6 * np.sqrt(precip))
    cold = temperature < np.quantile(temperature, 0.25, axis=0)
    columns = {
        "station": np.array([f"S{k + 1:02}" for k in range(STATIONS)]),
        "time": times.to_numpy()[:, None],
        "lat": lat,
        "lon": lon,
        "visibility_m": visibility.round(-1),
        "precip_mm": precip,
        "precip_hours": 3.0,
        "precipitating": precip > 0,
        "freezing_drizzle": cold & (precip > 0) & (precip < 0.8),
        "msl_pa": pressure,
        "temperature_k": temperature,
    }
    return pd.DataFrame({k: np.broadcast_to(v, precip.shape).ravel() for k, v in columns.items()})
