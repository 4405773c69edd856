"""Meet a trained model's variables in data that has other names, units or level units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from isotach.data.grids.joining import left_out
from isotach.data.grids.lazy import computed
from isotach.data.grids.totals import WINDOW, window_of
from isotach.data.layout import Channel, Layout, kept_attributes, levels_of
from isotach.data.meaning import conversion, quantity
from isotach.errors import InputError, MissingVariableError, listing


class Match(NamedTuple):
    """The data's channel, whose values × factor + offset are in the model's units."""

    channel: Channel
    factor: float
    offset: float


def matches(channels: Sequence[Channel], fields: xr.Dataset, level_units: str = "") -> list[Match]:
    found = []
    for channel in channels:
        field = fields[name_in(fields, channel)]
        attrs, name = kept_attributes(field), str(field.name)
        if len({window_of(attrs), window_of(channel.attrs)} - {None}) > 1:
            raise InputError(
                f"{channel.variable} is needed over {float(channel.attrs[WINDOW]):g} h, "
                f"and the data has it over {float(attrs[WINDOW]):g} h."
            )
        is_height = quantity(channel.variable, channel.attrs, True) == "height"
        factor, offset = conversion(
            channel.variable, attrs.get("units", ""), channel.units, is_height
        )
        level = _level_in(field, channel, level_units)
        label = name if channel.label == channel.variable else f"{name}_{level:g}"
        found.append(Match(Channel(name, level, label, attrs), factor, offset))
    return found


def name_in(fields: xr.Dataset, channel: Channel) -> str:
    meant = quantity(channel.variable, channel.attrs, channel.level is not None)
    gridded = {str(name): field for name, field in fields.data_vars.items() if field.ndim > 1}
    meanings = {k: quantity(k, x.attrs, _has_level(x)) for k, x in gridded.items()}
    own = channel.variable
    alike = [name for name, meaning in meanings.items() if meant and meaning == meant]
    alike = [name for name in alike if WINDOW in gridded[name].attrs] or alike
    if own in gridded:
        if not meant or meanings[own] in (None, meant) or _at_height(gridded[own], channel):
            return own
        # PSL's air at 2 m gives its name up to the air on levels.
        if not alike or "height" not in channel.attrs:
            raise InputError(f"The model's {own} is {meant}, and the data's is {meanings[own]}.")
    if len(alike) > 1:
        raise InputError(f"The model's {own} could be any of {listing(alike)}. Keep one of them.")
    if not alike:
        raise MissingVariableError(
            left_out(fields).get(own)
            or f"No variable {own!r}, which the model needs. Available: {listing(gridded)}."
        )
    return alike[0]


def _has_level(field: xr.DataArray) -> bool:
    return "level" in field.coords and "height" not in field.attrs


def _at_height(field: xr.DataArray, channel: Channel) -> bool:
    """Whether the channel's level is the field's lone height or depth in metres."""
    return "height" in field.attrs and channel.level == abs(float(field.attrs["height"]))


def _level_in(field: xr.DataArray, channel: Channel, units: str) -> float | None:
    held = levels_of(field)
    if held == [None] and (not channel.level or _at_height(field, channel)):
        return None
    if held == [None] and "level" in field.coords:
        held = [field.level.item()]
    theirs = field.level.attrs.get("units", "") if "level" in field.coords else ""
    factor = conversion("The level", theirs, units)[0] if theirs and units else 1
    wanted = np.nan if channel.level is None else channel.level
    for level in held:
        if level is not None and np.isclose(level * factor, wanted):
            return level
    where = "on no level" if channel.level is None else f"at level {channel.level:g}"
    raise InputError(f"The model needs {channel.variable} {where}; the data has: {listing(held)}.")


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
        field = fields[theirs.variable].variable
        if (factor, offset) != (1, 0):
            field = computed(partial(_linear, factor, offset), field, dtype=float)
        result[ours.variable] = field.copy(deep=False)
        result[ours.variable].attrs = dict(ours.attrs)
    levels = {
        match.channel.level: ours.level for ours, match in pairs if match.channel.level is not None
    }
    if any(theirs != ours for theirs, ours in levels.items()):
        result = (
            result.sel(level=list(levels))
            if "level" in result.dims
            else result.expand_dims("level")
        )
        result = result.assign_coords(level=list(levels.values()))
    return result


def _linear(factor: float, offset: float, values: np.ndarray) -> np.ndarray:
    return values.astype(float) * factor + offset


def in_terms_of(layout: Layout, fields: xr.Dataset) -> xr.Dataset:
    return translated(fields, layout.channels, layout.level_attrs.get("units", ""))
