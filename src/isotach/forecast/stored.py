"""Someone else's forecasts, read from a file and put on the grid of the truth."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.ensembles import members_in
from isotach.data.grids.coordinates import plane_of
from isotach.data.grids.fields import Contents, FieldSource, on_own_times
from isotach.data.grids.joining import joined, told_apart
from isotach.data.grids.regridding import regridded
from isotach.data.grids.tiles import Tile
from isotach.data.grids.totals import SUM, WINDOW, window_of
from isotach.data.layout import Channel, Layout
from isotach.data.meaning import ecmwf_units, quantity
from isotach.data.plausibility import require_plausible
from isotach.data.times import HOUR, date_text, to_seconds
from isotach.data.translation import in_terms_of, name_in
from isotach.errors import InputError, listing
from isotach.geo.filling import fill_holes


class StoredForecast:
    """`source` is one model run, or several over `reference_time` and `lead`."""

    def __init__(self, name: str, source: FieldSource, truth: FieldsDataModule) -> None:
        self.name, self.layout = name, truth.layout
        self.masked = list(truth.state.masks)  # another model draws their coasts otherwise
        fields, names = _runs(source, truth)
        own = list(dict.fromkeys(names.values()))
        self.fields = regridded(on_own_times(fields, own)[own], self.layout.grid)
        self.starts = to_seconds(self.fields.reference_time.values)
        self.leads = _seconds(self.fields.lead.values)
        self.members = self.fields.sizes.get("member", 1)
        for variable, own_name in names.items():
            self._state_units(variable, own_name, truth)
        self._one(0, 0, self.layout)  # other levels or units fail before the long work

    def _state_units(self, variable: str, name: str, truth: FieldsDataModule) -> None:
        """Machine-learning models state no units. A guess must give values of the truth's size."""
        attrs, stated = self.fields[name].attrs, truth.units or {}
        if name in stated and name not in truth.record.fields:
            attrs["units"] = stated[name]
        channels = self.layout.channels
        number = next(k for k, channel in enumerate(channels) if channel.variable == variable)
        if attrs.get("units") or not channels[number].units:
            return
        observed = truth.record[_spread(len(truth.record.times))][:, number].numpy()
        tolerance = 30 if _is_total(channels[number]) else 4  # rain comes and goes
        layout = replace(self.layout, channels=(channels[number],))
        for guess in filter(None, (stated.get(variable), ecmwf_units(name), layout.units[0])):
            attrs["units"] = guess
            with suppress(InputError):
                forecast = [self._one(0, lead, layout) for lead in _spread(len(self.leads))]
                sizes = [np.sqrt(np.nanmean(np.square(x))) for x in (forecast, observed)]
                if max(sizes) <= tolerance * min(sizes):
                    return
        self._one(0, 0, layout)  # in case the cause is another
        raise InputError(
            f"{self.name} states no units for {name}, and its values are not the size of the "
            f"data's. State them, as in 'data.units={{{name}:\"{layout.units[0]}\"}}'."
        )

    def _one(self, start: int, lead: int, layout: Layout) -> np.ndarray:
        """(member, channel, lat, lon)."""
        chosen = self.fields.isel(reference_time=start, lead=[lead]).rename(lead="time")
        chosen = in_terms_of(layout, chosen)[layout.variables]
        if "member" not in chosen.dims:
            return layout.stack(chosen)
        members = chosen.isel(time=0, drop=True).map(_for_each_member, members=chosen.member)
        return layout.stack(members)

    def at(self, starts: np.ndarray, lead: int) -> Tensor:
        """(member, start, channel, lat, lon), for starts and a lead, in seconds, of the file."""
        column = int(np.flatnonzero(self.leads == lead)[0])
        rows = [int(np.flatnonzero(self.starts == start)[0]) for start in starts]
        values = np.concatenate([self._one(row, column, self.layout) for row in rows])
        starts, grid = starts.repeat(self.members), self.layout.grid
        require_plausible(values, self.layout.channels, grid.lat, grid.lon, starts + lead)
        missing = np.isnan(values)
        missing[:, self.masked] = missing[:, self.masked].all((2, 3), keepdims=True)
        if missing.any():
            when = date_text(starts[missing.any((1, 2, 3)).argmax()])
            raise InputError(f"{self.name} has missing values {lead / HOUR:g} h after {when}.")
        return fill_holes(torch.from_numpy(values)).unflatten(0, (len(rows), -1)).transpose(0, 1)


