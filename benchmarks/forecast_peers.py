"""The default forecast model beside an SFNO and a graph model, by training time, on SPEEDY.

python benchmarks/forecast_peers.py 'speedy/*.nc' runs/peers SFNO=2,42 GraphLAM=2 unet=2,10,42
python benchmarks/forecast_peers.py 'speedy/*.nc' runs/peers tune=2

The numbers are minutes, and each is a finished training of its own. The peers get our inputs,
mirror images, rollouts and optimizer through `model=network`, and are trained on the RMSE itself.
`tune` lists their validation errors with two widths and two learning rates. A run that is in the
folder is not repeated. The graph model needs `pip install neural-lam`, whose torch-geometric
2.8 does not import under torch 2.16.
"""

import sys
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from processor_time import limited_to
from timing import print_header

from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.unet import UNetForecaster
from isotach.workflows.forecast import evaluate_forecast, train_forecast
from isotach.workflows.run_folder import RunFolder

PEERS = {"SFNO": ("peer_sfno", (24, 48)), "GraphLAM": ("peer_graph", (32, 64))}  # and widths
RATES = 2e-3, 5e-3
TUNED = {"SFNO": (48, 5e-3), "GraphLAM": (32, 2e-3)}  # the best of those after a minute
SCORED = {"max_lead_hours": 72, "every": 15}
FIGURE = Path(__file__).parents[1] / "docs/forecast_peers.png"


def errors(path, folder, model, minutes, network=None):
    """The RMSE of gh_500 at 72 h, in validation and in the test."""
    split = {"val_from": "2003-01-01", "test_from": "2003-07-01"}
    data = FieldsDataModule(path, **split, epoch_batches=50, batch_size=12)
    if not (folder / "test/scores.csv").exists():
        trainer = limited_to(minutes) | {"limit_val_batches": 0}
        with RunFolder(folder, overwrite=True) as run:
            train_forecast(data, run, model=model, trainer=trainer, period="val", **SCORED)
        with RunFolder(folder / "test", overwrite=True) as run:
            evaluate_forecast(folder, data, run, model_class=network, **SCORED)
    wanted = "variable == 'gh_500' and metric == 'rmse' and lead_hours == 72 and not baseline"
    return [
        pd.read_csv(x / "scores.csv").query(wanted).value.item() for x in (folder, folder / "test")
    ]


def peer_errors(name, width, rate, path, out, minutes):
    network = getattr(import_module(PEERS[name][0]), name)
    settings = {"learning_rate": rate, "mirror": True, "bfloat16": name != "SFNO"}  # which lacks it
    model = partial(NetworkForecaster, network=partial(network, width=width), **settings)
    return errors(path, out / f"{name}-{width}-{rate:g}-{minutes:g}", model, minutes, network)


def final_error(name, path, out, minutes):
    if name in PEERS:
        return peer_errors(name, *TUNED[name], path, out, minutes)[1]
    return errors(path, out / f"unet-{minutes:g}", UNetForecaster, minutes)[1]


def tune(path, out, minutes):
    for name, (_, widths) in PEERS.items():
        for choice in product(widths, RATES):
            with redirect_stdout(sys.stderr):
                error = peer_errors(name, *choice, path, out, minutes)[0]
            print(name, *choice, f"{error:.1f}")


def main(path, out, *wanted):
    asked = {k: list(map(float, x.split(","))) for k, x in (x.split("=") for x in wanted)}
    if "tune" in asked:
        return tune(path, Path(out), *asked["tune"])
    with redirect_stdout(sys.stderr):  # the runs print their own tables
        results = {k: {t: final_error(k, path, Path(out), t) for t in asked[k]} for k in asked}
    times = sorted({t for own in asked.values() for t in own})
    figure = Figure((6.4, 4), layout="constrained")
    panel = figure.subplots()
    print_header("model", *(f"{t:g} min" for t in times))
    for name, points in results.items():
        cells = (f"{points[t]:.1f}" if t in points else "" for t in times)
        print(f"| {name} | {' | '.join(cells)} |")
        panel.semilogx(list(points), list(points.values()), "o-", label=name)
    panel.set_xticks(times, [f"{t:g}" for t in times])
    panel.minorticks_off()
    panel.set(xlabel="training time (minutes)", ylabel="RMSE of 500 hPa height at 72 h (m)")
    panel.set(title="SPEEDY (simulated data)", ylim=(0, None))
    panel.legend(frameon=False)
    figure.savefig(FIGURE, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
