"""ERA5 from its public Zarr stores, as a file for each month."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import dask
import pandas as pd
import xarray as xr

from isotach.data.downloads.transfer import is_cached, retried, without_login_of
from isotach.data.grids.coordinates import cut_box, standardize
from isotach.data.grids.totals import SUM, WINDOW, with_windows
from isotach.data.meaning import same_quantity
from isotach.data.times import span_text, to_seconds
from isotach.errors import InputError, listing, require_choice
from isotach.files import written_whole
from isotach.progress import say, tracked

ERA5_STORES = {
    "weatherbench2": "https://storage.googleapis.com/weatherbench2/datasets/era5/"
    "1959-2023_01_10-6h-240x121_equiangular_with_poles_conservative.zarr",
    "arco": "https://storage.googleapis.com/gcp-public-data-arco-era5/ar/"
    "full_37-1h-0p25deg-chunk-1.zarr-v3",
}
PRELIMINARY = "isotach_preliminary"  # an attribute of a file that must be fetched again
BYTES_AT_ONCE = 2**27  # of whole fields, since a store gives no less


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
    """The store's variables under the names that were asked for."""
    tag = hashlib.sha256(repr((url, variables, levels, box, step_hours)).encode()).hexdigest()[:6]
    months, whole = pd.period_range(start, end, freq="M"), None
    for month in tracked(months, "Fetching"):
        if not _is_final(file := out / f"era5.{tag}.{month}.nc", month):
            whole = _opened(url, variables) if whole is None else whole
            part = whole.sel(time=slice(month.start_time, month.end_time.floor("s")))
            part = part.isel(time=part.time.dt.hour.values % step_hours == 0)
            if not part.sizes["time"]:
                span = span_text(to_seconds(whole.time.values))
                problem = f"The store has no field in {month}; it runs from {span}."
                if month == months[0]:
                    raise InputError(problem)
                say(problem)
                return
            at_once = max(1, BYTES_AT_ONCE * part.sizes["time"] // part.nbytes)
            part = _marked(_cut(part, levels, box), month).chunk(time=at_once)
            retried(partial(_save, part, file), url)
        yield file


def _is_final(file: Path, month: pd.Period) -> bool:
    if not is_cached(file, month.end_time):
        return False
    with xr.open_dataset(file, engine="netcdf4") as saved:
        return PRELIMINARY not in saved.attrs


def _opened(url: str, variables: Sequence[str]) -> xr.Dataset:
    store = retried(partial(xr.open_zarr, url, chunks=None, consolidated=True), url)
    store = with_windows(store)
    if "total_precipitation" in store:  # hourly, at whatever step it is fetched
        store.total_precipitation.attrs |= {"cell_methods": SUM, WINDOW: 1.0}
    chosen = {name: store[_name_in(store, name)] for name in variables}
    fields = xr.Dataset(chosen, {"time": store.time}, store.attrs)
    # ARCO's time axis reaches far beyond its data. The last day counts whole.
    stop = store.attrs.get("valid_time_stop_era5t", store.attrs.get("valid_time_stop"))
    filled = fields.sel(time=slice(store.attrs.get("valid_time_start"), stop))
    return standardize(filled, without_login_of(url, url))


def _name_in(store: xr.Dataset, name: str) -> str:
    """Of two with one short name, such as z, that on levels comes first."""
    own = sorted(map(str, store.data_vars), key=lambda key: -store[key].ndim)
    found = [key for key in own if key == name]
    found += [key for key in own if same_quantity(key, name)]
    found += [key for key in own if store[key].attrs.get("short_name") == name]
    if not found:
        raise InputError(f"No variable {name!r}. Available: {listing(sorted(own))}.")
    return found[0]


def _cut(
    fields: xr.Dataset, levels: Sequence[float] | None, box: Sequence[float] | None
) -> xr.Dataset:
    if levels is not None and "level" in fields.dims:
        for level in levels:
            require_choice("level", level, fields.level.values.tolist())
        fields = fields.sel(level=list(levels))
    return fields if box is None else cut_box(fields, box)


def _marked(part: xr.Dataset, month: pd.Period) -> xr.Dataset:
    """After `valid_time_stop` comes ERA5T, which is replaced some months later."""
    stop = part.attrs.get("valid_time_stop")
    if stop is None or pd.Timestamp(stop) >= month.end_time.normalize():
        return part
    say(f"ERA5 is final only up to {stop}. The next fetch will get {month} again.")
    return part.assign_attrs({PRELIMINARY: f"after {stop}"})


def _save(part: xr.Dataset, file: Path) -> None:
    # Zarr fetches several chunks at a time by itself. More threads would multiply the memory.
    with written_whole(file) as scratch, dask.config.set(scheduler="synchronous"):
        part.drop_encoding().to_netcdf(scratch, engine="netcdf4")
        with xr.open_dataset(scratch, engine="netcdf4", chunks={"time": 8}) as saved:
            for name, field in saved.items():
                # Zarr reads a chunk that the server lacks as missing values.
                if field.isnull().all(["lat", "lon"]).any():
                    raise InputError(f"the store lacks some fields of {name}")
