"""Do retrieved fields, as observations, lower an analysis's error? On simulated storms.

python benchmarks/retrieval_observations.py RUN_OF_CDDPM

There are two backgrounds of 100 members. One is the training climate, which the retrieval itself
already draws on. The other stands for a forecast: the truth with a smooth, independent error.
A factor on the errors is chosen for each case on validation storms.
"""

import sys
from functools import partial

import numpy as np
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from timing import print_header

import isotach
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.workflows.estimate import estimate, observation_table

WINDS, THIN, CUTOFF_KM, FACTORS = ["u10", "v10"], 4, 700, (0.25, 0.5, 1, 2, 4)
FORECAST_ERROR = 2.5  # m/s


def on_grid(samples):
    own = samples[WINDS].reset_coords(drop=True).rename(y="lat", x="lon", sample="member")
    return own.assign_coords(lat=samples.lat.values[0], lon=samples.lon.values[0]).load()


def forecast(truth, seed):
    """Its mean errs as its members spread."""
    noise = np.random.default_rng(seed).normal(size=(len(WINDS), 101, *truth.u10.shape))
    noise = gaussian_filter(noise, (0, 0, 5, 5), mode="wrap")
    noise *= FORECAST_ERROR / noise.std()
    errors = zip(WINDS, noise[:, :1] + noise[:, 1:], strict=True)
    return xr.Dataset({k: (("member", "lat", "lon"), x) for k, x in errors}) + truth


def error(background, truth, table):
    squares = []
    for k, (_, own) in enumerate(table.groupby("time", sort=False)):
        ensemble = background(true := truth.isel(member=k), k)
        mean = isotach.analyse(ensemble, own.dropna(), "denkf", CUTOFF_KM).mean("member")
        squares.append(float(((mean - true) ** 2).to_dataarray().mean()))
    return np.sqrt(np.mean(squares))


def main(ckpt):
    torch.manual_seed(0)
    model, data = isotach.load(ckpt), PairsDataModule()
    fields, cases = data.samples.fields, {}
    climate = on_grid(fields.isel(sample=data.periods["train"][::12][:100]))
    for period in ("val", "test"):
        samples = fields.isel(sample=data.periods[period][2::6])
        table = observation_table(estimate(model, samples), THIN).query("variable in @WINDS")
        cases[period] = on_grid(samples), table
    constant = np.sqrt((cases["val"][1].error ** 2).mean())

    def score(period, background, own_spread, factor):
        truth, table = cases[period]
        errors = factor * (table.error if own_spread else constant)
        return error(background, truth, table.assign(error=errors))

    print_header("background", "no observations", "one constant error", "the predicted spread")
    for name, background in {"climate": lambda *_: climate, "forecast": forecast}.items():
        cells = [f"{score('test', background, False, np.nan):.3f}"]
        for own_spread in (False, True):
            factor = min(FACTORS, key=partial(score, "val", background, own_spread))
            cells.append(f"{score('test', background, own_spread, factor):.3f} (×{factor})")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
