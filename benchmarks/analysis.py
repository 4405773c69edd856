"""One analysis by `isotach.analyse`, beside the thesis's dense NumPy formula, on simulated fields.

python benchmarks/analysis.py
"""

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from timing import median_time, print_header

import isotach

CASES = [  # rows, columns, members, share observed, error over spread, cutoff in km
    (73, 144, 100, 0.25, 0.3, 1500),
    (73, 144, 100, 0.25, 0.001, 1500),
    (73, 144, 100, 0.50, 0.1, 1500),
    (73, 144, 20, 0.05, 0.3, 3000),
    (37, 72, 40, 0.25, 0.3, 2000),
    (181, 360, 40, 0.25, 0.3, 600),
]
LARGEST_DENSE = 20_000  # grid points


def problem(rows, columns, members, share, error):
    random = np.random.default_rng(0)
    noise = random.normal(size=(members + 1, rows, columns))
    fields = gaussian_filter(noise, (0, 2, 2), mode=("nearest", "nearest", "wrap"))
    fields[:, [0, -1]] = fields[:, [0, -1], :1]  # a pole is one place
    fields = 101_325 + 100 * fields / fields.std()
    coords = {"lat": np.linspace(-90, 90, rows), "lon": np.arange(columns) * 360 / columns}
    ensemble = xr.Dataset({"msl": (("member", "lat", "lon"), fields[1:])}, coords)
    sites = random.choice(rows * columns, round(share * rows * columns), replace=False)
    table = {
        "lat": coords["lat"][sites // columns],
        "lon": coords["lon"][sites % columns],
        "variable": "msl",
        "value": fields[0].ravel()[sites] + random.normal(0, 100 * error, len(sites)),
        "error": 100 * error,
    }
    return ensemble, pd.DataFrame(table), sites


def dense_taper(ensemble, cutoff):
    lat, lon = (
        a.ravel() for a in np.deg2rad(np.meshgrid(ensemble.lat, ensemble.lon, indexing="ij"))
    )
    taper = np.zeros((len(lat), len(lat)))
    for k, row in enumerate(taper):
        across = np.cos(lat[k]) * np.cos(lat) * np.sin((lon - lon[k]) / 2) ** 2
        haversine = (np.sin((lat - lat[k]) / 2) ** 2 + across).clip(max=1)
        z = 2 * 6371 * np.arcsin(np.sqrt(haversine)) / (cutoff / 2)
        near, far = z <= 1, (z > 1) & (z < 2)
        row[near] = np.polyval([-1 / 4, 1 / 2, 5 / 8, -5 / 3, 0, 1], z[near])
        row[far] = np.polyval([1 / 12, -1 / 2, 5 / 8, 5 / 3, -5, 4], z[far]) - 2 / (3 * z[far])
    return taper


def as_written(background, perturbed, variances, sites, taper):
    """The thesis's formula, matrix by matrix. Building the taper is not timed."""
    h = np.zeros((len(sites), len(background)))
    h[np.arange(len(sites)), sites] = 1
    bh = (taper * np.cov(background)) @ h.T
    return bh @ np.linalg.solve(h @ bh + np.diag(variances), perturbed - h @ background)


def by_index(background, perturbed, variances, sites, taper):
    """The same, with the products by H replaced by indexing."""
    bh = (taper * np.cov(background))[:, sites]
    return bh @ np.linalg.solve(bh[sites] + np.diag(variances), perturbed - background[sites])


def main():
    case = "grid", "members", "observed", "error/spread", "cutoff"
    print_header(*case, "Isotach", "as written", "H by index", "error")
    for rows, columns, members, share, error, cutoff in CASES:
        ensemble, table, sites = problem(rows, columns, members, share, error)
        ours, analysis = median_time(21, isotach.analyse, ensemble, table, "enkf", cutoff, seed=0)
        line = f"| {rows}×{columns} | {members} | {share:.0%} | {error:g} | {cutoff} km "
        line += f"| {1000 * ours:.0f} ms "
        if rows * columns > LARGEST_DENSE:
            print(line + "| does not fit | | |")
            continue
        noise = torch.randn(members, len(sites), generator=torch.Generator().manual_seed(0))
        noise = noise.double().numpy().T
        noise -= noise.mean(1, keepdims=True)
        perturbed = table.value.to_numpy()[:, None] + 100 * error * noise
        background = ensemble.msl.values.reshape(members, -1).T
        arguments = background, perturbed, table.error**2, sites, dense_taper(ensemble, cutoff)
        for formula in (as_written, by_index):
            dense, expected = median_time(3, formula, *arguments)
            line += f"| {1000 * dense:.0f} ms, {dense / ours:.0f}× "
        increment = analysis.msl.values.reshape(members, -1).T - background
        difference = abs(increment - expected).max() / abs(expected).max()
        print(line + f"| {difference:.0e} |")


if __name__ == "__main__":
    main()
