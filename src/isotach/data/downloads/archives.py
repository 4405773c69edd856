"""NCEP Reanalysis 2 and ASOS reports. Each yields a period's files, fetched or cached."""

import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd

from isotach.data.downloads.transfer import download, extended, is_cached
from isotach.data.grids.fields import open_fields
from isotach.errors import InputError, require_choice

PSL = "https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis2"
PSL_FILES = {
    **{name: f"pressure/{name}" for name in ("air", "uwnd", "vwnd", "hgt", "rhum", "omega")},
    "mslp": "surface/mslp",
    **{name: f"gaussian_grid/{name}.gauss" for name in ("air.2m", "uwnd.10m", "vwnd.10m")},
}
IEM = "https://mesonet.agron.iastate.edu/cgi-bin/request/asos.py"
IEM_PAUSE = 1.0  # seconds; the service allows one request a second
IEM_OPTIONS = {"data": "all", "tz": "Etc/UTC", "format": "onlycomma", "latlon": "yes"}


def ncep2(url: str, out: Path, years: pd.PeriodIndex, variables: Sequence[str]) -> Iterator[Path]:
    for name in variables:
        require_choice("variable", name, PSL_FILES)
    for year in years:
        for name in variables:
            remote = f"{PSL_FILES[name]}.{year}.nc"
            if not is_cached(file := out / Path(remote).name, year.end_time):
                download(extended(url, remote), file, lambda path: open_fields(path).close())
            yield file


def asos(url: str, out: Path, years: pd.PeriodIndex, stations: Sequence[str]) -> Iterator[Path]:
    for station in stations:
        if not re.fullmatch("[A-Z0-9_]{3,4}", station):
            raise InputError(f"{station!r} is not a station's identifier, such as JFK or CYYZ.")
    answered = -IEM_PAUSE
    for station in stations:
        files = [out / f"asos.{station}.{year}.csv" for year in years]
        for year, file in zip(years, files, strict=True):
            span = {"sts": f"{year}-01-01T00:00Z", "ets": f"{year + 1}-01-01T00:00Z"}
            kinds = {"missing": "M", "trace": "T", "report_type": [3, 4]}  # routine and special
            query = urlencode({"station": station} | span | IEM_OPTIONS | kinds, doseq=True)
            if not is_cached(file, year.end_time):
                time.sleep(max(0, answered + IEM_PAUSE - time.monotonic()))
                download(extended(url, query=query), file, _require_whole_table)
                answered = time.monotonic()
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
