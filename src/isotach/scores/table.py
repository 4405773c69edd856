"""The scores table that every job ends with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from isotach.scores.intervals import estimate, score_cells

KEYS = ["model", "baseline", "variable", "metric", "stage", "lead_hours", "event", "units"]
COLUMNS = [*KEYS, "value", "low", "high"]

# Each metric: the terms that it needs of every case, and its formula in their means.
FORMULAS: dict[str, tuple[tuple[str, ...], Any]] = {
    "rmse": (("squared",), np.sqrt),
    "mae": (("absolute",), np.positive),
    "acc": (("acc",), np.positive),
    "crps": (("crps",), np.positive),
    "spread_ratio": (("variance", "squared"), lambda v, s: np.sqrt(v / np.maximum(s, 1e-300))),
    "spread": (("variance",), np.sqrt),
    # Against observations, the terms are sums over as many as each case has.
    "withheld_rmse": (("withheld_squared", "count"), lambda s, n: np.sqrt(s / n)),
    "withheld_crps": (("withheld_crps", "count"), np.divide),
    "innovation_mean": (("innovation", "count"), np.divide),
    "innovation_rms": (("departure", "count"), lambda s, n: np.sqrt(s / n)),
    "innovation_ratio": (("expected", "departure"), lambda v, s: np.sqrt(v / s)),
}
DIMENSIONLESS = {"acc", "spread_ratio", "innovation_ratio"}
HIGHER_IS_BETTER = {"acc", "bss", "psnr", "ssim"}
IDEALS = {
    "spread_ratio": 1.0,
    "innovation_ratio": 1.0,
    "innovation_mean": 0.0,
    "peak_wind_bias": 0.0,
}
UNRANKED = {"spread"}  # for all others, lower is better


def shortfalls(metrics: pd.Series, values: pd.Series) -> pd.Series:
    """The scores turned so that lower is always better."""
    signed = values.where(~metrics.isin(HIGHER_IS_BETTER), -values)
    signed = signed.mask(metrics.isin(UNRANKED))
    return signed.where(~metrics.isin(IDEALS), (values - metrics.map(IDEALS)).abs())


def field_rows(
    cases: Mapping[str, np.ndarray],
    labels: Sequence[str],
    units: Sequence[str],
    groups: np.ndarray | None = None,
    **keys: Any,
) -> Iterator[dict[str, object]]:
    """A row for each variable and each metric that the terms, (case, variable), allow."""
    for metric, (names, formula) in FORMULAS.items():
        if cases.keys() >= set(names):
            with np.errstate(invalid="ignore"):  # a variable may have no observations
                estimates = estimate(formula, *(cases[name] for name in names), groups=groups).T
            for label, unit, estimated in zip(labels, units, estimates, strict=True):
                unit = "1" if metric in DIMENSIONLESS else unit
                row = {"variable": label, "metric": metric, "units": unit}
                yield keys | row | score_cells(estimated)


def scores_table(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=[*COLUMNS, "resamples"])
