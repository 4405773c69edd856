"""Totals and means over time, such as rain, brought to one window."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from isotach.data.grids.lazy import computed
from isotach.data.grids.tiles import Tile
from isotach.data.times import DAY, HOUR, to_seconds

WINDOW = "window_hours"  # an attribute: each value covers so many hours up to its time
SUM, MEAN = "time: sum", "time: mean"
Steps = dict[int, list[tuple[int, int, Tile]]]  # from a time: to which, with what sign, by what


def window_of(attrs: Mapping[Any, Any]) -> int | None:
    return round(float(attrs[WINDOW]) * HOUR) if WINDOW in attrs else None


def with_windows(fields: xr.Dataset) -> xr.Dataset:
    """State the window of each total whose name or time bounds give one."""
    fields, bounds = fields.copy(), None
    if "time" in fields.dims and fields.time.dtype.kind == "M":
        bounds = fields.get(fields.time.attrs.get("bounds"))
    for name, field in fields.data_vars.items():
        if found := re.fullmatch(r"total_precipitation_(\d+)hr", str(name)):  # WeatherBench 2
            field.attrs |= {"cell_methods": SUM, WINDOW: float(found[1])}
        elif bounds is not None and re.search(r"time\d*: sum", field.attrs.get("cell_methods", "")):
            begin, end = to_seconds(bounds.values).T
            if np.ptp(end - begin) == 0:
                field.attrs[WINDOW] = (end - begin)[0] / HOUR
            elif (end == to_seconds(fields.time.values)).all():
                field.attrs["cell_methods"], field.encoding["windows"] = SUM, end - begin
    return fields


def over_one_window(tiles: Sequence[Tile], window: int | None = None) -> Sequence[Tile]:
    """Add and subtract totals until each covers `window` seconds; by default the usual step.

    Totals from 0 to 3 h and from 0 to 6 h give the one from 3 to 6 h. A time for which no such
    sum exists is left out. Means are weighted by their windows.
    """
    windows = [tile.window for tile in tiles]
    if None in windows or not any(windows) or min(filter(None, windows)) >= 28 * DAY:
        return tiles  # months differ in length, and are still one kind of window
    along = "lead" if "lead" in tiles[0].labels else "time"
    series: dict[object, Steps] = defaultdict(lambda: defaultdict(list))
    for tile in tiles:
        if tile.window:
            steps = series[tuple(x.tobytes() for k, x in tile.labels.items() if k != along)]
            end = _seconds(tile.labels[along])
            steps[end].append((end - tile.window, 1, tile))
            steps[end - tile.window].append((end, -1, tile))
    window, longest = window or _usual_step(list(series.values())), max(filter(None, windows))
    result = []
    for steps in series.values():
        for end, ways in list(steps.items()):
            own = [tile for _, sign, tile in ways if sign > 0]
            direct = [[(1, tile)] for tile in own if tile.window == window]  # repeats must agree
            if own and (sums := direct or _path(steps, end, window, longest)):
                result += [_summed(terms, own[0], window) for terms in sums]
    return result


def _seconds(label: np.ndarray) -> int:
    return int(label.astype(f"{label.dtype.kind}8[s]").view(np.int64)[0])


def _usual_step(series: Sequence[Steps]) -> int:
    """From the end of a total back to the end of the last one that it overlaps, or to its start."""
    counts: Counter[int] = Counter()
    for steps in series:
        last = -np.inf
        for end in sorted(steps):
            if begins := [begin for begin, sign, _ in steps[end] if sign > 0]:
                counts[int(end - max(last, *begins))] += 1
                last = end
    return max(counts, key=lambda step: (counts[step], step))


def _path(steps: Steps, end: int, window: int, longest: int) -> list[list[tuple[int, Tile]]]:
    """The fewest signed totals that lead from `end` back by `window`, if any do."""
    paths: dict[int, list[tuple[int, Tile]]] = {end: []}
    queue = deque([end])
    while queue and end - window not in paths:
        time = queue.popleft()
        for other, sign, tile in steps[time]:
            if other not in paths and end - window - longest <= other <= end:
                paths[other] = [*paths[time], (sign, tile)]
                queue.append(other)
    return [paths[end - window]] if end - window in paths else []


def _summed(terms: Sequence[tuple[int, Tile]], like: Tile, window: int) -> Tile:
    is_mean = like.values.attrs.get("cell_methods") == MEAN
    weights = [sign * ((tile.window or 0) / window if is_mean else 1) for sign, tile in terms]
    values = terms[0][1].values.copy(deep=False)
    if len(terms) > 1:
        values = computed(partial(_weighted_sum, weights), *(tile.values for _, tile in terms))
    values.attrs[WINDOW] = window / HOUR
    return replace(like, values=values, window=window, origin=terms[0][1].origin)


def _weighted_sum(weights: Sequence[float], *values: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, values, 1)
