"""Download public data into a folder, which is also the cache."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from isotach.data.downloads import archives
from isotach.data.downloads.era5 import ERA5_STORES, era5
from isotach.data.times import parse_date
from isotach.errors import InputError, require_choice


def fetch(
    source: str,
    out: str | PathLike[str],
    *,
    start: str,
    end: str,
    variables: Sequence[str] | None = None,
    stations: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    box: Sequence[float] | None = None,
    step_hours: int = 6,
    url: str | None = None,
) -> list[Path]:
    """The files that cover `start` to `end`: whole years, or for ERA5 whole months."""
    require_choice("source", source, ("ncep2", *ERA5_STORES, "asos"))
    require_choice("step_hours", step_hours, (1, 2, 3, 4, 6, 12, 24))
    first = pd.Timestamp(parse_date("start", start), unit="s")
    last = pd.Timestamp(
        parse_date("end", f"{end}-12-31" if str(end).isdigit() and len(str(end)) == 4 else end),
        unit="s",
    )
    if first > last:
        raise InputError(f"start={start} lies after end={end}.")
    wanted, kind = (stations, "stations") if source == "asos" else (variables, "variables")
    if not wanted:
        raise InputError(f"source={source} needs {kind}=[…].")
    names, folder = [str(name) for name in np.ravel(np.asarray(wanted))], Path(out).expanduser()
    if source in ERA5_STORES:
        store = url or ERA5_STORES[source]
        chosen = None if levels is None else np.ravel(np.asarray(levels)).tolist()
        files = era5(store, folder, first, last, names, chosen, box, step_hours)
    elif levels is not None or box is not None:
        raise InputError(
            f"source={source} comes in whole files. Use data.levels and data.box later."
        )
    else:
        archive, home = (
            (archives.asos, archives.IEM) if source == "asos" else (archives.ncep2, archives.PSL)
        )
        files = archive(url or home, folder, pd.period_range(first, last, freq="Y"), names)
    fetched = list(files)
    print(*fetched, sep="\n")
    return fetched
