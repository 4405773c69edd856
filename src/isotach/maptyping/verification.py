"""Choose the flags' thresholds, and score probabilities and flags."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from isotach.data.stations.weather import EVENTS
from isotach.scores.events import Contingency, brier
from isotach.scores.intervals import score_cells
from isotach.scores.table import scores_table

FEWEST_EVENTS = 10
EVENTS_TO_TRUST = 50
LOWEST_THRESHOLD = 0.02  # below this, a probability is no "fair chance"


def flag_thresholds(probability: np.ndarray, outcome: np.ndarray) -> list[float]:
    """For each event, the threshold with the best critical success index over all stations.

    The best of a few events is luck, so outcomes are then blended with the probabilities
    themselves, which give the index that a reliable forecast would expect.
    """
    thresholds = []
    for said, seen in zip(probability.T, outcome.T, strict=True):
        trust = np.nansum(seen) / (np.nansum(seen) + EVENTS_TO_TRUST)
        seen = np.where(np.isnan(seen), said, trust * seen + (1 - trust) * said)
        best = np.inf if np.isnan(said).all() else Contingency.of(said, seen).best_threshold()
        thresholds.append(max(best, LOWEST_THRESHOLD))
    return thresholds


@dataclass(frozen=True)
class Verification:
    """Arrays are (time, station, event). The first model is the run's own."""

    probabilities: Mapping[str, np.ndarray]
    outcome: np.ndarray

    @property
    def own(self) -> np.ndarray:
        return next(iter(self.probabilities.values()))

    def known(self, event: int) -> np.ndarray:
        return np.where(np.isnan(self.own[..., event]), np.nan, self.outcome[..., event])

    def counts(self) -> dict[int, int]:
        """How often each observed event happened."""
        known = {k: self.known(k) for k in range(len(EVENTS))}
        return {k: int(np.nansum(seen)) for k, seen in known.items() if not np.isnan(seen).all()}

    def scorable(self) -> list[int]:
        return [k for k, count in self.counts().items() if count >= FEWEST_EVENTS]

    def scores(self) -> pd.DataFrame:
        rows, reference, scorable = [], self.probabilities["climatology"], self.scorable()
        for number, (name, probability) in enumerate(self.probabilities.items()):
            for k in self.counts():
                found = brier(probability[..., k], reference[..., k], self.known(k))
                for metric in ("brier", "bss") if k in scorable else ("brier",):
                    keys = {"model": name, "baseline": number > 0, "metric": metric}
                    keys |= {"stage": "estimate", "event": EVENTS[k].name, "units": "1"}
                    rows.append(keys | score_cells(found[metric]))
        return scores_table(rows)

    def by_station(self, stations: list[str]) -> pd.DataFrame:
        outcome = np.where(np.isnan(self.own), np.nan, self.outcome)
        cases, events = np.isfinite(outcome).sum(0), np.nansum(outcome, 0).astype(int)
        own, reference = (
            np.nansum((p - outcome) ** 2, 0) for p in (self.own, self.probabilities["climatology"])
        )
        skill = np.where(events >= FEWEST_EVENTS, 1 - own / np.maximum(reference, 1e-30), np.nan)
        columns = {"cases": cases, "events": events, "brier": own / cases.clip(1), "bss": skill}
        index = pd.MultiIndex.from_product(
            [stations, [e.name for e in EVENTS]], names=["station", "event"]
        )
        table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
        return table[table.cases > 0].reset_index()

    def flags(self, thresholds: list[float]) -> pd.DataFrame:
        rows = []
        for k, events in self.counts().items():
            if EVENTS[k].flag:
                seen = self.known(k)
                raised = (self.own[..., k] >= thresholds[k]) & ~np.isnan(seen)
                flags, hits = int(raised.sum()), int(seen[raised].sum())
                rows.append(
                    {"event": EVENTS[k].name, "flag": EVENTS[k].flag, "threshold": thresholds[k]}
                    | {"events": events, "flags": flags, "hits": hits}
                    | {"hit_rate": hits / events if events else np.nan}
                    | {"false_alarm_ratio": 1 - hits / flags if flags else np.nan}
                )
        return pd.DataFrame(rows)
