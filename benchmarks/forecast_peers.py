"""The default forecast model beside an SFNO and a graph model, by training time, on SPEEDY.

python benchmarks/forecast_peers.py 'speedy/*.nc' runs/peers [MINUTES]

The peers get our inputs, mirror images, rollouts and optimizer through `model=network`, and are
trained on the RMSE itself. Each tries two widths and two learning rates for an eighth of the
time, and the best in validation gets the whole. Every point is a finished training of its own.
A run that is in the folder is not repeated. The graph model needs `pip install neural-lam`.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from peer_networks import SFNO, GraphLAM
from processor_time import limited_to
from timing import print_header

from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.network import NetworkForecaster
from isotach.forecast.unet import UNetForecaster
from isotach.workflows.forecast import evaluate_forecast, train_forecast
from isotach.workflows.run_folder import RunFolder

PEERS = {"SFNO": (SFNO, (24, 48)), "GraphLAM": (GraphLAM, (32, 64))}
RATES = 2e-3, 5e-3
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


def peer_points(name, path, out, minutes):
    network, widths = PEERS[name]

    def trained(width, rate, share):
        settings = {
            "learning_rate": rate,
            "mirror": True,
            "bfloat16": name != "SFNO",
        }  # which refuses it
        model = partial(NetworkForecaster, network=partial(network, width=width), **settings)
        folder = out / f"{name}-{width}-{rate:g}-{share * minutes:g}"
        return errors(path, folder, model, share * minutes, network)

    tried = {choice: trained(*choice, 1 / 8) for choice in product(widths, RATES)}
    best = min(tried, key=lambda choice: tried[choice][0])
    settings = "width {}, learning rate {:g}".format(*best)
    return settings, {minutes / 8: tried[best][1], minutes: trained(*best, 1)[1]}


def main(path, out, minutes=8):
    out, minutes, stdout = Path(out), float(minutes), sys.stdout
    sys.stdout = sys.stderr  # the runs print their own tables
    results = {name: peer_points(name, path, out, minutes) for name in PEERS}
    times = minutes / 8, minutes / 4, minutes
    own = {t: errors(path, out / f"unet-{t:g}", UNetForecaster, t)[1] for t in times}
    results["Isotach"], sys.stdout = ("the defaults", own), stdout

    figure = Figure((6.4, 4), layout="constrained")
    panel = figure.subplots()
    print_header("model", "settings", *(f"{t:g} min" for t in times))
    for name, (settings, points) in results.items():
        cells = (f"{points[t]:.1f}" if t in points else "" for t in times)
        print(f"| {name} | {settings} | {' | '.join(cells)} |")
        panel.semilogx(list(points), list(points.values()), "o-", label=name)
    panel.set_xticks(times, [f"{t:g}" for t in times])
    panel.minorticks_off()
    panel.set(xlabel="training time (minutes)", ylabel="RMSE of 500 hPa height at 72 h (m)")
    panel.set(title="SPEEDY (simulated data)", ylim=(0, None))
    panel.legend(frameon=False)
    figure.savefig(FIGURE, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
