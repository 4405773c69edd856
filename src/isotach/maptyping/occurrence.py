"""When each type occurs: every date's type, and frequencies by season and year."""

import numpy as np
import pandas as pd
from torch import Tensor

from isotach.data.times import to_datetimes
from isotach.maptyping.model import TypingModel

SEASONS = ("DJF", "MAM", "JJA", "SON")


def type_dates(model: TypingModel, times: Tensor, types: Tensor) -> pd.DataFrame:
    """`types` is (time, slot), of a model with one slot."""
    known = model.archive.types.unique().tolist()
    names = {k: model.type_name(0, k) for k in sorted({*known, *types[:, 0].tolist()})}
    labels = pd.Categorical([names[k] for k in types[:, 0].tolist()], list(names.values()))
    time = pd.DatetimeIndex(to_datetimes(times.cpu().numpy()))
    season = pd.Categorical.from_codes(time.month % 12 // 3, SEASONS)
    return pd.DataFrame({"time": time, "season": season, "type": labels})


def type_frequencies(dates: pd.DataFrame) -> pd.DataFrame:
    """Each type's share of each season, each year, each season of each year, and "all".

    A winter is counted in the year of its January; a whole year is a calendar year.
    """
    year, tables = dates.time.dt.year, []
    of_season = year + (dates.time.dt.month == 12)
    everything = np.full(len(dates), "all")
    periods = (everything, everything), (everything, dates.season), (year, everything)
    for years, seasons in (*periods, (of_season, dates.season)):
        counts = (
            dates.assign(year=years, season=seasons)
            .groupby(["year", "season", "type"], observed=False)
            .size()
        )
        share = counts / counts.groupby(["year", "season"]).transform("sum")
        tables.append(pd.DataFrame({"count": counts, "frequency": share}).dropna().reset_index())
    return pd.concat(tables, ignore_index=True).astype({"year": str, "season": str, "type": str})
