"""The same jobs on the machine's CPU and on its GPU, with simulated fields.

python benchmarks/gpu.py

Each time is a median after a first call, and includes moving the data to the GPU and the result
back. The difference is the largest between the two devices' results, over the largest increment
or change. A cycle has 20 members, 721 clustered sites and no network, and a forecast has 20
members and four steps. Training is by a plain Trainer, with each device's own batch size.
"""

import time
import warnings

import numpy as np
import torch
from analysis import problem
from cycle import clustered_sites, cycles, drifting_fields
from lightning import Callback
from timing import median_time, print_header

import isotach
from isotach.assimilation.filters import LETKF, EnKF
from isotach.assimilation.networks import Network
from isotach.data.datamodule import FieldsDataModule
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.forecast.unet import UNetForecaster
from isotach.memory import keep_freed_memory
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.runs.trainer import quiet_trainer

DEVICES = "cpu", "cuda"
ANALYSES = [(73, 144, 100, 0.5, 880), (361, 720, 40, 0.1, 500)]  # members, observed, cutoff


def row(job, seconds, difference=None):
    cells = [f"{1000 * x:.3g} ms" if x < 1 else f"{x:.2f} s" for x in seconds]
    cells += [f"{seconds[0] / seconds[1]:.1f}×", "" if difference is None else f"{difference:.0e}"]
    print(f"| {job} | {' | '.join(cells)} |", flush=True)


def on_both(job, function, before=None):
    seconds, results = zip(*(median_time(3, function, x) for x in DEVICES), strict=True)
    if before is None:
        return row(job, seconds)
    row(job, seconds, abs(results[0] - results[1]).max() / abs(results[0] - before).max())


def analysis(method, rows, columns, members, share, cutoff):
    ensemble, table, _ = problem(rows, columns, members, share, 1)
    on_both(
        f"`{method}`, {rows}×{columns}, {members} members, {len(table):,} observations",
        lambda device: isotach.analyse(ensemble, table, method, cutoff, 0, device).msl.values,
        ensemble.msl.values,
    )


def cycle(kind, data, observed):
    names = [f"x{k}" for k in range(observed)]
    network = Network(positions=clustered_sites(), variables=names, error=0.5)
    seconds = [cycles(data, network, kind, 2, device)[1] for device in DEVICES]
    row(f"a cycle of `{kind.name}`, {size_of(data)}", seconds)


def size_of(data):
    return "{1}×{2}, {0} channels".format(*data.layout.shape)


class BatchTimes(Callback):
    def __init__(self):
        self.ends = []

    def on_train_batch_end(self, trainer, module, outputs, *_):
        outputs["loss"].item()  # waits for the device
        self.ends.append(time.perf_counter())


def training(job, kind, data, batches):
    """The mean over all of its stages. A first training lets the GPU plan for each shape."""
    seconds = []
    for device in ("cuda", *DEVICES):
        model, clock = kind(data.summary), BatchTimes()
        options = {"accelerator": device, "max_steps": batches, "limit_val_batches": 0}
        with quiet_trainer(options, job, callbacks=[clock]) as trainer:
            trainer.fit(model, datamodule=data)
        seconds.append(np.diff(clock.ends)[2:].mean() / data.batch_size)
    row(f"training {job}, a sample", seconds[1:])
    return model.eval()


@torch.no_grad()
def forecast(model, data):
    state = data.record.states(np.array([5]), model.history, data.step)
    start = torch.from_numpy(data.record.times[5:6])

    def members(device):
        steps = model.to(device).ensemble_rollout(state.to(device), start.to(device), 4, 20)
        return list(steps)[-1].cpu()

    on_both(f"a forecast, {size_of(data)}", members, state[:, : model.channels])


def retrieval():
    data = PairsDataModule()
    model = training("`cddpm`, 64×64", DistilledDiffusion, data, 40)
    images = next(data.pairs("val").blocks(32)).inputs
    job = f"`cddpm`, {len(images)} images with 32 members"
    on_both(job, lambda device: model.to(device)(images.to(device), 32).cpu())


def som():
    samples = drifting_fields(16, 24, 200, times=400).to_dataarray().values.reshape(-1, 384)
    job = f"a 20×20 self-organizing map of {len(samples):,} fields"
    on_both(job, lambda device: isotach.SOM(20, 20, device=device).fit(samples).prototypes)


def main():
    warnings.simplefilter("ignore", UserWarning)
    keep_freed_memory()
    print_header("job", "CPU", "GPU", "ratio", "difference")
    for case in ANALYSES:
        for method in ("enkf", "letkf"):
            analysis(method, *case)
    records = [FieldsDataModule(drifting_fields(*x, 160)) for x in ((32, 64, 11), (181, 360, 8))]
    for data in records:
        for kind in (EnKF, LETKF):
            cycle(kind, data, 7)
    for data, batches in zip(records, (30, 10), strict=True):
        forecast(training(f"`unet`, {size_of(data)}", UNetForecaster, data, batches), data)
    retrieval()
    som()


if __name__ == "__main__":
    main()
