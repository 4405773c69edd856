"""The sentences that a report opens with: did the model beat its baselines, and by how much?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from isotach.errors import listing
from isotach.report.tables import number
from isotach.scores.comparison import SIGNIFICANT, p_value

USUAL_LEAD_HOURS = 24
BASELINES = {
    "persistence": "assumes that the last known state does not change",
    "climatology": "is the usual value in the training period",
    "climatological_ensemble": "draws its members from the training period",
    "no_model": "is the same filter with persistence as its model",
    "free_run": "is the model with no observations",
    "untrained": "is the filter before it learned",
    "single_forecast": "runs from the mean of the analysis alone",
    "interpolation": "fills each hole linearly from its rim",
    "bicubic": "interpolates the coarse field by cubics",
    "bilinear": "interpolates the coarse field linearly",
    "gradient_som": "is the published method",
    "euclidean_som": "types the fields by their plain distance",
    "analogues": "takes the weather of the most similar earlier fields",
    "mlp": "is the same network with no map types",
    "report_network": "reads the stations' latest reports, with no map types",
}


class Contest(NamedTuple):
    """The run's own score for one variable or event, and that of its strongest baseline."""

    name: str
    own: Any
    baseline: Any
    sign: int  # 1 if a lower score is better

    @property
    def wins(self) -> bool:
        return bool(self.sign * self.own.value < self.sign * self.baseline.value)

    @property
    def is_significant(self) -> bool | None:
        """None if there are too few cases to tell."""
        pair = self.sign * np.array([self.own.resamples, self.baseline.resamples])
        if not np.isfinite(pair).all():
            return None
        return p_value(*(pair if self.wins else pair[::-1])) < SIGNIFICANT


def answer(scores: pd.DataFrame, files: Sequence[str]) -> list[str]:
    """`scores` has its resamples, and `files` are the names of what the run read."""
    rows, title = _headline(scores[scores.value.notna()])
    if (own := rows[~rows.baseline]).empty:
        return []
    source = f", from {listing(files, 4)}" * bool(files)
    sentences = [f"These are the scores of the model {own.model.iloc[0]}{source}."]
    if not (contests := _contests(rows)):
        first = f"For {_subjects(own).iloc[0]}, its {title} is {_amount(own.iloc[0])}."
        return [*sentences, first, "It has no baseline to be compared with."]
    sentences += [_margin(contests[0], title), *_horizon(contests[0], scores)]
    return sentences + [_tally(contests)] * (len(contests) > 1)


def baselines_explained(scores: pd.DataFrame) -> str:
    names = scores.model[scores.baseline].unique()
    return "; ".join(f"{name} {BASELINES.get(name, 'is another model')}" for name in names)


def _headline(scores: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The one score by which the job is judged first, and its name."""
    errors, gridded = scores[scores.metric == "rmse"], scores.variable.notna()
    analyses = scores[(scores.stage == "analysis") & gridded]
    choices = {
        "analysis RMSE at withheld sites": analyses[analyses.metric == "withheld_rmse"],
        "analysis RMSE": analyses[analyses.metric == "rmse"],
        "RMSE": errors[(errors.stage == "estimate") & (errors.units != "1")],
    }
    if len(leads := errors.lead_hours.dropna().astype(float)):
        lead = leads.loc[(leads - USUAL_LEAD_HOURS).abs().idxmin()]
        choices[f"RMSE at {lead:g} h"] = errors[errors.lead_hours == lead]
    choices["Brier skill"] = scores[(scores.metric == "bss") & scores.lead_hours.isna()]
    return next(((rows, title) for title, rows in choices.items() if len(rows)), (scores[:0], ""))


def _subjects(rows: pd.DataFrame) -> pd.Series:
    return rows.variable.fillna(rows.event).fillna("the stations' probabilities")


def _contests(rows: pd.DataFrame) -> list[Contest]:
    """For rows of one score and one lead."""
    sign, names, own = -1 if rows.metric.iloc[0] == "bss" else 1, _subjects(rows), ~rows.baseline
    return [
        Contest(name, row, others.loc[(sign * others.value).idxmin()], sign)
        for name, (_, row) in zip(names[own], rows[own].iterrows(), strict=True)
        if len(others := rows[rows.baseline & (names == name)])
    ]


def _horizon(first: Contest, scores: pd.DataFrame) -> list[str]:
    """A forecast that wins at the usual lead may have lost its skill at a later one."""
    if not first.wins or pd.isna(first.own.lead_hours):
        return []
    same = (scores.metric == first.own.metric) & (_subjects(scores) == first.name)
    later = scores[same & (scores.lead_hours > first.own.lead_hours) & scores.value.notna()]
    for lead, rows in later.groupby("lead_hours"):
        if lost := next((x for x in _contests(rows) if not x.wins), None):
            return [f"By {lead:g} h it is no better than {lost.baseline.model}."]
    return []


def _amount(row: Any) -> str:
    return number(row.value) + ("" if row.units in ("", "1", "unscaled") else f" {row.units}")


def _margin(contest: Contest, title: str) -> str:
    own, baseline = contest.own, contest.baseline
    side = "better" if contest.wins else "worse"
    if contest.sign > 0 and baseline.value > 0:
        side = f"{abs(own.value / baseline.value - 1):.0%} {side}"
    side = "no different from" if own.value == baseline.value else f"{side} than"
    verdict = {
        True: "the difference is significant",
        False: "the difference is not significant",
        None: "there are too few cases to test the difference",
    }[contest.is_significant]
    return (
        f"For {contest.name}, its {title} is {_amount(own)}, which is {side} the strongest "
        f"baseline, {baseline.model} ({_amount(baseline)}); {verdict}."
    )


def _tally(contests: list[Contest]) -> str:
    wins = [contest for contest in contests if contest.wins]
    kind = "variables" if contests[0].sign > 0 else "events"
    text = f"It beats the strongest baseline for {len(wins)} of {len(contests)} {kind}"
    text += f", significantly for {sum(bool(x.is_significant) for x in wins)}" * bool(wins)
    others = [contest.name for contest in contests if not contest.wins]
    return text + f", but not for {listing(others, 6)}" * bool(wins and others) + "."
