"""Do retrieved fields, as observations, lower an analysis's error? On simulated storms.

python benchmarks/retrieval_observations.py RUN_OF_CDDPM

The background is 100 training frames. A factor on the errors is chosen for each kind of error
on validation storms, since neighbouring retrievals err together.
"""

import sys

import numpy as np
import torch
from timing import print_header

import isotach
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.workflows.estimate import estimate, observation_table

WINDS, THIN, CUTOFF_KM, FACTORS = ["u10", "v10"], 4, 700, (0.5, 1, 2, 4)


def on_grid(samples):
    own = samples[WINDS].reset_coords(drop=True).rename(y="lat", x="lon", sample="member")
    return own.assign_coords(lat=samples.lat.values[0], lon=samples.lon.values[0]).load()


def error(climate, truth, table):
    squares = []
    for k, (_, own) in enumerate(table.groupby("time", sort=False)):
        mean = isotach.analyse(climate, own, "denkf", CUTOFF_KM).mean("member")
        squares.append(float(((mean - truth.isel(member=k)) ** 2).to_array().mean()))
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

    def score(period, own_spread, factor):
        truth, table = cases[period]
        errors = factor * (table.error if own_spread else constant)
        return error(climate, truth, table.assign(error=errors))

    print_header("observation error", "factor", "wind RMSE (m/s)")
    background = ((climate.mean("member") - cases["test"][0]) ** 2).to_array().mean() ** 0.5
    print(f"| no observations | | {float(background):.3f} |")
    for name, own_spread in {"one constant": False, "the predicted spread": True}.items():
        factor = min(FACTORS, key=lambda factor, own=own_spread: score("val", own, factor))
        print(f"| {name} | {factor} | {score('test', own_spread, factor):.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
