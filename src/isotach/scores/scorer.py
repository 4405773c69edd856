"""The one accumulator of scores. It keeps each case's terms, for curves and for the bootstrap."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isotach.errors import InputError
from isotach.precision import exact_float32
from isotach.scores.intervals import estimate, score_cells
from isotach.scores.score import Forecasts, Score


class Scorer:
    """A series is whatever gets rows of its own, such as a model at one lead.

    A case is a whole number, such as a time, by which a series is put in order.
    """

    def __init__(self, scores: Sequence[Score]) -> None:
        self.scores = scores
        self.terms = {name: term for score in scores for name, term in score.terms.items() if term}
        self.series: dict[Any, dict[int, dict[str, Tensor]]] = {}  # then by case and term

    @exact_float32()
    def add(self, series: Hashable, cases: Sequence[int], batch: Forecasts) -> dict[str, Tensor]:
        """Compute and keep the terms of a batch, and return them."""
        terms = {name: x for name, term in self.terms.items() if (x := term(batch)) is not None}
        for name, values in terms.items():
            if values.shape != batch.observed.shape[:2]:
                raise InputError(
                    f"The score {name.rpartition(' ')[0]} must give (case, variable), as "
                    f"batch.average does, not {tuple(values.shape)}."
                )
        return self.keep(series, cases, terms)

    def keep(
        self, series: Hashable, cases: Sequence[int], terms: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Keep terms, (case, ...), that the caller has computed."""
        kept, on_cpu = self.series.setdefault(series, {}), _on_cpu(terms)
        for case, *values in zip(cases, *on_cpu.values(), strict=True):
            kept.setdefault(case, {}).update(zip(on_cpu, values, strict=True))
        return on_cpu

    def stacked(
        self, series: Hashable, cases: Sequence[int] | None = None
    ) -> dict[str, np.ndarray]:
        """Each term as (case, ...), and `case`, for those of `cases` that have every term."""
        kept = self.series.get(series, {})
        most = max(map(len, kept.values()), default=0)
        found = [
            k for k in (sorted(kept) if cases is None else cases) if len(kept.get(k, ())) == most
        ]
        if not most or not found:
            return {}
        terms = {name: torch.stack([kept[k][name] for k in found]) for name in kept[found[0]]}
        return {name: x.double().numpy() for name, x in terms.items()} | {"case": np.array(found)}

    def applicable(
        self, terms: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[Score, list[np.ndarray]]]:
        for score in self.scores:
            if terms.keys() >= score.terms.keys():
                yield score, [terms[name] for name in score.terms]

    def rows(
        self,
        series: Hashable,
        labels: Sequence[str | None],
        units: Sequence[str],
        *,
        cases: Sequence[int] | None = None,
        groups: np.ndarray | None = None,
        **keys: Any,
    ) -> Iterator[dict[str, Any]]:
        """A row of the scores table for each score and variable. `keys` fills further columns.

        A variable whose label is None is not scored. `groups` is as for `estimate`.
        """
        for score, terms in self.applicable(self.stacked(series, cases)):
            with np.errstate(invalid="ignore", divide="ignore"):  # there may be no observations
                estimates = estimate(score.formula, *terms, groups=groups).T
            for label, unit, estimated in zip(labels, units, estimates, strict=True):
                if label is not None:
                    row = {"variable": label, "metric": score.name, "units": score.units or unit}
                    yield keys | row | {"best": score.best} | score_cells(estimated)


def _on_cpu(terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In one transfer, since a GPU must stop for each."""
    values = list(terms.values())
    if len(values) < 2 or any(x.is_cpu for x in values):
        return {name: x.cpu() for name, x in terms.items()}
    parts = (
        torch.cat([x.flatten().double() for x in values]).cpu().split([x.numel() for x in values])
    )
    return {
        k: x.view(own.shape).to(own.dtype) for (k, own), x in zip(terms.items(), parts, strict=True)
    }
