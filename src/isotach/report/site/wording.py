"""How the site says a chance, a period and a verdict."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from isotach.data.stations.events import Phenomenon
from isotach.data.stations.summary import StationSummary
from isotach.data.times import DAY, HOUR

RANKS = {"none": 0, "yellow": 1, "red": 2}
Span = tuple[int, int]  # seconds


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{100 * share:.0f}%"


def threshold_text(threshold: float) -> str:
    return f"{round(100 * threshold, 1):g}%"


def chance_text(chance: float, threshold: float) -> str:
    """Rounded, but never across the threshold as the key shows it."""
    shown, raised = round(100 * threshold, 1), chance >= threshold
    for value in (round(100 * chance), round(100 * chance, 1)):
        if (value >= shown) == raised:
            return f"{value:g}%"
    return f"{shown if raised else shown - 0.1:.3g}%"


def added_text(before: float, after: float, threshold: float) -> str:
    """The difference between two chances as they are shown, in points."""
    first, second = (float(chance_text(x, threshold)[:-1]) for x in (before, after))
    return f"{second - first:+.3g}".replace("-", "−") if second != first else "0"


def share_text(frequency: float, count: int) -> str:
    return f"{round(frequency * count)} of {count}" if count else "–"


def verdict(row: Mapping[str, Any]) -> str:
    """Of a replayed warning, judged at the higher of its flag and what was observed."""
    if "observed" not in row:
        return ""
    if math.isnan(row["observed"]):
        return "no report"
    flagged, observed = RANKS[row["flag"]], RANKS[row["observed_flag"]]
    if flagged == observed:
        return "hit" if flagged else ""
    return "false alarm" if flagged > observed else "miss"


def valid_span(time: int, phenomenon: Phenomenon, summary: StationSummary) -> Span:
    window = round(phenomenon.hours * HOUR)
    end = time + window // 2
    if phenomenon.statistic == "total" and summary.day_ends is not None:
        end += DAY // 2 - (end + DAY // 2 - summary.day_ends) % DAY  # the nearest end of a day
    return end - window, end


def joined(spans: Iterable[Span]) -> list[Span]:
    """Spans in time order, with those that touch made one."""
    result: list[Span] = []
    for start, end in spans:
        if result and start <= result[-1][1]:
            start = result.pop()[0]
        result.append((start, end))
    return result


def span_words(span: Span) -> str:
    start, end = (pd.Timestamp(time, unit="s") for time in span)
    until = f" to {end:%H:%M}" if start.date() == end.date() else f" to {end:%a %H:%M}"
    return f"{start:%a %H:%M}{until * (end > start)} UTC"
