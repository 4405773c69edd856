"""Scores of probabilities. Outcomes are 1, 0, or NaN where nothing was observed."""

from typing import NamedTuple

import numpy as np

from isotach.scores.intervals import estimate


def brier(
    probability: np.ndarray, reference: np.ndarray, outcome: np.ndarray
) -> dict[str, np.ndarray]:
    """The Brier score, mean (p − o)², and its skill, 1 − BS / BS of `reference` (Brier 1950).

    Arguments are (time, station). Stations are pooled, and resampled together for the intervals.
    """
    known = ~np.isnan(outcome + probability + reference)
    own, theirs = (np.where(known, (p - outcome) ** 2, 0).sum(1) for p in (probability, reference))
    return {
        "brier": estimate(lambda s, n: s / np.maximum(n, 1e-30), own, known.sum(1)),
        "bss": estimate(lambda s, r: 1 - s / np.maximum(r, 1e-30), own, theirs),
    }


class Contingency(NamedTuple):
    """What flagging every probability from each threshold on would give."""

    thresholds: np.ndarray  # falling
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, probability: np.ndarray, outcome: np.ndarray) -> "Contingency":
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


def reliability(probability: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean probability and observed frequency in bins that are finer near zero."""
    known = ~np.isnan(probability + outcome)
    bins = (np.sqrt(probability[known]) * 12).astype(int).clip(max=11)
    counts = np.bincount(bins)
    filled = counts >= 30
    forecast, observed = (
        np.bincount(bins, x[known])[filled] / counts[filled] for x in (probability, outcome)
    )
    return forecast, observed
