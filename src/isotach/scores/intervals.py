"""Confidence intervals for scores of serially correlated cases."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

RESAMPLES = 1000
FEWEST_CASES = 4


def estimate(
    statistic: Callable[..., np.ndarray], *terms: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """`statistic` of the terms' means over cases, its 95% interval, and then each resample.

    Terms are (case, ...), in time order. The interval is a circular block bootstrap with blocks
    of √cases (Politis and Romano 1992); it is NaN where there are too few cases for one.
    With `groups`, a label for each case, whole groups are resampled instead.
    """
    value = statistic(*(term.mean(0) for term in terms))
    if len(terms[0] if groups is None else set(groups)) < FEWEST_CASES:
        return np.stack([value, *[value * np.nan] * (2 + RESAMPLES)])
    weights = _resampling_weights(len(terms[0])) if groups is None else _group_weights(groups)
    resampled = statistic(*(np.tensordot(weights, term, 1) for term in terms))
    return np.concatenate([[value], np.quantile(resampled, [0.025, 0.975], axis=0), resampled])


def score_cells(estimated: np.ndarray) -> dict[str, Any]:
    """One score of `estimate`, as cells of the scores table."""
    value, low, high = estimated[:3]
    return {"value": value, "low": low, "high": high, "resamples": estimated[3:].astype(np.float32)}


def _group_weights(groups: np.ndarray) -> np.ndarray:
    names, group = np.unique(groups, return_inverse=True)
    equal = np.full(len(names), 1 / len(names))
    drawn = np.random.default_rng(0).multinomial(len(names), equal, RESAMPLES)[:, group]
    return drawn / drawn.sum(1, keepdims=True)


@lru_cache(maxsize=1)
def _resampling_weights(cases: int) -> np.ndarray:
    """The share of each resample that each case makes up, (resample, case)."""
    length = round(cases**0.5)
    starts = np.random.default_rng(0).integers(cases, size=(RESAMPLES, -(-cases // length), 1))
    drawn = (starts + np.arange(length)).reshape(RESAMPLES, -1)[:, :cases] % cases
    flat = drawn + cases * np.arange(RESAMPLES)[:, None]
    return np.bincount(flat.ravel(), minlength=RESAMPLES * cases).reshape(RESAMPLES, cases) / cases
