"""One LETKF analysis by `isotach.analyse`, beside DAPPER's, and on large grids. Simulated fields.

python benchmarks/letkf.py

The first table is 73×144 with 100 members and 50% observed. DAPPER gets one process for each
core, and the difference from its float64 increment is relative to the largest. The second table
has 40 members and an error equal to the spread.
"""

import contextlib
import io
import multiprocessing
import time

import numpy as np
import torch
from analysis import problem
from timing import median_time, peak_gigabytes, print_header

import isotach
from isotach.assimilation.localization import gaspari_cohn
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid

CUTOFF_KM = 880  # about 50 observations a point
LARGE = [(181, 360), (361, 720), (721, 1440)]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def local_tapers(ensemble, table):
    sphere = Sphere(Grid(ensemble.lat.values, ensemble.lon.values))
    sites = sphere.positions(table.lat.values, table.lon.values)
    tapers = gaspari_cohn(sphere.distance(sphere.grid_positions(), sites), CUTOFF_KM).numpy()
    return [(np.flatnonzero(row), row[row > 0]) for row in tapers]


def dapper_part(points):
    """DAPPER's own local analyses, one for each point. Its tapers are ready, and not timed."""
    with contextlib.redirect_stdout(io.StringIO()):  # it greets with advice on plotting
        from dapper.da_methods.ensemble import local_analyses
    from dapper.tools.matrices import CovMat
    from threadpoolctl import threadpool_limits

    background, sites, table, tapers = SHARED
    with threadpool_limits(1):
        errors = CovMat(table.error.to_numpy() ** 2, "diag")
        errors.sym_sqrt_inv  # noqa: B018  (cached, so that it is not timed)
        start = time.perf_counter()
        arguments = background.copy(), background[:, sites], errors, table.value.to_numpy()
        analysis, _ = local_analyses(*arguments, points[:, None], lambda point: tapers[point[0]])
    return time.perf_counter() - start, analysis[:, points]


def beside_dapper(error):
    global SHARED
    ensemble, table, sites = problem(73, 144, 100, 0.5, error)
    ours, analysis = median_time(5, isotach.analyse, ensemble, table, "letkf", CUTOFF_KM, 0, DEVICE)
    background, tapers = ensemble.msl.values.reshape(100, -1), local_tapers(ensemble, table)
    SHARED, cores = (background, sites, table, tapers), torch.get_num_threads()
    parts = [np.arange(core, len(tapers), cores) for core in range(cores)]
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        seconds, results = zip(*pool.map(dapper_part, parts), strict=True)
    order, expected = np.concatenate(parts), np.hstack(results)
    miss = abs(analysis.msl.values.reshape(100, -1)[:, order] - expected).max()
    miss /= abs(expected - background[:, order]).max()
    near, theirs = np.mean([len(index) for index, _ in tapers]), max(seconds)
    print(
        f"| {error:g} | {near:.0f} | {ours:.2f} s | {theirs:.1f} s "
        f"| {theirs / ours:.1f}× | {miss:.0e} |"
    )


def large(rows, columns, method):
    ensemble, table, _ = problem(rows, columns, 40, 100_000 / (721 * 1440), 1)
    cutoff = 250 * 720 / (rows - 1)
    seconds, _ = median_time(1, isotach.analyse, ensemble, table, method, cutoff, 0, DEVICE)
    gigabytes = peak_gigabytes()
    return (
        f"| {rows}×{columns} | {len(table):,} | {method} | {seconds:.1f} s | {gigabytes:.1f} GB |"
    )


def main():
    print_header("error/spread", "observations a point", "Isotach", "DAPPER", "ratio", "difference")
    for error in (1, 0.1, 0.001):
        beside_dapper(error)
    print()
    print_header("grid", "observations", "method", "time", "peak memory of the process")
    cases = [(*grid, method) for method in ("letkf", "enkf") for grid in LARGE]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print(*pool.starmap(large, cases, chunksize=1), sep="\n")


if __name__ == "__main__":
    main()