def _for_each_member(field: xr.DataArray, members: xr.DataArray) -> xr.DataArray:
    whole = field if "member" in field.dims else field.expand_dims(member=members.values)
    return whole.transpose("member", ...)


def _runs(source: FieldSource, truth: FieldsDataModule) -> tuple[xr.Dataset, dict[str, str]]:
    """The runs, with totals over the truth's windows, and their name for each of its variables."""
    contents = Contents.of(source)
    contents.parts = [(members_in(part), name) for part, name in contents.parts]
    tiles, channels = contents.tiles(), truth.layout.channels
    fields = joined(tiles, truth.layout.variables, as_runs=True)
    if not {"reference_time", "lead"} <= set(fields.dims):
        raise InputError(
            "A forecast needs its reference time, and its leads or valid times. "
            f"This one has: {listing(fields.coords)}."
        )
    names = {channel.variable: name_in(fields, channel) for channel in channels}
    for name in names.values():
        known = {"reference_time", "lead", "member", "level", *plane_of(fields)}
        if extra := set(fields[name].dims) - known:
            raise InputError(f"The forecast's {name} also runs over {listing(extra)}.")
    windows = {
        names[channel.variable]: _window(channel, truth)
        for channel in channels
        if _is_total(channel) or fields[names[channel.variable]].attrs.get("cell_methods") == SUM
    }
    if windows:
        tiles = list(_with_windows(told_apart(tiles), fields, windows))
        fields = joined(tiles, list(names.values()), as_runs=True, windows=windows)
    return fields, names


def _window(channel: Channel, truth: FieldsDataModule) -> int:
    """A total that states no window covers one step of its file, unless it comes from GRIB."""
    is_converted = truth.record.fields[channel.variable].attrs.get("GRIB_stepType") == "accum"
    if is_converted and truth.step > HOUR and window_of(channel.attrs) is None:
        raise InputError(
            f"The data's {channel.variable} does not say how many hours each total covers; ERA5's "
            f"cover one, at any step. Give it the attribute {WINDOW}, or use the GRIB file."
        )
    return window_of(channel.attrs) or truth.step


def _with_windows(
    variables: Mapping[str, list[Tile]], fields: xr.Dataset, windows: Mapping[str, int]
) -> Iterator[Tile]:
    leads = _seconds(fields.lead.values)
    for name, tiles in variables.items():
        if name not in windows or tiles[0].window is not None:
            yield from tiles
            continue
        stated = window_of(fields[name].attrs)
        steps = leads if _never_falls(fields[name]) else np.diff(leads, prepend=0)
        by_lead = dict(zip(leads, steps, strict=True))
        for part in (part for tile in tiles for part in tile.along("lead")):
            yield replace(part, window=stated or int(by_lead[_seconds(part.labels["lead"])[0]]))


def _never_falls(total: xr.DataArray) -> bool:
    """The sign of a total since the start of the run, in a file that does not say so."""
    others = {dim: 0 for dim in ("reference_time", "member") if dim in total.dims}
    values = total.isel(others | {"lead": slice(12)}).values
    rises, rounding = np.diff(values, axis=0), 1e-3 * np.nanmax(abs(values), initial=0)
    return bool((rises[1:] > rounding).any() and not (rises < -rounding).any())


def _is_total(channel: Channel) -> bool:
    is_rain = quantity(channel.variable, channel.attrs, False) == "precipitation"
    return is_rain or window_of(channel.attrs) is not None


def _seconds(leads: np.ndarray) -> np.ndarray:
    return leads.astype("timedelta64[s]").astype(np.int64)


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, 8).astype(int))
