"""NCEP Reanalysis 2, ERA5 and ASOS reports. Each yields a period's files, fetched or cached."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import xarray as xr

from isotach.data.downloads.transfer import download, is_cached, retried
from isotach.data.grids.coordinates import cut_box, standardize
from isotach.data.grids.fields import chunked, open_fields
from isotach.data.meaning import quantity
from isotach.errors import InputError, require_choice
from isotach.files import written_whole
from isotach.progress import tracked

PSL = "https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis2"
PSL_FILES = {
    **{name: f"pressure/{name}" for name in ("air", "uwnd", "vwnd", "hgt", "rhum", "omega")},
    "mslp": "surface/mslp",
    **{name: f"gaussian_grid/{name}.gauss" for name in ("air.2m", "uwnd.10m", "vwnd.10m")},
}
ERA5_STORES = {
    "weatherbench2": "https://storage.googleapis.com/weatherbench2/datasets/era5/"
    "1959-2023_01_10-6h-240x121_equiangular_with_poles_conservative.zarr",
    "arco": "https://storage.googleapis.com/gcp-public-data-arco-era5/ar/"
    "full_37-1h-0p25deg-chunk-1.zarr-v3",
}
IEM = "https://mesonet.agron.iastate.edu/cgi-bin/request/asos.py"
IEM_OPTIONS = {"data": "all", "tz": "Etc/UTC", "format": "onlycomma", "latlon": "yes"}


def ncep2(url: str, out: Path, years: pd.PeriodIndex, variables: Sequence[str]) -> Iterator[Path]:
    for name in variables:
        require_choice("variable", name, PSL_FILES)
    for year in years:
        for name in variables:
            remote = f"{PSL_FILES[name]}.{year}.nc"
            if not is_cached(file := out / Path(remote).name, year.end_time):
                download(f"{url}/{remote}", file, lambda path: open_fields(path).close())
            yield file


def asos(url: str, out: Path, years: pd.PeriodIndex, stations: Sequence[str]) -> Iterator[Path]:
    for station in stations:
        if not re.fullmatch("[A-Z0-9_]{3,4}", station):
            raise InputError(f"{station!r} is not a station's identifier, such as JFK or CYYZ.")
    for station in stations:
        files = [out / f"asos.{station}.{year}.csv" for year in years]
        for year, file in zip(years, files, strict=True):
            span = {"sts": f"{year}-01-01T00:00Z", "ets": f"{year + 1}-01-01T00:00Z"}
            kinds = {"missing": "M", "trace": "T", "report_type": [3, 4]}  # routine and special
            query = urlencode({"station": station} | span | IEM_OPTIONS | kinds, doseq=True)
            if not is_cached(file, year.end_time):
                download(f"{url}?{query}", file, _require_whole_table)
                if len(file.read_bytes().splitlines()) == 1:  # a year with no reports
                    file.unlink()
        if not any(file.exists() for file in files):
            raise InputError(
                f"The archive has no report of {station} from {years[0]} to {years[-1]}."
            )
        yield from (file for file in files if file.exists())


def _require_whole_table(file: Path) -> None:
    content = file.read_bytes()
    if not content.startswith(b"station,valid") or not content.endswith(b"\n"):
        raise InputError(f"the answer is not a whole table: {content[:80]!r}")


def era5(
    url: str,
    out: Path,
    start: pd.Timestamp,
    end: pd.Timestamp,
    variables: Sequence[str],
    levels: Sequence[float] | None,
    box: Sequence[float] | None,
    step_hours: int,
) -> Iterator[Path]:
    """A file for each month, of the store's variables under the names that were asked for."""
    tag = hashlib.sha256(repr((url, variables, levels, box, step_hours)).encode()).hexdigest()[:6]
    chosen = None
    for month in tracked(pd.period_range(start, end, freq="M"), "Fetching"):
        if not is_cached(file := out / f"era5.{tag}.{month}.nc", month.end_time):
            chosen = _selection(url, variables, levels, box) if chosen is None else chosen
            part = chosen.sel(time=slice(month.start_time, month.end_time.floor("s")))
            part = part.isel(time=part.time.dt.hour.values % step_hours == 0)
            if not part.sizes["time"]:
                raise InputError(f"The store has no field in {month}.")
            retried(partial(_save, part, file), url)
        yield file


def _selection(
    url: str, variables: Sequence[str], levels: Sequence[float] | None, box: Sequence[float] | None
) -> xr.Dataset:
    store = retried(partial(xr.open_zarr, url, chunks=None, consolidated=True), url)
    own = {quantity(str(k), {}, True): str(k) for k in store.data_vars}
    names = {}
    for name in variables:
        meaning = quantity(name, {}, True)
        names[own[meaning] if name not in store and meaning and meaning in own else name] = name
    for name in names:
        require_choice("variable", name, sorted(map(str, store.data_vars)))
    fields = standardize(store[list(names)].rename(names), url)
    if levels is not None and "level" in fields.dims:
        for level in levels:
            require_choice("level", level, fields.level.values.tolist())
        fields = fields.sel(level=list(levels))
    return fields if box is None else cut_box(fields, box)


def _save(part: xr.Dataset, file: Path) -> None:
    with written_whole(file) as scratch:
        part.map(chunked, keep_attrs=True).drop_encoding().to_netcdf(scratch, engine="netcdf4")
        with xr.open_dataset(scratch, engine="netcdf4") as saved:
            for name, field in saved.items():
                # Zarr reads a chunk that the server lacks as missing values.
                if chunked(field).isnull().all(["lat", "lon"]).any():
                    raise InputError(f"the store lacks some fields of {name}")
