"""What files were understood to hold, and what in them would stop a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.calendars import record_times
from isotach.data.grids.coordinates import plane_of, require_regular
from isotach.data.grids.fields import gridded_variables, on_own_times, static_variables
from isotach.data.grids.files import holds_fields
from isotach.data.grids.joining import left_out
from isotach.data.grids.source import open_domain
from isotach.data.grids.totals import WINDOW
from isotach.data.layout import Channel, Layout, kept_attributes, levels_of
from isotach.data.meaning import quantity
from isotach.data.plausibility import require_plausible
from isotach.data.splits import split_times
from isotach.data.state import PROGNOSTIC
from isotach.data.tables.dates import TIME_COLUMNS
from isotach.data.tables.observations import checked, is_observation_table, read_observation_table
from isotach.data.tables.reports import open_observations, open_places
from isotach.data.tables.sheets import column_names
from isotach.data.times import HOUR, MONTH, date_text, span_text, time_step, to_seconds
from isotach.errors import InputError, listing
from isotach.paths import Source, find_files

BYTES_TO_READ = 2**28  # of larger data, evenly spaced times are looked at


@dataclass
class Inspection:
    facts: dict[str, str] = field(default_factory=dict)
    variables: list[dict[str, str]] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    @contextmanager
    def noting_obstacles(self, job: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if (obstacle := f"{job}{error}") not in self.obstacles:
                self.obstacles.append(obstacle)


def inspect(
    path: Source, stations: Source | None = None, utc_offset: float | None = None, **domain: Any
) -> Inspection:
    """`domain` is what `open_domain` takes."""
    found, first = Inspection(), find_files(path)[0]
    if holds_fields(first):
        _fields(found, open_domain(path, **domain), domain.get("variables"))
    elif is_observation_table(path):
        _observations(found, read_observation_table(path, utc_offset or 0))
    elif any(word in name for name in column_names(first) for word in (*TIME_COLUMNS, "valid")):
        _reports(found, open_observations(path, stations, utc_offset))
    else:
        places = open_places(path)
        found.facts = {"Kind": "positions", "Sites": f"{len(places):,}, {_area(places)}"}
    return found


def _fields(found: Inspection, fields: xr.Dataset, chosen: list[str] | None) -> None:
    plane = plane_of(fields)
    maps = [str(name) for name, x in fields.data_vars.items() if set(plane) <= set(x.dims)]
    maps = [name for name in maps if chosen is None or name in np.ravel(chosen)]
    shape = "×".join(str(fields.sizes[dim]) for dim in plane if dim != "sample")
    found.facts = {"Kind": _kind(fields), "Grid": f"{shape} points, {_area(fields)}"}
    if "lead" in fields.dims:
        hours = fields.lead.values / np.timedelta64(1, "h")
        found.facts["Leads"] = f"{len(hours)}, {hours.min():g} to {hours.max():g} h"
    if "reference_time" in fields.coords:
        found.facts["Starts"] = _span(to_seconds(np.unique(fields.reference_time)))
    for dim in fields.sizes.keys() - {"time", "lead", "reference_time", "level", *plane}:
        if any(dim in fields[name].dims for name in maps):
            found.facts[f"Along {dim}"] = listing(fields[dim].values, 8)
    if "sample" in fields.dims:
        found.facts["Samples"] = f"{fields.sizes['sample']:,}"
    else:
        _series(found, fields, chosen)
    share = min(1, BYTES_TO_READ / max(1, sum(fields[name].nbytes for name in maps)))
    if share < 1:
        found.facts["Values"] = "read at evenly spaced times, not at all of them"
    found.variables = [_variable(found, fields, name, share) for name in maps]
    found.facts |= {f"Left out, {name}": why for name, why in left_out(fields).items()}


def _kind(fields: xr.Dataset) -> str:
    if "sample" in fields.dims:
        return "paired samples"
    if "reference_time" in fields.coords and not fields.reference_time.ndim:
        return "one model run"
    return "model runs" if "lead" in fields.dims else "fields"


def _series(found: Inspection, fields: xr.Dataset, chosen: list[str] | None) -> None:
    """The steps by which training would take these fields."""
    with found.noting_obstacles("Training: "):
        require_regular(fields)
        Layout.of(fields, chosen)
    with found.noting_obstacles("Training: "):
        times = record_times(fields)
        found.facts["Times"] = _span(times)
        if isinstance(clock := fields.indexes["time"], xr.CFTimeIndex):
            found.facts["Calendar"] = f"{clock.calendar}, spread over the real year"
        times = record_times(on_own_times(fields, chosen or gridded_variables(fields)))
        step = time_step(times)
        found.facts["Step"] = "a month" if step == MONTH else f"{step / HOUR:g} h"
        before = times[:-1][np.diff(times) > step]
        found.facts["Gaps"] = listing((f"after {date_text(time)}" for time in before), 5)
        split_times(times)


def _variable(found: Inspection, fields: xr.Dataset, name: str, share: float) -> dict[str, str]:
    array, plane = on_own_times(fields, [name])[name], plane_of(fields)
    attrs, levels = kept_attributes(array), levels_of(array)
    if levels != [None]:
        array = array.sel(level=levels)
    elif "level" in array.coords and not array.level.ndim:
        levels = [array.level.item()]
    row = {
        "variable": name,
        "role": "static" if name in static_variables(fields) else PROGNOSTIC,
        "meaning": _meaning(name, attrs, levels != [None]),
        "units": attrs.get("units", "not stated"),
        "levels": "" if levels == [None] else _levels(levels, array.level.attrs.get("units", "")),
        "times": str(array.sizes.get("time", array.sizes.get("lead", ""))),
    }
    others = [dim for dim in array.dims if dim not in plane or dim == "sample"]
    for dim in others:  # the share is taken along time first
        count = max(1, int(share * array.sizes[dim]))
        share *= array.sizes[dim] / count
        array = array.isel(
            {dim: np.linspace(0, array.sizes[dim] - 1, min(count, array.sizes[dim])).astype(int)}
        )
    with found.noting_obstacles():
        array = array.compute()
        row |= _values(array.values.reshape(-1, int(np.prod(array.shape[len(others) :]))))
        if set(others) <= {"time", "level"} and len(plane) == 2:
            _require_plausible(array, Channel(name, None, name, attrs))
    return row


def _meaning(name: str, attrs: dict[str, str], on_level: bool) -> str:
    meaning = quantity(name, attrs, on_level) or attrs.get("long_name", "")
    return f"{meaning} over {float(attrs[WINDOW]):g} h".strip() if WINDOW in attrs else meaning


def _levels(levels: list[Any], units: str) -> str:
    if len(levels) > 4:
        return f"{len(levels)} from {min(levels):g} to {max(levels):g} {units}".strip()
    return f"{listing(f'{level:g}' for level in levels)} {units}".strip()


def _values(maps: np.ndarray) -> dict[str, str]:
    """Of (map, point). A map that is wholly missing is a gap, and other missing points a mask."""
    missing = pd.isna(maps)
    empty = missing.all(1)
    masked, always = missing[~empty].any(0), missing[~empty].all(0)
    notes = [f"{empty.sum()} empty maps"] * bool(empty.any())
    if masked.any():
        notes.append(
            f"a mask on {masked.sum():,} of {masked.size:,} points"
            + ", changing" * bool((masked != always).any())
        )
    return {"range": _range(maps[~missing]), "missing": "; ".join(notes)}


def _require_plausible(array: xr.DataArray, channel: Channel) -> None:
    times = record_times(array.to_dataset()) if "time" in array.dims else None
    values = array.values.reshape(array.sizes.get("time", 1), -1, *array.shape[-2:])
    channels = [channel] * values.shape[1]
    require_plausible(values, channels, array.lat.values, array.lon.values, times)


def _observations(found: Inspection, table: pd.DataFrame) -> None:
    found.facts = {"Kind": "observations for the filter"} | _rows(table)
    with found.noting_obstacles():
        aside = checked(table).attrs["set_aside"]
        found.facts["Set aside"] = listing(f"{count} {reason}" for reason, count in aside.items())
    units = table["units"].fillna("the model's") if "units" in table else "the model's"
    for (name, unit), rows in table.assign(units=units).groupby(["variable", "units"]):
        levels = sorted(rows["level"].dropna().unique())
        row = {"variable": name, "units": unit, "levels": _levels(levels, "") if levels else ""}
        found.variables.append(row | _count_and_range(rows["value"]))


def _reports(found: Inspection, reports: pd.DataFrame) -> None:
    found.facts = {"Kind": "station reports", "Stations": f"{reports.station.nunique():,}"}
    found.facts |= _rows(reports)
    aside = reports.attrs["set_aside"]
    found.facts["Set aside"] = listing(f"{count} of {what}" for what, count in aside.items())
    if reports.lat.isna().all():
        found.obstacles.append("The reports have no positions. Give a list of stations.")
    for name, column in reports.drop(columns=["station", "time", "lat", "lon"]).items():
        if column.notna().any():
            found.variables.append({"variable": name} | _count_and_range(column))


def _rows(table: pd.DataFrame) -> dict[str, str]:
    times = _span(to_seconds(np.unique(table["time"])))
    return {"Rows": f"{len(table):,}", "Times (UTC)": times, "Area": _area(table)}


def _count_and_range(column: pd.Series) -> dict[str, str]:
    return {"values": f"{column.count():,}", "range": _range(column.dropna().to_numpy(float))}


def _span(times: np.ndarray) -> str:
    return date_text(times[0]) if len(times) == 1 else f"{len(times):,}, {span_text(times)}"


def _area(places: xr.Dataset | pd.DataFrame) -> str:
    lat, lon = (_range(x[np.isfinite(x)]) for x in (places.lat.values, places.lon.values))
    return f"latitude {lat}, longitude {lon}" if lat else "not stated"


def _range(values: np.ndarray) -> str:
    return (
        f"{values.min():g} to {values.max():g}"
        if values.size and values.dtype.kind in "fiu"
        else ""
    )
