"""Time and peak memory as the input grows, each case in a new process, on random data.

python benchmarks/scale.py

The records are 181×360 with four variables, and train for 20 steps: the time is that of reading
them. The cycles are the run's own, without baselines or further forecasts.
"""

import contextlib
import io
import multiprocessing
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from timing import median_time, peak_gigabytes, print_header

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.unet import UNetForecaster
from isotach.workflows.assimilate import assimilate
from isotach.workflows.forecast import train_forecast
from isotach.workflows.run_folder import RunFolder

RANDOM = np.random.default_rng(0)


def write_reports(path, count):
    hours = pd.date_range("2000", periods=count // 40, freq="3h").strftime("%Y%m%d%H%M%S")
    columns = {"numer_sta": np.tile([f"07{k:03}" for k in range(40)], len(hours))}
    columns["date"] = np.repeat(hours, 40)
    spans = {
        "pmer": (99_000, 103_000),
        "t": (260, 300),
        "vv": (0, 5000),
        "ww": (0, 99),
        "rr3": (0, 9),
    }
    columns |= {name: RANDOM.integers(*span, count) for name, span in spans.items()}
    pd.DataFrame(columns).to_csv(
        path, index=False, compression={"method": "gzip", "compresslevel": 1}
    )


def write_record(path, gigabytes):
    block = RANDOM.normal(size=(100, 181, 360)).astype("f4")
    times = 100 * round(gigabytes * 1e9 / 4 / block.nbytes)
    axes = {"time": pd.date_range("2000", periods=times, freq="6h"), "lat": np.arange(-90.0, 91)}
    xr.Dataset(coords=axes | {"lon": np.arange(360.0)}).to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        for name in "abcd":
            field = file.createVariable(name, "f4", ("time", "lat", "lon"), fill_value=False)
            for start in range(0, times, 100):
                field[start : start + 100] = block
    return [str(axes["time"][k]) for k in (-60, -20)]


def read(path):
    opener = isotach.open_observations
    return median_time(1, opener, path)[0], ""


def train(path, val_from, test_from):
    data = FieldsDataModule(
        path, val_from=val_from, test_from=test_from, epoch_batches=20, memory_gb=1
    )
    options = {"trainer": {"max_epochs": 1}, "max_lead_hours": 6}
    return median_time(1, train_forecast, data, RunFolder(path.with_suffix("")), **options)[0], ""


def cycles(folder):
    from scipy.ndimage import gaussian_filter

    from isotach.assimilation.filters import EnKF
    from isotach.assimilation.networks import Network

    values = gaussian_filter(RANDOM.normal(size=(400, 73, 144)), (1, 1.5, 1.5), mode="wrap")
    axes = {"time": pd.date_range("2000", periods=400, freq="6h"), "lat": np.linspace(-90, 90, 73)}
    fields = xr.Dataset(
        {"x": (("time", "lat", "lon"), values)}, axes | {"lon": np.arange(144) * 2.5}
    )
    data, spent = FieldsDataModule(fields), []
    model = UNetForecaster(data.summary).eval()
    model.network.register_forward_pre_hook(lambda *_: spent.append(-time.perf_counter()))
    model.network.register_forward_hook(lambda *_: spent.append(time.perf_counter()))
    settings = {
        "filter": EnKF(100),
        "observations": Network(),
        "baselines": [],
        "max_lead_hours": 0,
    }
    seconds, _ = median_time(1, assimilate, model, data, RunFolder(folder), **settings)
    return seconds, f", {sum(spent) / seconds:.0%} of it in the network"


def measured(title, job, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        seconds, remark = job(*arguments)
    peak = peak_gigabytes()
    print(f"| {title} | {seconds:.1f} s{remark} | {peak:.1f} GB |", flush=True)


def in_new_process(*arguments):
    process = multiprocessing.get_context("spawn").Process(target=measured, args=arguments)
    process.start()
    process.join()


def main(folder):
    print_header("job", "time", "peak memory")
    in_new_process("60 cycles of 100 members at 73×144, 25% observed", cycles, folder / "cycles")
    for count in (130_000, 1_300_000):
        write_reports(path := folder / "synop.csv.gz", count)
        in_new_process(f"`open_observations`, {count:,} SYNOP reports", read, path)
    for gigabytes in (2, 20):
        dates = write_record(path := folder / f"record{gigabytes}.nc", gigabytes)
        in_new_process(f"training on a record of {gigabytes} GB", train, path, *dates)
        path.unlink()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
