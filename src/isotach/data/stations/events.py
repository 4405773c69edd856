"""What is forecast at a station: phenomena, and events, which are thresholds on them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isotach.data.tables.providers import MILE
from isotach.errors import InputError, listing, require_between, require_choice

COMPARISONS = {"above": ">", "below": "<", "at_least": "≥", "at_most": "≤"}
UNITS_BY_SUFFIX = {"k": "K", "m": "m", "mm": "mm", "ms": "m/s", "pa": "Pa", "deg": "°"}
FLAGS = ("yellow", "red")


class Phenomenon(NamedTuple):
    """A column of the reports: at an instant, or its total, max or min over so many hours."""

    name: str
    title: str
    column: str
    hours: float = 0
    statistic: str = ""

    @property
    def units(self) -> str:
        return UNITS_BY_SUFFIX.get(self.column.rpartition("_")[2], "")


class Event(NamedTuple):
    name: str
    phenomenon: int  # its place among the phenomena
    comparison: str
    threshold: float
    title: str = ""
    flag: str = ""

    @property
    def sign(self) -> int:
        """1 if high values are the event, and -1 if low ones are."""
        return 1 if self.comparison in ">≥" else -1


PHENOMENA = (
    Phenomenon("precip", "Precipitation", "precip_mm", 6, "total"),
    Phenomenon("visibility", "Visibility", "visibility_m"),
    Phenomenon("dry_visibility", "Visibility without precipitation", "dry_visibility_m"),
    Phenomenon("freezing_drizzle", "Freezing drizzle", "freezing_drizzle"),
)
EVENTS = (
    Event("precip_wet", 0, "≥", 1, "≥ 1 mm"),
    Event("precip_subsevere", 0, "≥", 10, "≥ 10 mm", "yellow"),
    Event("precip_severe", 0, "≥", 20, "≥ 20 mm", "red"),
    Event("visibility_subsevere", 1, "≤", MILE, "≤ 1 mi", "yellow"),
    Event("visibility_severe", 1, "≤", MILE / 2, "≤ 0.5 mi", "red"),
    Event("dry_visibility_subsevere", 2, "≤", MILE, "dry, ≤ 1 mi", "yellow"),
    Event("dry_visibility_severe", 2, "≤", MILE / 2, "dry, ≤ 0.5 mi", "red"),
    Event("freezing_drizzle", 3, "≥", 1, "freezing drizzle", "yellow"),
)


def outcomes(weather: Tensor, events: Sequence[Event] = EVENTS) -> Tensor:
    """(..., phenomenon) → (..., event), as 1, 0 or NaN."""
    values = weather[..., [event.phenomenon for event in events]]
    signs = weather.new_tensor([event.sign for event in events])
    beyond = signs * (values - weather.new_tensor([event.threshold for event in events]))
    inclusive = weather.new_tensor([event.comparison in "≥≤" for event in events])
    return torch.where(beyond == 0, inclusive, torch.where(values.isnan(), values, beyond > 0))


def define(own: Mapping[str, Any], precip_hours: float) -> tuple[list[Phenomenon], list[Event]]:
    """The built-in phenomena and events, and the user's. A built-in name is replaced, or dropped.

    An event joins a phenomenon that measures the same and still lacks its flag, or starts one.
    """
    if not isinstance(own, Mapping):
        raise InputError("Write an event as +data.events.frost={column:temperature_k,below:273.15}")
    phenomena = [PHENOMENA[0]._replace(hours=precip_hours), *PHENOMENA[1:]]
    events = [event for event in EVENTS if event.name not in own]
    for name, settings in own.items():
        if settings is None:
            require_choice("built-in event", name, [event.name for event in EVENTS])
            continue
        phenomenon, event = _parsed(name, settings, precip_hours)
        for k, other in enumerate(phenomena):
            siblings = [x for x in events if x.phenomenon == k]
            fits = (x.sign == event.sign and (not x.flag or x.flag != event.flag) for x in siblings)
            if other[2:] == phenomenon[2:] and all(fits):
                break
        else:
            if name in [other.name for other in phenomena]:
                raise InputError(f"data.events.{name} has a phenomenon's name. Choose another.")
            k = len(phenomena)
            phenomena.append(phenomenon)
        events.append(event._replace(phenomenon=k))
        levels = {x.flag: x.sign * x.threshold for x in events if x.phenomenon == k}
        if levels.get("red", math.inf) < levels.get("yellow", -math.inf):
            raise InputError(f"With data.events.{name}, red is milder than yellow.")
    if not events:
        raise InputError("data.events leaves no event.")
    return phenomena, events


def milder(phenomena: Sequence[Phenomenon], events: Sequence[Event]) -> Tensor:
    """(event, event): whether the second happens whenever the first does."""
    kinds = [(phenomena[event.phenomenon][2:], event.sign) for event in events]
    levels = [(event.sign * event.threshold, event.comparison in "<>") for event in events]
    pairs = list(zip(kinds, levels, strict=True))
    return torch.tensor([[a == b and y <= x for b, y in pairs] for a, x in pairs])


def amount(value: float, phenomenon: Phenomenon) -> str:
    """A value in the units in which forecasters speak of it."""
    if math.isnan(value):
        return "–"
    if phenomenon.column in ("freezing_drizzle", "precipitating"):
        return "yes" if value else "no"
    if phenomenon.column.endswith("visibility_m"):
        return f"{value / MILE:.3g} mi"
    spoken = {"K": (value - 273.15, "°C"), "Pa": (value / 100, "hPa")}
    value, units = spoken.get(phenomenon.units, (value, phenomenon.units))
    return f"{round(value, 1 if units == 'mm' else 2) + 0:.5g} {units}".strip()


def _parsed(name: str, settings: Any, precip_hours: float) -> tuple[Phenomenon, Event]:
    where = f"data.events.{name}"
    if not re.fullmatch(r"[^\W\d]\w*", str(name)):
        raise InputError(f"{where}: an event's name is a word of letters, digits and underscores.")
    if not isinstance(settings, Mapping) or not isinstance(settings.get("column"), str):
        raise InputError(f"{where} needs a column, as in {{column:temperature_k,below:273.15}}.")
    for key in settings:
        require_choice(
            f"setting of {where}", key, ["column", *COMPARISONS, "hours", "flag", "title"]
        )
    if len(given := [key for key in COMPARISONS if key in settings]) != 1:
        raise InputError(f"{where} needs exactly one of {listing(COMPARISONS)}.")
    column, threshold, flag = settings["column"], settings[given[0]], settings.get("flag", "yellow")
    hours = settings.get("hours") or (precip_hours if column == "precip_mm" else 0)
    require_between(f"{where}.{given[0]}", threshold, -1e30, 1e30)
    require_between(f"{where}.hours", hours, 0, 240)
    require_choice(f"{where}.flag", flag or "none", (*FLAGS, "none"))
    event = Event(name, 0, COMPARISONS[given[0]], threshold, flag=flag if flag in FLAGS else "")
    statistic = "total" if column == "precip_mm" else "max" if event.sign > 0 else "min"
    title = str(settings.get("title") or name.replace("_", " "))
    measured = column, hours, statistic if hours else ""
    phenomenon = Phenomenon(name, title[0].upper() + title[1:], *measured)
    limit = amount(threshold, phenomenon)
    limit = "" if limit in ("yes", "no") else f", {event.comparison} {limit}"
    return phenomenon, event._replace(title=title + limit)
