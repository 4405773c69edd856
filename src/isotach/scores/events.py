"""Scores of probabilities. Outcomes are 1, 0, or NaN where nothing was observed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from isotach.scores.score import Forecasts, Score
from isotach.scores.scorer import Scorer

FEWEST_EVENTS = 10  # for a skill score
# The Brier score, mean (p − o)², and its skill, 1 − BS / BS of climatology (Brier 1950). Each term
# is a sum over the stations, so that they are pooled, and resampled together.
BRIER = Score("brier", "squares", "count", formula=lambda s, n: s / np.maximum(n, 1e-30))
BSS = Score(
    "bss", "squares", "reference", formula=lambda s, r: 1 - s / np.maximum(r, 1e-30), best="highest"
)


def event_rows(
    probability: np.ndarray,
    climatology: np.ndarray,
    outcome: np.ndarray,
    events: Sequence[str],
    own_scores: Sequence[Score] = (),
    **keys: Any,
) -> Iterator[dict[str, Any]]:
    """Rows of the scores table for each observed event. Arrays are (time, station, event).

    A user's score gets each event as a variable, on one row of stations.
    """
    forecast, reference, observed = (
        torch.tensor(x).double() for x in (probability, climatology, outcome)
    )
    observed = observed.where((forecast + reference).isfinite(), torch.nan)
    squares, theirs = ((p - observed).square().nansum(1) for p in (forecast, reference))
    count, scorer = observed.isfinite().sum(1), Scorer([BRIER, BSS, *own_scores])
    scorer.keep(None, range(len(count)), {"squares": squares, "reference": theirs, "count": count})
    labels = [name if known else None for name, known in zip(events, count.any(0), strict=True)]
    rare = {
        name for name, n in zip(events, observed.nansum((0, 1)), strict=True) if n < FEWEST_EVENTS
    }
    rows = list(scorer.rows(None, labels, ["1"] * len(events)))
    for k in count.any(0).nonzero()[:, 0].tolist() if own_scores else ():
        times = count[:, k].nonzero()[:, 0]
        p, o, c = (
            x[times, None, None, :, k]
            for x in (forecast.nan_to_num(), observed, reference.nan_to_num())
        )
        scorer.add(k, times.tolist(), Forecasts(p[None], o, torch.ones_like(o), c))
        rows += scorer.rows(k, [events[k]], ["1"])
    for row in sorted(rows, key=lambda row: events.index(row["variable"])):
        if row["metric"] != "bss" or row["variable"] not in rare:
            yield keys | row | {"event": row["variable"], "variable": None}


class Contingency(NamedTuple):
    """What flagging every probability from each threshold on would give."""

    thresholds: np.ndarray  # falling
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, probability: np.ndarray, outcome: np.ndarray) -> Contingency:
        known = ~np.isnan(probability + outcome)
        values, group = np.unique(-probability[known], return_inverse=True)
        hits = np.bincount(group, outcome[known]).cumsum()
        return cls(-values, hits, np.bincount(group).cumsum() - hits)

    def best_threshold(self) -> float:
        """The one with the highest critical success index, hits / (events + false alarms)."""
        index = self.hits / np.maximum(self.hits[-1] + self.false_alarms, 1e-30)
        return float(self.thresholds[index.argmax()])

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False-alarm rate and hit rate."""
        false, true = (np.append(0, n / max(n[-1], 1)) for n in (self.false_alarms, self.hits))
        return false, true

    def roc_area(self) -> float:
        false, true = self.roc()
        return float(np.trapezoid(true, false))


def reliability(probability: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, ...]:
    """Mean probability, observed frequency and the count, in bins that are finer near zero."""
    known = ~np.isnan(probability + outcome)
    bins = (np.sqrt(probability[known]) * 12).astype(int).clip(max=11)
    counts = np.bincount(bins)
    filled = counts >= 30
    forecast, observed = (
        np.bincount(bins, x[known])[filled] / counts[filled] for x in (probability, outcome)
    )
    return forecast, observed, counts[filled]
