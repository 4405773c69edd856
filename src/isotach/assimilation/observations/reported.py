"""Real observations, gathered into cycles."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import torch

from isotach.assimilation.observations.quality import impossible, masked, require_one_period
from isotach.assimilation.observations.table import place_on_levels, to_observations
from isotach.assimilation.observations.vector import Observations
from isotach.data.layout import Layout
from isotach.data.summary import DataSummary
from isotach.data.tables.observations import checked
from isotach.data.times import span_text, to_seconds
from isotach.errors import InputError, listing
from isotach.geo.geometry import Sphere

PLACE = ["variable", "lat", "lon", "level"]
DISAGREEMENT = 5  # stated errors, between two values of one place and time that are averaged


class Reported:
    """
    Args:
        first, step: The first cycle's time, and the seconds to the next.
        window: Seconds that an observation may lie from its cycle.
        withhold: The share of the sites that is only scored, never assimilated.
        derived: Names that observation operators give.
        trained_on: The model's data, by which impossible values and masked places are known.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        layout: Layout,
        *,
        first: int,
        step: int,
        window: float,
        withhold: float = 0,
        derived: Collection[str] = (),
        trained_on: DataSummary | None = None,
        seed: int = 0,
    ) -> None:
        self.geometry = Sphere(layout.grid)
        self.set_aside: dict[str, int] = {}
        if "time" not in table:
            raise InputError(f"Observations need a time; the columns: {listing(table.columns)}.")
        table = checked(table)
        self.set_aside |= table.attrs.get("set_aside", {})
        table = table.reset_index(drop=True)
        times = to_seconds(pd.to_datetime(table["time"], utc=True).dt.tz_localize(None).to_numpy())
        cycles = first + (times - first + step // 2) // step * step
        table = table.assign(cycle=cycles, offset=times - cycles, lon=table["lon"] % 360)
        table["apart"] = table.offset.abs()
        table = self._keep(table, cycles >= first, "before the first cycle")
        table = self._keep(table, table.apart <= window, "between cycles")
        names = [*layout.variables, *derived]
        spelled = {name.upper(): name for name in names} | {name: name for name in names}
        table["variable"] = (
            table["variable"].map(spelled).fillna(table["variable"].str.upper().map(spelled))
        )
        table = self._keep(table, table["variable"].notna(), f"not of {listing(names)}")
        row, column = layout.grid.locate(table["lat"].to_numpy(), table["lon"].to_numpy())
        table = self._keep(table, np.isfinite(row + column), "outside the grid")
        table = table.join(place_on_levels(table, layout, derived))
        table = self._keep(table, table.channel.notna(), "beyond the model's levels")
        if trained_on is not None:
            table = self._keep(table, ~impossible(table, trained_on), "impossible")
            table = self._keep(table, ~masked(table, trained_on), "where the field does not exist")
        if table.empty:
            when = f" They run from {span_text(np.sort(times))}." if len(times) else ""
            raise InputError(f"No observation can be used: {self.describe_set_aside()}.{when}")
        require_one_period(table, step)
        self.table = self._merged(table)
        # By a hash of the place, so that a site stays withheld when a later run has other sites.
        sites = self.table[["lat", "lon"]].round(4).assign(seed=seed)
        self.table["withheld"] = pd.util.hash_pandas_object(sites, index=False) / 2**64 < withhold
        self.rows = self.table.groupby(["cycle", "withheld"]).indices
        if self.table.withheld.all():
            raise InputError("Every site is withheld. Lower observations.withhold.")

    def _keep(self, table: pd.DataFrame, kept: np.ndarray, reason: str) -> pd.DataFrame:
        if lost := len(table) - int(kept.sum()):
            self.set_aside[reason] = lost
        return table[kept]

    def _merged(self, table: pd.DataFrame) -> pd.DataFrame:
        """One value for each place and cycle: the mean of those nearest to it in time.

        Values that contradict each other stay apart, so that the background can reject one.
        """
        group = table.groupby(["cycle", *PLACE], dropna=False).ngroup()
        nearest = table[table.apart == table.apart.groupby(group).transform("min")]
        nearest = nearest.drop_duplicates(["cycle", *PLACE, "value", "error"])
        values, errors = (nearest[name].groupby(group) for name in ("value", "error"))
        disagree = values.transform("max") - values.transform(
            "min"
        ) > DISAGREEMENT * errors.transform("max")
        group = nearest.groupby([group, nearest["value"].where(disagree, 0)]).ngroup()
        weights = nearest["error"].clip(lower=1e-100) ** -2
        weights /= weights.groupby(group).transform("sum")
        merged = nearest.groupby(group).first()
        for name in ("value", "offset"):
            merged[name] = (nearest[name] * weights).groupby(group).sum()
        merged["error"] = nearest["error"].groupby(group).min()  # repeats are not independent
        if len(merged) < len(table):
            self.set_aside["repeated"] = len(table) - len(merged)
        return merged.reset_index(drop=True)

    def describe_set_aside(self) -> str:
        return listing(f"{count} {reason}" for reason, count in self.set_aside.items())

    def typical_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitudes and longitudes of a cycle that has the median number of them."""
        used = self.table[~self.table.withheld].drop_duplicates(["cycle", "lat", "lon"])
        counts = used.cycle.value_counts()
        own = used[used.cycle == counts.index[(len(counts) - 1) // 2]]
        return own.lat.to_numpy(), own.lon.to_numpy()

    def at(self, time: int, withheld: bool = False) -> Observations:
        return to_observations(self.table.iloc[self.rows.get((time, withheld), [])], self.geometry)

    def __call__(self, truth: torch.Tensor | None, time: int) -> Observations:
        return self.at(time)
