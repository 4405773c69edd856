"""Small problems for one analysis."""

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy import linalg
from scipy.ndimage import gaussian_filter

from isotach.geo.grid import Grid

GLOBE = Grid(np.linspace(-90, 90, 19), np.arange(0, 360, 10))
BOX = Grid(np.linspace(30, 70, 14), np.linspace(150, 220, 27))


def problem(grid, error, members=12, count=400, seed=0):
    """Two correlated variables. A pole is one place, so observations of it are duplicates."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(members + 1, 2, *grid.shape))
    fields = gaussian_filter(noise, (0, 0.6, 1, 1), mode="wrap")
    fields[..., abs(grid.lat) == 90, :] = fields[..., abs(grid.lat) == 90, :1]
    fields /= fields.std()
    dims = ("member", "lat", "lon")
    variables = {"u": (dims, fields[1:, 0], {"units": "m s-1"}), "v": (dims, fields[1:, 1])}
    observed = random.choice(2 * grid.size, count)
    lat, lon = (axis[observed % grid.size] for axis in grid.points())
    table = {"lat": lat, "lon": lon, "variable": np.array(["u", "v"])[observed // grid.size]}
    table["error"] = error * random.uniform(0.5, 2, count)
    table["value"] = fields[0].ravel()[observed] + random.normal(0, table["error"])
    return xr.Dataset(variables, {"lat": grid.lat, "lon": grid.lon}), pd.DataFrame(table), observed


def as_columns(ensemble):
    return (
        ensemble.to_dataarray()
        .transpose(..., "member")
        .values.reshape(-1, ensemble.sizes["member"])
    )


def noise_of_seed(members, count):
    return (
        torch.randn(members, count, generator=torch.Generator().manual_seed(0)).double().numpy().T
    )


def textbook_letkf(background, observed, table, taper):
    members, mean = background.shape[1], background.mean(1, keepdims=True)
    x, analysis = background - mean, background.copy()
    for k, weights in enumerate(taper):
        c = x[observed].T * (weights / table.error.to_numpy() ** 2)
        values, vectors = linalg.eigh((members - 1) * np.eye(members) + c @ x[observed])
        shift = vectors / values @ vectors.T @ c @ (table.value.to_numpy() - mean[observed, 0])
        root = vectors * np.sqrt((members - 1) / values) @ vectors.T
        analysis[k] = mean[k] + x[k] @ (shift[:, None] + root)
    return analysis
