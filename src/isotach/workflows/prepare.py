"""Pair a Digital Typhoon archive with gridded fields."""

import glob
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.grids.fields import open_fields
from isotach.data.pairs.samples import SMALLEST_SIDE
from isotach.data.typhoon.archive import find_storms
from isotach.data.typhoon.images import INFRARED, TAIWAN, box_cells
from isotach.data.typhoon.pairing import Pairing, Regridded
from isotach.errors import (
    InputError,
    listing,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.files import written_whole
from isotach.paths import Source, find_files
from isotach.progress import tracked
from isotach.report.maps import map_rows
from isotach.report.page import Cell, Report, Table
from isotach.runs.inputs import patterns_of
from isotach.workflows.run_folder import RunFolder, write_netcdf

PAPER_TARGETS = ["u10", "v10", "sp", "t2m"]


def prepare(
    archive: Source,
    era5: Source,
    run: RunFolder,
    *,
    box: Sequence[float] = TAIWAN,
    size: int = 64,
    variables: Sequence[str] | None = None,
    storms: Sequence[str] | None = None,
    margin: float = 0,
    min_coverage: float = 0.5,
    pixel_km: float | None = None,
    channel: str = "1",
) -> Path:
    """Write `pairs.nc` and `dropped.csv`. A resumed run keeps its finished storms."""
    require_count("size", size, least=SMALLEST_SIDE)
    require_between("margin", margin, 0, 20)
    require_between("min_coverage", min_coverage, 0, 1)
    if pixel_km is not None:
        require_positive("pixel_km", pixel_km)
    if run.path.suffix == ".nc":
        raise InputError(f"out={run.path} must be a folder; pairs.nc is written into it.")
    run.keep(era5, _archive_files(archive))
    grid, fields = box_cells(box, size), open_fields(era5)
    if variables is None and set(PAPER_TARGETS) <= set(fields):
        variables = PAPER_TARGETS
    pairing = Pairing(grid, Regridded(fields, variables, grid), margin, min_coverage, pixel_km)
    found = {storm.name: storm for storm in find_storms(archive, channel)}
    names = list(found) if storms is None else [str(name) for name in np.ravel(np.asarray(storms))]
    for name in names:
        require_choice("storm", name, found)
    selected = [pairing.select(found[name]) for name in tracked(names, "Selecting")]
    _require_some(pd.concat(selected), grid.area_text)

    run.start({"Box": f"{grid.area_text}, {size}×{size}"}, results=["pairs.nc", "dropped.csv"])
    settings = repr((box, size, variables, min_coverage, pixel_km, _stamps(find_files(era5))))
    folder, frames, parts = run.progress, [], []
    for chosen in tracked(selected, "Pairing"):
        wanted = chosen[chosen.reason == ""]
        if len(wanted):
            key = settings + wanted.to_csv() + _stamps(wanted.file)
            stem = folder / hashlib.sha256(key.encode()).hexdigest()[:24]
            chosen = chosen.assign(reason=_paired_once(pairing, chosen, stem))
            parts += [part for part in [stem.with_suffix(".nc")] if part.exists()]
        frames.append(chosen)
    every = pd.concat(frames, ignore_index=True)
    _require_some(every, grid.area_text)
    path = run.join_parts("pairs.nc", parts, "sample")
    dropped = every[every.reason != ""].astype({"file": str})
    run.write_table("dropped.csv", dropped[["storm_id", "time", "file", "reason"]])
    print(f"Pairs: {path.resolve()}")
    run.finish(_report(every, path, pairing))
    return path


def _archive_files(archive: Source) -> list[str]:
    """Not the whole folder, which may also hold other things, and even the run."""
    kinds = "*.h5", "metadata/*.csv", "jma/*.tsv"
    folders = [glob.escape(str(path)) for path in find_files(archive) if path.is_dir()]
    return [f"{folder}/**/{kind}" for folder in folders for kind in kinds] or list(
        patterns_of(archive)
    )


def _stamps(files: Sequence[Path]) -> str:
    return repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _paired_once(pairing: Pairing, frames: pd.DataFrame, stem: Path) -> pd.Series:
    """The reasons are written last, so they mark a storm as finished."""
    marker = stem.with_suffix(".parquet")
    if not marker.exists():
        pairs, paired = pairing.pair(frames)
        if pairs is not None:
            write_netcdf(pairs, stem.with_suffix(".nc"))
        with written_whole(marker) as scratch:
            paired.loc[frames.reason == "", ["reason"]].to_parquet(scratch)
    return pd.read_parquet(marker).reason.combine_first(frames.reason)


def _require_some(frames: pd.DataFrame, area: str) -> None:
    if (frames.reason != "").all():
        counts = listing(f"{why} ({n})" for why, n in frames.reason.value_counts().items())
        raise InputError(f"No image can be paired for the box {area}: {counts}.")


def _report(frames: pd.DataFrame, path: Path, pairing: Pairing) -> Report:
    report = Report("Paired images", False, {"Box": str(pairing.grid)}, resampling="")
    fates = frames.replace({"reason": {"": "paired"}}).groupby("reason").storm_id
    rows = [[Cell(str(x)) for x in (why, len(own), own.nunique())] for why, own in fates]
    report.tables.append(Table("What became of the images", ["", "images", "storms"], rows))
    with xr.open_dataset(path) as pairs:
        first = pairs.isel(sample=0)
        for name in [name for name in first if first[name].ndim == 2 and name != INFRARED][:4]:
            maps = {f"input {INFRARED}": first[INFRARED].values, str(name): first[name].values}
            figure = map_rows(pairing.grid, [maps], first[name].attrs.get("units", ""))
            report.add_figure(f"The first pair: {name}", figure)
    return report
