"""One cycle of the default filters with 20 members, outside the network, on simulated fields.

python benchmarks/cycle.py

The state has three times. Its 721 sites are clustered, as the world's radiosondes are. The time
is on one core, and includes the scores. Waits are the points in `Cycle.step` at which a GPU would
have to stop and answer the host. They are counted on the CPU. The large case needs about 20 GB.
"""

import time

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from timing import median_time, print_header
from torch.overrides import TorchFunctionMode

import isotach
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import LETKF, EnKF
from isotach.assimilation.networks import Network
from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.transition import TransitionModel
from isotach.memory import keep_freed_memory

CASES = [(32, 64, 11, 7, 7), (181, 360, 50, 20, 1)]  # grid, channels, those observed, and cycles
WAITING = {
    "item",
    "tolist",
    "nonzero",
    "unique",
    "equal",
    "cpu",
    "__bool__",
    "__int__",
    "__float__",
}
RANDOM = np.random.default_rng(0)


class Waits(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.count += getattr(function, "__name__", "") in WAITING
        return function(*arguments, **options or {})


class Drift(TransitionModel):
    """Stands in for a network, and times itself."""

    history, noise_maps, seconds = 3, 1, 0.0

    def next_fields(self, state, time, noise):
        return state[:, : self.channels].roll(1, -1) + 0.01 * noise

    def forward(self, *arguments, **options):
        start = time.perf_counter()
        result = super().forward(*arguments, **options)
        self.seconds += time.perf_counter() - start
        return result


def drifting_fields(rows, columns, channels, times=40):
    noise = RANDOM.normal(size=(2, channels, rows, columns)).astype("f4")
    first, error = gaussian_filter(noise, (0, 0, rows / 40, rows / 40), mode="wrap")
    values = [
        np.roll(first, k, -1) + 0.03 * np.roll(error, RANDOM.integers(columns), -1)
        for k in range(times)
    ]
    coords = {"time": pd.date_range("2000", periods=times, freq="6h")}
    coords |= {"lat": np.linspace(-87, 87, rows), "lon": np.arange(columns) * 360 / columns}
    fields = np.stack(values, 1) / first.std()
    return xr.Dataset({f"x{k}": (list(coords), x) for k, x in enumerate(fields)}, coords)


def clustered_sites():
    centres = [(50, 20), (40, 110), (42, 265), (55, 70), (20, 80), (0, 180)]
    sizes = [(9, 20)] * 5 + [(35, 110)]
    drawn = [RANDOM.normal(*x, (121, 2)) for x in zip(centres, sizes, strict=True)]
    sites = np.vstack(drawn)[:721]
    return np.column_stack([sites[:, 0].clip(-85, 85), sites[:, 1] % 360]).tolist()


@torch.no_grad()
def cycles(data, network, kind, count, device="cpu"):
    model, experiment = Drift(data.summary).to(device).eval(), Experiment(data, network)
    callback, _ = kind(residuals=20).callback(model, experiment, Diagnostics(data.layout))
    callback.on_test_start(None, model)
    seconds = []
    for now in experiment.times[: count + 1].tolist():
        truth, model.seconds = data.record.at(torch.tensor([now]))[0].to(device), 0
        seconds.append(median_time(1, callback.cycle_to, now, model, truth)[0] - model.seconds)
    observations = callback.observer(truth, now).to(device)
    with Waits() as waits:
        callback.cycle.step(callback.state, model, observations)
    return len(observations), np.median(seconds[1:]), waits.count


def crowd():
    ensemble = drifting_fields(32, 64, 1, times=20).rename(time="member")
    places = {"lat": RANDOM.uniform(48, 53, 10_000), "lon": RANDOM.uniform(0.1, 5.5, 10_000)}
    table = pd.DataFrame(places).assign(variable="x0", value=RANDOM.normal(size=10_000), error=1)
    return median_time(3, isotach.analyse, ensemble, table, cutoff_km=3000)[0]


def main():
    torch.set_num_threads(1)
    keep_freed_memory()
    print_header("grid", "channels", "observations", "filter", "a cycle", "waits")
    sites = clustered_sites()
    for rows, columns, channels, observed, count in CASES:
        data = FieldsDataModule(drifting_fields(rows, columns, channels))
        network = Network(positions=sites, variables=[f"x{k}" for k in range(observed)], error=0.5)
        for kind in (EnKF, LETKF):
            size, seconds, waits = cycles(data, network, kind, count)
            case = f"{rows}×{columns} | {channels} | {size:,} | {kind.name}"
            print(f"| {case} | {seconds:.2f} s | {waits} |", flush=True)
    print(f"\n`isotach.analyse` takes {crowd():.2f} s for 10,000 observations in one cell.")


if __name__ == "__main__":
    main()
