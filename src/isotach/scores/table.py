"""The scores table that every job ends with."""

from collections.abc import Iterable, Mapping

import pandas as pd

KEYS = ["model", "baseline", "variable", "metric", "stage", "lead_hours", "event", "units"]
COLUMNS = [*KEYS, "value", "low", "high"]

Best = str | float | None  # "lowest", "highest", the ideal value, or None if it ranks nothing
# Of Isotach's own metrics. They stand here so that `compare` needs no torch.
BEST: dict[str, Best] = {
    **dict.fromkeys(("rmse", "mae", "crps", "withheld_rmse", "withheld_crps"), "lowest"),
    **dict.fromkeys(("brier", "innovation_rms", "peak_wind_error", "spectrum_factor"), "lowest"),
    **dict.fromkeys(("kl", "mismatch", "lpips", "fid", "energy", "wasserstein"), "lowest"),
    **dict.fromkeys(("acc", "bss", "psnr", "ssim", "fss"), "highest"),
    **dict.fromkeys(("spread_ratio", "innovation_ratio", "frequency_bias", "gradient_ratio"), 1.0),
    **dict.fromkeys(("innovation_mean", "peak_wind_bias"), 0.0),
    "spread": None,
}


def shortfalls(metrics: pd.Series, values: pd.Series, own: Mapping[str, Best] = {}) -> pd.Series:
    """The scores turned so that lower is always better. `own` is what `BEST` is, for a user's."""
    best = metrics.map(BEST | dict(own))
    ideal = pd.to_numeric(best, errors="coerce")
    signed = values * best.map({"lowest": 1, "highest": -1})
    return signed.where(ideal.isna(), (values - ideal).abs())


def own_metrics(scores: pd.DataFrame) -> dict[str, Best]:
    """The metrics of a user's scores, and what is best in each."""
    own = scores[~scores.metric.isin(BEST)].drop_duplicates("metric")
    return {row.metric: None if pd.isna(row.best) else row.best for row in own.itertuples()}


def scores_table(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=[*COLUMNS, "best", "resamples"])
