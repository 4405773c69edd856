"""A row for each observation: what the filter made of it, and what it did for a forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback
from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.covariances.sample import anomalies, variance
from isotach.assimilation.impact import impacts
from isotach.assimilation.localization import Localization
from isotach.assimilation.observations.vector import Observations
from isotach.data.times import to_datetimes
from isotach.geo.geometry import Sphere
from isotach.precision import exact_float32

COLUMNS = (
    *("lat", "lon", "level", "offset", "channel", "value", "error", "background"),
    *("background_spread", "analysis", "analysis_spread", "used", "withheld", "impact"),
)


class InnovationLog(Callback):
    """Goes after `cycling` among a Trainer's callbacks.

    Args:
        sizes: Each channel's typical change in a step: the units in which errors are summed.
    """

    def __init__(self, cycling: Assimilation, sizes: Sequence[float]) -> None:
        self.cycling, self.sizes = cycling, torch.tensor(sizes)[:, None, None]
        self.rows: dict[int, Tensor] = {}  # by time, (observation, column)
        self.pending: dict[int, tuple[Tensor, Tensor]] = {}  # until their forecast can be verified
        sphere, setup = Sphere(cycling.diagnostics.layout.grid), cycling.derived
        cutoff_km = setup.long_cutoff_km or setup.cutoff_km if setup else None
        self.taper = Localization(sphere, cutoff_km) if cutoff_km else None

    @property
    def lead(self) -> int:
        """In seconds. The forecast from the background is a step older, and must be there too."""
        return (self.cycling.cycle.leads - 1) * self.cycling.step

    @exact_float32()
    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        latest, time = self.cycling.latest, self.cycling.state.time
        if latest is None or latest.observations is None or latest.record.innovations is None:
            return
        used = ~latest.record.innovations.rejected
        rows, weighted = self._described(latest.observations, used)
        if self.taper and self.lead > 0 and len(rows):
            self.pending[time] = weighted, latest.observations.positions
        if latest.withheld:
            rows = torch.cat([rows, self._described(latest.withheld, None)[0]])
        self.rows[time] = rows.cpu()
        self._add_impacts(time - self.lead, latest.truth)

    def _described(self, observations: Observations, used: Tensor | None) -> tuple[Tensor, Tensor]:
        assert self.cycling.latest is not None
        cycle, record = self.cycling.cycle, self.cycling.latest.record
        assert record.background is not None
        moved = cycle.at_own_times(observations, record.around)
        before, after = (
            observations.observe(cycle.operators.extended(x)) + observations.values - moved.values
            for x in (record.background, self.cycling.ensemble)
        )
        nothing, spread = torch.zeros_like(observations.values), variance(after)
        columns = [*observations.places.T, observations.offsets, observations.channels]
        columns += [observations.values, observations.errors]
        columns += [before.mean(0), variance(before).sqrt(), after.mean(0), spread.sqrt()]
        columns += [
            nothing if used is None else used,
            nothing + (used is None),
            nothing + torch.nan,
        ]
        # No analysis of a Kalman filter is less sure than its observation, but an inflated one is.
        weights = (observations.values - before.mean(0)) / moved.errors.square().maximum(spread)
        weighted = (anomalies(after) * weights * columns[-3]).nan_to_num(0, 0, 0)
        return torch.stack([x.double() for x in columns], 1), weighted

    def _add_impacts(self, start: int, truth: Tensor | None) -> None:
        state, diagnostics = self.cycling.state, self.cycling.diagnostics
        waiting = self.pending.get(start)
        self.pending = {time: x for time, x in self.pending.items() if time > start}
        if waiting is None or self.taper is None or len(state.forecasts) < self.cycling.cycle.leads:
            return
        newer, older = (x[:, : len(self.sizes)] for x in state.forecasts[-2:])
        verifying = state.ensemble[:, : len(self.sizes)].mean(0) if truth is None else truth
        errors = (newer.mean(0) + older.mean(0) - 2 * verifying).nan_to_num()
        errors = errors * diagnostics.constraints.weights / self.sizes.to(errors).square()
        weighted, positions = (x.to(errors.device) for x in waiting)
        found = impacts(weighted, positions, newer, errors / errors.numel(), self.taper)
        self.rows[start] = self.rows[start].clone()
        self.rows[start][: len(found), -1] = found.cpu()

    def table(self) -> pd.DataFrame:
        diagnostics, rows = self.cycling.diagnostics, list(self.rows.values())
        values = torch.cat(rows) if rows else torch.zeros(0, len(COLUMNS))
        table = pd.DataFrame(values.numpy(), columns=COLUMNS)
        cycles = np.repeat(list(self.rows), [len(x) for x in rows])
        channels = table.pop("channel").to_numpy(int) % len(diagnostics.labels)
        table.insert(0, "time", to_datetimes(cycles + table.pop("offset").round().to_numpy(int)))
        table.insert(1, "cycle", to_datetimes(cycles))
        table.insert(5, "variable", pd.Categorical.from_codes(channels, diagnostics.labels))
        own_levels = [x.level or np.nan for x in diagnostics.layout.channels]
        own_levels += [np.nan] * (len(diagnostics.labels) - len(own_levels))
        table["level"] = table.level.fillna(pd.Series(np.array(own_levels)[channels]))
        if len(self.cycling.ensemble) == 1:
            table[["background_spread", "analysis_spread"]] = np.nan
        return table.astype({"used": bool, "withheld": bool})

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "pending": self.pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def desroziers_estimates(innovations: pd.DataFrame) -> pd.DataFrame:
    """The errors that the innovations imply (Desroziers et al. 2005), beside those assumed.

    With dᵇ and dᵃ the observation less background and analysis, R = ⟨dᵃ dᵇ⟩ and
    H B Hᵀ = ⟨(dᵇ − dᵃ) dᵇ⟩, if the gain is right. Otherwise they point towards the right values.
    """
    used = innovations[innovations.used]
    before, after = used.value - used.background, used.value - used.analysis
    squares = {
        "observation_error": used.error**2,
        "estimated_observation_error": after * before,
        "background_spread": used.background_spread**2,
        "estimated_background_error": (before - after) * before,
    }
    groups = pd.DataFrame(squares).groupby(used.variable, observed=True)
    return np.sqrt(groups.mean().clip(lower=0)).assign(count=groups.size()).reset_index()


def site_impacts(innovations: pd.DataFrame) -> pd.DataFrame:
    """Each site's summed impact in a mean cycle."""
    known = innovations[innovations.impact.notna()]
    sums = known.groupby(["lat", "lon"]).impact.sum() / max(known.cycle.nunique(), 1)
    return sums.reset_index()
