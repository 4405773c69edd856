"""What a score is, and the scores of fields. `Scorer` takes a list of them, for any family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from isotach.errors import InputError
from isotach.scores.gridded import anomaly_correlation, area_mean, crps_of_errors
from isotach.scores.table import BEST


class Forecasts:
    """A batch of forecasts or estimates, beside what was observed.

    Args:
        members: (member, case, variable, y, x). A deterministic model has one member.
        observed: (case, variable, y, x), with NaN where nothing was observed.
        weights: Anything that broadcasts to `observed`, such as the cells' areas.
        climatology: Like `observed`, if the family has one.
    """

    def __init__(
        self, members: Tensor, observed: Tensor, weights: Tensor, climatology: Tensor | None = None
    ) -> None:
        self.members, self.observed, self.climatology = members, observed.nan_to_num(), climatology
        weights = weights.where(observed.isfinite(), 0)
        self.weights = weights / weights.mean((-2, -1), keepdim=True).clamp(min=1e-12)

    @cached_property
    def mean(self) -> Tensor:
        return self.members.mean(0)

    @cached_property
    def errors(self) -> Tensor:
        """Of each member. They are small numbers, which float32 sums well."""
        return self.members - self.observed

    @cached_property
    def error(self) -> Tensor:
        """Of the ensemble mean."""
        return self.errors.mean(0)

    def average(self, values: Tensor) -> Tensor:
        """The weighted mean over the places that are scored, (case, variable)."""
        return area_mean(values.where(self.weights > 0, 0), self.weights)


Term = Callable[[Forecasts], Tensor | None]


@dataclass(frozen=True, init=False)
class Score:
    """A formula in the means of some terms over the cases, which a bootstrap can resample.

    Args:
        terms: Each takes `Forecasts` and gives (case, variable), or None where it does not apply.
            A name stands for a term that the caller computes, and gives to `Scorer.keep`.
        formula: Takes the terms' means as NumPy arrays. By default it is the one term's mean.
        best: "lowest", "highest", the ideal value, or None for a score that ranks nothing.
        units: By default the variable's.
    """

    name: str
    terms: dict[str, Term | None]
    formula: Callable[..., np.ndarray]
    best: str | float | None
    units: str | None

    def __init__(
        self,
        name: str,
        *terms: Term | str,
        formula: Callable[..., np.ndarray] = np.positive,
        best: str | float | None = "lowest",
        units: str | None = None,
    ) -> None:
        if isinstance(best, str) and best not in ("lowest", "highest"):
            raise InputError(f"The best {name} is 'lowest', 'highest' or a number, not {best!r}.")
        named: dict[str, Term | None] = {}
        for k, term in enumerate(terms):
            if isinstance(term, str):
                named[term] = None
            else:  # scores share the terms of this file, so that each is computed once
                named[term.__name__ if term.__module__ == __name__ else f"{name} {k}"] = term
        vars(self).update(name=name, terms=named, formula=formula, best=best, units=units)


def own_scores(given: Sequence[Any] | None) -> list[Score]:
    """A user's scores. A plain function is a score of one term, named after it."""
    scores = [x if isinstance(x, Score) else Score(x.__name__, x) for x in given or ()]
    names = [score.name for score in scores]
    for name in (name for name in names if name in BEST or names.count(name) > 1):
        raise InputError(f"There is already a score called {name}. Give yours another name.")
    return scores


def squared(batch: Forecasts) -> Tensor:
    return batch.average(batch.error.square())


def absolute(batch: Forecasts) -> Tensor:
    return batch.average(batch.error.abs())


def acc(batch: Forecasts) -> Tensor | None:
    if batch.climatology is None:
        return None
    anomalies = batch.mean - batch.climatology, batch.observed - batch.climatology
    return anomaly_correlation(*anomalies, weights=batch.weights)


def crps(batch: Forecasts) -> Tensor | None:
    return crps_of_errors(batch.errors, weights=batch.weights) if len(batch.members) > 1 else None


def variance(batch: Forecasts) -> Tensor | None:
    """Times (N + 1) / N, so that a reliable ensemble of any size has spread equal to error."""
    if (count := len(batch.members)) == 1:
        return None
    squares = (batch.errors - batch.error).square().sum(0)
    return batch.average(squares) * (count + 1) / (count * (count - 1))


def root_of_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.sqrt(above / np.maximum(below, 1e-300))


RMSE = Score("rmse", squared, formula=np.sqrt)
MAE = Score("mae", absolute)
ACC = Score("acc", acc, units="1")
CRPS = Score("crps", crps)
SPREAD_RATIO = Score("spread_ratio", variance, squared, formula=root_of_ratio, units="1")
SPREAD = Score("spread", variance, formula=np.sqrt)
FIELD_SCORES = RMSE, MAE, ACC, CRPS, SPREAD_RATIO, SPREAD
