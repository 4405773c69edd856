"""Choose the flags' thresholds, and score probabilities and flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from isotach.data.stations.events import Event
from isotach.scores.events import FEWEST_EVENTS, Contingency, event_rows
from isotach.scores.score import Score
from isotach.scores.table import scores_table

SHRINKAGE_EVENTS = 50  # with so many, outcomes and probabilities count alike
LOWEST_THRESHOLD = 0.02  # below this, a probability is no "fair chance"


def flag_thresholds(probability: np.ndarray, outcome: np.ndarray) -> list[float]:
    """For each event, the threshold with the best critical success index over all stations.

    The best of a few events is luck, so outcomes are then shrunk towards the probabilities
    themselves, which give the index that a reliable forecast would expect.
    """
    thresholds = []
    for forecast, observed in zip(probability.T, outcome.T, strict=True):
        shrinkage = SHRINKAGE_EVENTS / (np.nansum(observed) + SHRINKAGE_EVENTS)
        shrunk = np.where(
            np.isnan(observed), forecast, observed + shrinkage * (forecast - observed)
        )
        unknown = np.isnan(forecast).all()
        best = np.inf if unknown else Contingency.of(forecast, shrunk).best_threshold()
        thresholds.append(max(best, LOWEST_THRESHOLD))
    return thresholds


def flag_record(probability: np.ndarray, outcome: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(event, 2): the flags that could be verified, and the hits among them."""
    raised = (probability >= thresholds) & ~np.isnan(outcome)
    return np.stack([raised.sum((0, 1)), (raised & (outcome == 1)).sum((0, 1))], 1)


@dataclass(frozen=True)
class Verification:
    """Arrays are (time, station, event). The first model is the run's own."""

    events: Sequence[Event]
    probabilities: Mapping[str, np.ndarray]  # from the fields alone
    outcome: np.ndarray
    with_reports: Mapping[float, Mapping[str, np.ndarray]] = field(default_factory=dict)  # by age

    @property
    def own(self) -> np.ndarray:
        return next(iter(self.probabilities.values()))

    @property
    def observed(self) -> np.ndarray:
        """The outcomes that have a forecast."""
        return np.where(np.isnan(self.own), np.nan, self.outcome)

    def counts(self) -> dict[int, int]:
        """How often each observed event happened."""
        by_event = enumerate(self.observed.T)
        return {k: int(np.nansum(own)) for k, own in by_event if not np.isnan(own).all()}

    def scorable(self) -> list[int]:
        return [k for k, count in self.counts().items() if count >= FEWEST_EVENTS]

    def scores(self, own_scores: Sequence[Score] = ()) -> pd.DataFrame:
        rows: list[dict[str, object]] = []
        against = self.probabilities["climatology"], self.observed
        names = [event.name for event in self.events]
        for age, probabilities in {np.nan: self.probabilities, **self.with_reports}.items():
            for number, (name, probability) in enumerate(probabilities.items()):
                keys: dict[str, Any] = {
                    "model": name,
                    "baseline": number > 0,
                    "stage": "estimate",
                    "lead_hours": age,
                }
                rows += event_rows(probability, *against, names, own_scores, **keys)
        return scores_table(rows)

    def by_station(self, stations: list[str]) -> pd.DataFrame:
        observed = self.observed
        cases, events = np.isfinite(observed).sum(0), np.nansum(observed, 0).astype(int)
        own, reference = (
            np.nansum((p - observed) ** 2, 0) for p in (self.own, self.probabilities["climatology"])
        )
        skill = np.where(events >= FEWEST_EVENTS, 1 - own / np.maximum(reference, 1e-30), np.nan)
        columns = {"cases": cases, "events": events, "brier": own / cases.clip(1), "bss": skill}
        index = pd.MultiIndex.from_product(
            [stations, [event.name for event in self.events]], names=["station", "event"]
        )
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        return table[table.cases > 0].reset_index()

    def flags(self, thresholds: np.ndarray) -> pd.DataFrame:
        counts = self.counts()
        flagged = [k for k in counts if self.events[k].flag]
        table = pd.DataFrame([(x.name, x.flag) for x in self.events], columns=["event", "flag"])
        table = table.assign(threshold=thresholds, events=[counts.get(k, 0) for k in table.index])
        table[["flags", "hits"]] = flag_record(self.own, self.outcome, thresholds)
        table["hit_rate"] = table.hits / table.events
        table["false_alarm_ratio"] = 1 - table.hits / table["flags"]
        return table.loc[flagged]
