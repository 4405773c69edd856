"""Opening one variable of a 500 MB GRIB file beside cfgrib, and cutting a box from a long store.

python benchmarks/reading.py

Each row is the median CPU time of five fresh processes, after their imports. A first opening has no
index yet. The store has WeatherBench 2's shape: 93,544 times, and longitude before latitude.
"""

import os
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import cfgrib  # noqa: F401  (imported before the clock starts)
import eccodes
import numpy as np
import xarray as xr
from timing import peak_gigabytes, print_header

from isotach.data.grids.source import open_domain
from isotach.workflows.fetch import fetch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from grid_stores import weatherbench_store

NAMES = ("t", "u", "v", "gh", "r", "q", "w", "absv", "clwmr", "icmr")
# Degrees, levels and steps: one time of a fine model, and a long run of a coarse one.
GRIB_FILES = (0.25, 24, 1), (1, 13, 30)
BOX = [30, 60, -15, 15]


def write_grib(file, spacing, levels, steps):
    rows, columns = round(180 / spacing) + 1, round(360 / spacing)
    handle = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
    keys = {"Ni": columns, "Nj": rows, "bitsPerValue": 16}
    keys |= {"latitudeOfFirstGridPointInDegrees": 90, "latitudeOfLastGridPointInDegrees": -90}
    keys |= {
        "longitudeOfFirstGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 360 - spacing,
    }
    keys |= {"iDirectionIncrementInDegrees": spacing, "jDirectionIncrementInDegrees": spacing}
    eccodes.codes_set_key_vals(handle, keys)
    eccodes.codes_set_values(handle, np.random.default_rng(0).normal(size=rows * columns))
    with file.open("wb") as stream:
        for step, name, level in np.ndindex(steps, len(NAMES), levels):
            keys = {"shortName": NAMES[name], "level": 1000 - 25 * level, "step": 6 * step}
            eccodes.codes_set_key_vals(handle, keys)
            eccodes.codes_write(handle, stream)


def by_isotach(file, cache):
    return open_domain(file, ["t"]).t.sel(level=1000).values


def by_cfgrib(file, cache):
    options = {"filter_by_keys": {"shortName": "t"}, "indexpath": f"{cache}/{{short_hash}}.idx"}
    return xr.open_dataset(file, engine="cfgrib", **options).t.sel(isobaricInhPa=1000).values


def local_box(store, cache):
    return open_domain(store, box=BOX).temperature.sel(time="1959-01", level=500).values


def fetched_box(store, cache):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=store)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        month = {"start": "1959-01-01", "end": "1959-01-31", "variables": ["t"], "levels": [500]}
        fetch(
            "weatherbench2", cache, box=BOX, url=f"http://127.0.0.1:{server.server_port}", **month
        )
        server.shutdown()


def measured(job, path, cache):
    """Seconds of CPU, and the peak in GB."""
    settings = os.environ | {"XDG_CACHE_HOME": cache, "no_proxy": "127.0.0.1"}
    command = [sys.executable, __file__, job.__name__, path, cache]
    return [float(x) for x in subprocess.check_output(command, env=settings).split()[-2:]]


def first_and_again(job, path):
    with TemporaryDirectory() as cache:
        return [measured(job, path, cache)[0] for _ in range(2)]


def main(folder):
    print_header("GRIB file", "opening", "Isotach", "cfgrib with a filter")
    for spacing, levels, steps in GRIB_FILES:
        write_grib(file := folder / "f.grib2", spacing, levels, steps)
        runs = [[first_and_again(job, file) for job in (by_isotach, by_cfgrib)] for _ in range(5)]
        title = f"{file.stat().st_size / 1e6:.0f} MB, {len(NAMES) * levels * steps:,} messages"
        for opening, (ours, theirs) in zip(("first", "again"), np.median(runs, 0).T, strict=True):
            print(f"| {title} | {opening} | {ours:.2f} s | {theirs:.2f} s |", flush=True)
    weatherbench_store(store := folder / "era5.zarr", written=128)
    print()
    print_header("a month of one level in a box", "CPU time", "peak memory")
    for title, job in {"local store": local_box, "`isotach fetch`": fetched_box}.items():
        with TemporaryDirectory() as cache:
            seconds, peak = measured(job, store, cache)
        print(f"| {title} | {seconds:.1f} s | {peak:.2f} GB |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        xr.backends.list_engines()
        started = time.process_time()
        globals()[sys.argv[1]](*sys.argv[2:])
        print(time.process_time() - started, peak_gigabytes())
    else:
        with TemporaryDirectory() as scratch:
            main(Path(scratch))
