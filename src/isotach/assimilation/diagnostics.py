"""What is measured in each cycle, and the summary of a run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from isotach.assimilation.observations.vector import Observations
from isotach.data.layout import Layout
from isotach.data.times import to_datetimes
from isotach.errors import DivergenceError
from isotach.scores.gridded import area_mean, crps_of_errors, rank_histogram
from isotach.scores.table import FORMULAS, field_rows

SPIN_UP_CYCLES = 8
DIVERGED = 20  # an RMSE of this many climatological standard deviations
Series = tuple[str, str, float]  # what is compared with, the stage, and the lead in hours or 0


class Diagnostics(nn.Module):
    """
    Args:
        std: Each channel's climatological standard deviation, by which a blow-up is known.
        spin_up: Cycles that the summary leaves out.
        keep_fields: Keep the mean and spread of every analysis.
        derived: The names that observation operators give.
    """

    weights: Tensor

    def __init__(
        self,
        layout: Layout,
        std: Sequence[float] | None = None,
        *,
        spin_up: int = SPIN_UP_CYCLES,
        keep_fields: bool = True,
        derived: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.layout, self.spin_up, self.keep_fields = layout, spin_up, keep_fields
        self.register_buffer("weights", layout.grid.area_weights(), persistent=False)
        self.limits = DIVERGED * torch.tensor(std or [torch.inf] * len(layout.channels))
        self.labels, self.units = [*layout.labels, *derived], layout.units + [""] * len(derived)
        self.times: list[int] = []
        self.series: dict[Series, dict[int, dict[str, Tensor]]] = {}  # then by time and term
        self.means: list[Tensor] = []
        self.spreads: list[Tensor] = []
        self.latest: dict[str, Tensor] = {}
        self.earlier_cycles = 0  # of the runs that this one continues

    def add(
        self, stage: str, ensemble: Tensor, truth: Tensor | None, time: int, lead_hours: float = 0
    ) -> dict[str, float]:
        """Record a stage of one cycle, and return the figures to log."""
        ensemble, members = ensemble[:, : len(self.layout.channels)], len(ensemble)
        origin = ensemble[0] if truth is None else truth
        errors = ensemble - origin  # small numbers, which float32 sums well
        error = errors.mean(0)
        variance = (errors - error).square_().sum(0) / (members - 1)
        # The factor lets a reliable ensemble of any size have a spread over error of 1.
        terms = {"variance": area_mean(variance, self.weights) * (members + 1) / members}
        size = origin.flatten(1).var(1) / 4 if truth is None else terms["variance"]
        if truth is not None:
            terms["squared"] = size = area_mean(error.square(), self.weights)
            terms["absolute"] = area_mean(error.abs(), self.weights)
            terms["crps"] = crps_of_errors(errors, weights=self.weights)
            if not lead_hours:
                terms["ranks"] = rank_histogram(ensemble, truth, weights=self.weights)
        self._require_bounded(stage, torch.maximum(size, terms["variance"]).sqrt().cpu())
        terms = self._keep(("fields", stage, lead_hours), time, terms)
        if lead_hours:
            return {}
        self.latest[stage] = origin + error
        if stage == "analysis":
            self._end_cycle(time, truth, variance)
        figures = {"spread": terms["variance"].sqrt()}
        if truth is not None:
            figures |= {"rmse": terms["squared"].sqrt(), "mae": terms["absolute"]}
        return {
            f"{stage}_{name}/{label}": value
            for name, values in figures.items()
            for label, value in zip(self.layout.labels, values.tolist(), strict=True)
        }

    def _require_bounded(self, stage: str, sizes: Tensor) -> None:
        for label, size, limit in zip(self.layout.labels, sizes, self.limits, strict=True):
            if not size < limit:
                state = f"off by {float(size):.3g}" if size.isfinite() else "no longer finite"
                raise DivergenceError(f"the {stage} of {label} is {state}")

    def _end_cycle(self, time: int, truth: Tensor | None, variance: Tensor) -> None:
        self.times.append(time)
        self.latest.pop("truth", None)
        self.latest |= {} if truth is None else {"truth": truth}
        if self.keep_fields:
            self.means.append(self.latest["analysis"].cpu())
            self.spreads.append(variance.sqrt().cpu())

    def add_withheld(
        self, stage: str, observed: Tensor, withheld: Observations, time: int, lead_hours: float
    ) -> None:
        errors = observed - withheld.values
        crps = crps_of_errors(errors[..., None, None], weights=errors.new_ones(1))
        terms = {"withheld_squared": errors.mean(0).square(), "withheld_crps": crps}
        self._keep(("withheld", stage, lead_hours), time, self._sums(withheld.channels, terms))

    def add_innovations(
        self, channels: Tensor, innovations: Tensor, variances: Tensor, gross: Tensor, time: int
    ) -> None:
        terms = {"innovation": innovations, "departure": innovations**2, "expected": variances}
        sums = self._sums(channels[~gross], {name: x[~gross] for name, x in terms.items()})
        sums["rejected"] = self._sums(channels[gross], {})["count"]
        self._keep(("innovations", "background", 0), time, sums)

    def _sums(self, channels: Tensor, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        values = torch.stack([torch.ones_like(channels).double(), *terms.values()])
        sums = values.new_zeros(len(values), len(self.labels))
        sums.index_add_(1, channels % len(self.labels), values)
        return dict(zip(("count", *terms), sums, strict=True))

    def _keep(self, series: Series, time: int, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = {name: values.cpu() for name, values in terms.items()}
        self.series.setdefault(series, {})[time] = terms
        return terms

    def cycle_count(self) -> int:
        return self.earlier_cycles + len(self.times)

    def settled_times(self) -> list[int]:
        return self.times[max(0, self.spin_up - self.earlier_cycles) :]

    def stacked(self, series: Series, times: Sequence[int]) -> dict[str, np.ndarray]:
        """Each term at those of `times` that have all terms, (time, channel), and `time`."""
        cycles = self.series.get(series, {})
        most = max(map(len, cycles.values()), default=0)
        found = [time for time in times if time in cycles and len(cycles[time]) == most]
        if not found:
            return {}
        terms = {k: np.stack([cycles[time][k] for time in found]) for k in cycles[found[0]]}
        return {name: x.astype(float) for name, x in terms.items()} | {"time": np.array(found)}

    def score_rows(self, **keys: Any) -> Iterator[dict[str, object]]:
        for series in sorted(self.series, key=lambda key: (key[0], key[2], key[1] == "analysis")):
            cases, (_, stage, lead) = self.stacked(series, self.settled_times()), series
            count = len(self.layout.channels if series[0] == "fields" else self.labels)
            names = self.labels[:count], self.units[:count]
            rows = field_rows(cases, *names, stage=stage, lead_hours=lead or None, **keys)
            yield from (row for row in rows if np.isfinite(row["value"]))  # type: ignore[call-overload]

    def by_cycle(self) -> pd.DataFrame:
        tables = []
        for series in (series for series in self.series if not series[2]):
            cases = self.stacked(series, self.times)
            labels = self.layout.labels if series[0] == "fields" else self.labels
            levels = [series[1]], to_datetimes(cases["time"]), labels
            with np.errstate(invalid="ignore"):  # a cycle may have no observations
                columns = {
                    metric: formula(*(cases[name] for name in names)).ravel()
                    for metric, (names, formula) in FORMULAS.items()
                    if cases.keys() >= set(names)
                }
            if series[0] == "innovations":
                columns |= {"used": cases["count"].ravel(), "rejected": cases["rejected"].ravel()}
            index = pd.MultiIndex.from_product(levels, names=["stage", "time", "variable"])
            tables.append(pd.DataFrame(columns, index))
        merged = pd.concat(tables).groupby(["stage", "time", "variable"], sort=False).first()
        return merged.reset_index().sort_values("stage", ascending=False, kind="stable")

    def rank_shares(self, stage: str) -> np.ndarray | None:
        """The rank histogram after spin-up, (channel, members + 1), if there is a truth."""
        ranks = self.stacked(("fields", stage, 0), self.settled_times()).get("ranks")
        return None if ranks is None else ranks.mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        kept = "times", "series", "means", "spreads", "latest", "earlier_cycles"
        return {name: getattr(self, name) for name in kept}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
