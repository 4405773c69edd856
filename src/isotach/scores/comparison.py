"""Pool seeds, find the best in each score, and test its lead.

Runs on the same test data resample the same blocks of cases, so the difference of their stored
resamples is a paired block bootstrap.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from isotach.scores.intervals import RESAMPLES
from isotach.scores.table import Best, shortfalls

SIGNIFICANT = 0.05
SCORE = ["variable", "metric", "stage", "lead_hours", "event", "units"]
ENTRY = ["baseline", "model", "group"]  # a line of the table; group numbers its settings
ANALYSIS_METRICS = ("rmse", "crps", "spread_ratio", "withheld_rmse")
POOLED_METRICS = ("kl", "rmse", "mae", "psnr", "ssim", "fid", "lpips", "crps", "spread_ratio")
Resamples = Callable[[int], np.ndarray | None]  # of a run, (row, resample)


def headline(kinds: pd.DataFrame, own: Mapping[str, Best]) -> pd.DataFrame:
    """The few scores by which a family is usually judged, and a user's `own`."""
    leads = kinds.lead_hours[kinds.lead_hours > 0]
    chosen = kinds.lead_hours.isin([0, leads.min(), 24, 48, 72, leads.max()])
    choices = (
        (kinds.stage == "analysis") & kinds.metric.isin(ANALYSIS_METRICS),
        (kinds.metric == "bss") & chosen,
        (kinds.stage == "estimate") & (kinds.variable == "") & kinds.metric.isin(POOLED_METRICS),
        (kinds.metric == "rmse") & chosen,
    )
    users = kinds.metric.isin(own) & chosen & ~kinds.stage.isin(["background", "member"])
    return next((kinds[choice | users] for choice in choices if choice.any()), kinds)


def ranked(
    rows: pd.DataFrame, shown: pd.DataFrame, resamples: Resamples, own: Mapping[str, Best]
) -> pd.DataFrame:
    """A row for each entry and score, with seeds, value, low, high, best, shown and p_value."""
    pooled = rows.groupby(ENTRY + SCORE, sort=False).agg(
        value=("value", "mean"),
        spread=("value", "std"),
        seeds=("value", "size"),
        low=("low", "mean"),
        high=("high", "mean"),
    )
    pooled = _without_repeated_baselines(pooled.reset_index())
    varies = pooled.spread > 0
    half = stdtrit(pooled.seeds - 1, 0.975) * pooled.spread / np.sqrt(pooled.seeds)
    pooled["low"] = pooled.low.mask(varies, pooled.value - half)
    pooled["high"] = pooled.high.mask(varies, pooled.value + half)
    pooled["column"] = pooled.groupby(SCORE, sort=False).ngroup()
    pooled["shortfall"] = shortfalls(pooled.metric, pooled.value, own)
    pooled["best"] = pooled.shortfall == pooled.groupby("column").shortfall.transform("min")
    keys = pd.MultiIndex.from_frame
    pooled["shown"], pooled["p_value"] = keys(pooled[SCORE]).isin(keys(shown)), np.nan
    leaders = (
        pooled[pooled.shown].dropna(subset="shortfall").sort_values("shortfall", kind="stable")
    )
    leaders = leaders.groupby("column").head(2)
    sources = leaders[ENTRY + SCORE].reset_index().merge(rows).groupby("index")
    for _, pair in leaders.groupby("column"):
        draws = [_draws(sources.get_group(k), resamples, own) for k in pair.index]
        if len(pair) == 2 and np.isfinite(np.array(draws)).all():
            pooled.loc[pair.index[0], "p_value"] = p_value(*draws)
    return pooled.sort_values(["baseline", "group"], kind="stable", ignore_index=True)


def p_value(leader: np.ndarray, runner_up: np.ndarray) -> float:
    """Two-sided, from the paired resamples of two shortfalls."""
    return min(1, 2 * (int((leader >= runner_up).sum()) + 1) / (len(leader) + 1))


def _without_repeated_baselines(pooled: pd.DataFrame) -> pd.DataFrame:
    """A baseline that no setting changes is kept once, and marked as having no settings."""
    others = pooled[pooled.baseline]
    changes = others.groupby(["model", *SCORE]).value.transform("nunique") > 1
    constant = others[~others.model.isin(others.model[changes])]
    pooled["constant"] = pooled.index.isin(constant.index)
    return pooled.drop(constant.index[constant.duplicated(["model", *SCORE])])


def _draws(seeds: pd.DataFrame, resamples: Resamples, own: Mapping[str, Best]) -> np.ndarray:
    """Resampled shortfalls of a mean over seeds, with the uncertainty of that mean added."""
    stored = [(resamples(run), row) for run, row in zip(seeds.run, seeds.row, strict=True)]
    draws = [np.full(RESAMPLES, np.nan) if all_ is None else all_[row] for all_, row in stored]
    mean = np.mean(draws, 0, dtype=float)
    if len(seeds) > 1:
        random = np.random.default_rng(int(seeds.run.iloc[0]))
        mean += seeds.value.sem() * random.standard_t(len(seeds) - 1, len(mean))
    return shortfalls(
        pd.Series([seeds.metric.iloc[0]] * len(mean)), pd.Series(mean), own
    ).to_numpy()
