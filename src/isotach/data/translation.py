"""Meet a trained model's variables in data that has other names, units or level units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from isotach.data.grids.fields import chunked
from isotach.data.layout import Channel, Layout, kept_attributes, levels_of
from isotach.data.meaning import conversion, quantity
from isotach.errors import InputError, listing


class Match(NamedTuple):
    """The data's channel, whose values × factor + offset are in the model's units."""

    channel: Channel
    factor: float
    offset: float


def matches(channels: Sequence[Channel], fields: xr.Dataset, level_units: str = "") -> list[Match]:
    found = []
    for channel in channels:
        field = fields[_name_in(fields, channel)]
        attrs, name = kept_attributes(field), str(field.name)
        is_height = quantity(channel.variable, channel.attrs, True) == "height"
        factor, offset = conversion(
            channel.variable, attrs.get("units", ""), channel.units, is_height
        )
        level = _level_in(field, channel, level_units)
        label = name if channel.label == channel.variable else f"{name}_{level:g}"
        found.append(Match(Channel(name, level, label, attrs), factor, offset))
    return found


def _name_in(fields: xr.Dataset, channel: Channel) -> str:
    meant = quantity(channel.variable, channel.attrs, channel.level is not None)
    gridded = {str(name): field for name, field in fields.data_vars.items() if field.ndim > 1}
    meanings = {k: quantity(k, x.attrs, "level" in x.coords) for k, x in gridded.items()}
    own = channel.variable
    if own in gridded:
        if meant and meanings[own] not in (None, meant):
            raise InputError(f"The model's {own} is {meant}, and the data's is {meanings[own]}.")
        return own
    alike = [name for name, meaning in meanings.items() if meant and meaning == meant]
    if len(alike) > 1:
        raise InputError(f"The model's {own} could be any of {listing(alike)}. Keep one of them.")
    if not alike:
        raise InputError(
            f"No variable {own!r}, which the model needs. Available: {listing(gridded)}."
        )
    return alike[0]


def _level_in(field: xr.DataArray, channel: Channel, units: str) -> float | None:
    held = levels_of(field)
    if channel.level is None and held == [None]:
        return None
    if held == [None] and "level" in field.coords:
        held = [field.level.item()]
    theirs = field.level.attrs.get("units", "") if "level" in field.coords else ""
    factor = conversion("The level", theirs, units)[0] if theirs and units else 1
    for level in held:
        if level is not None and channel.level and np.isclose(level * factor, channel.level):
            return level
    wanted = "on no level" if channel.level is None else f"at level {channel.level:g}"
    raise InputError(f"The model needs {channel.variable} {wanted}; the data has: {listing(held)}.")


def in_their_terms(layout: Layout, fields: xr.Dataset) -> tuple[Layout, list[Match]]:
    """`layout` with the names, units and levels of `fields`."""
    found = matches(layout.channels, fields, layout.level_attrs.get("units", ""))
    level_attrs = kept_attributes(fields.level) if "level" in fields.coords else {}
    return replace(layout, channels=tuple(x.channel for x in found), level_attrs=level_attrs), found


def translated(
    fields: xr.Dataset, channels: Sequence[Channel], level_units: str = ""
) -> xr.Dataset:
    """`fields` with these channels under the model's names, units and levels. It stays lazy."""
    found, result = matches(channels, fields, level_units), fields.copy()
    pairs = list(zip(channels, found, strict=True))
    for ours, (theirs, factor, offset) in {pair[0].variable: pair for pair in pairs}.values():
        field = fields[theirs.variable]
        converted = (
            field if (factor, offset) == (1, 0) else chunked(field).astype(float) * factor + offset
        )
        result[ours.variable] = converted.variable.copy(deep=False)
        result[ours.variable].attrs = dict(ours.attrs)
    levels = {match.channel.level: ours.level for ours, match in pairs if ours.level is not None}
    if any(theirs != ours for theirs, ours in levels.items()):
        result = (
            result.sel(level=list(levels))
            if "level" in result.dims
            else result.expand_dims("level")
        )
        result = result.assign_coords(level=list(levels.values()))
    return result


def in_terms_of(layout: Layout, fields: xr.Dataset) -> xr.Dataset:
    return translated(fields, layout.channels, layout.level_attrs.get("units", ""))
