"""What is measured in each cycle, and the summary of a run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from isotach.assimilation.covariances.sample import variance as variance_of
from isotach.assimilation.cycle import Cycle, CycleRecord, FilterState, Innovations
from isotach.assimilation.observations.vector import Observations
from isotach.data.layout import Layout
from isotach.data.state import Constraints, State
from isotach.data.times import HOUR, to_datetimes
from isotach.errors import DivergenceError, InputError
from isotach.forecast.breakdown import regions_of
from isotach.scores.gridded import crps_of_errors, rank_histogram
from isotach.scores.score import (
    FIELD_SCORES,
    RMSE,
    SPREAD,
    SPREAD_RATIO,
    Forecasts,
    Score,
    own_scores,
    variance,
)
from isotach.scores.scorer import Scorer

SPIN_UP_CYCLES = 8
CYCLES_TO_JUDGE = 4  # before a filter that rejects most observations is stopped
DIVERGED = 20  # an RMSE of this many climatological standard deviations
STAGES = "forecast", "background", "analysis", "smoothed"
Series = tuple[str, str, float]  # what is compared with, the stage, and the lead in hours or 0


REGIONAL = RMSE, SPREAD_RATIO, SPREAD
SCORES = (
    *FIELD_SCORES,
    # Against observations, the terms are sums over as many as each cycle has.
    Score("withheld_rmse", "withheld_squared", "count", formula=lambda s, n: np.sqrt(s / n)),
    Score("withheld_crps", "withheld_crps", "count", formula=np.divide),
    Score("innovation_mean", "innovation", "count", formula=np.divide),
    Score("innovation_rms", "departure", "count", formula=lambda s, n: np.sqrt(s / n)),
    Score(
        "innovation_ratio", "expected", "departure", formula=lambda v, s: np.sqrt(v / s), units="1"
    ),
)


class Diagnostics(nn.Module):
    """
    Args:
        std: Each channel's climatological standard deviation, by which a blow-up is known.
        state: Says which channels and cells are scored; by default all.
        scores: Further scores of the fields.
        spin_up: Cycles that the summary leaves out.
        keep_fields: Keep the mean and spread of every analysis.
        derived: The names that observation operators give.
    """

    def __init__(
        self,
        layout: Layout,
        std: Sequence[float] | None = None,
        *,
        state: State | None = None,
        scores: Sequence[Any] | None = None,
        spin_up: int = SPIN_UP_CYCLES,
        keep_fields: bool = True,
        derived: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.layout, self.spin_up, self.keep_fields = layout, spin_up, keep_fields
        state = state or State.unconstrained(len(layout.channels))
        self.constraints, self.scored = Constraints(state, layout.grid), state.scored(layout.labels)
        self.limits = DIVERGED * torch.tensor(std or [torch.inf] * len(layout.channels))
        self.labels, self.units = [*layout.labels, *derived], layout.units + [""] * len(derived)
        self.scorer = Scorer([*SCORES, *own_scores(scores)])  # by `Series`, and then by time
        self.regions, self.regional = dict(regions_of(layout.grid, {})), Scorer(REGIONAL)
        self.times: list[int] = []
        self.smoothed: dict[int, Tensor] = {}  # the smoother's mean, by time
        self.awaited: dict[int, Tensor] = {}  # the truths that it has yet to be scored against
        self.means: list[Tensor] = []
        self.spreads: list[Tensor] = []
        self.error_sums = torch.zeros(())  # at each point: of the count, errors and their squares
        self.latest: dict[str, Tensor] = {}
        self.earlier_cycles = 0  # of the runs that this one continues
        self.clamped = 0  # values that a model step took too far from the ensemble
        self.screened = torch.zeros(3, len(self.labels))  # by channel: used, rejected, and cycles

    def add_cycle(
        self,
        state: FilterState,
        record: CycleRecord,
        truth: Tensor | None,
        withheld: Observations | None,
        cycle: Cycle,
    ) -> dict[str, float]:
        """Score every stage of one cycle, and return the figures to log."""
        if record.innovations is not None:
            self._add_innovations(record.innovations, state.time)
        self.clamped += 0 if record.clamped is None else int(record.clamped.sum())
        stages = [
            ("forecast", k * cycle.interval / HOUR, x) for k, x in enumerate(state.forecasts, 1)
        ]
        stages += [] if record.background is None else [("background", 0, record.background)]
        figures: dict[str, float] = {}
        for stage, lead, ensemble in (*stages, ("analysis", 0, state.ensemble)):
            figures |= self._add_fields(("fields", stage, lead), ensemble, truth, state.time)
            if withheld:
                observed = withheld.observe(cycle.operators.extended(ensemble))
                self._add_withheld(("withheld", stage, lead), observed, withheld, state.time)
        if state.lagged is not None:
            self.awaited |= {} if truth is None else {state.time: truth}
            oldest = state.lagged[:, -cycle.lagged_layers :][:, : len(self.layout.channels)]
            self._add_smoothed(oldest, state.time - cycle.lag * cycle.interval)
        return figures

    def _add_smoothed(self, members: Tensor, time: int) -> None:
        if self.keep_fields and time in self.times[-1000:]:
            self.smoothed[time] = self.constraints.blanked(members.mean(0)).cpu()
        if (truth := self.awaited.pop(time, None)) is not None:
            batch = Forecasts(members[:, None], truth[None].to(members), self.constraints.weights)
            self.scorer.add(("fields", "smoothed", 0), [time], batch)

    def _add_regions(self, members: Tensor, truth: Tensor, time: int) -> None:
        weights = self.constraints.weights.expand(self.layout.shape)
        for region, (rows, _) in self.regions.items():
            batch = Forecasts(*(x[..., rows, :] for x in (members, truth[None], weights)))
            self.regional.add(region, [time], batch)

    def regional_rows(self, **keys: Any) -> Iterator[dict[str, object]]:
        for region in self.regional.series:
            keys |= {"region": region, "stage": "analysis", "cases": self.settled_times()}
            rows = self.regional.rows(region, self.scored, self.layout.units, **keys)
            yield from (row for row in rows if np.isfinite(row["value"]))

    def _add_fields(
        self, series: Series, ensemble: Tensor, truth: Tensor | None, time: int
    ) -> dict[str, float]:
        (_, stage, lead), members = series, ensemble[:, None, : len(self.layout.channels)]
        batch = Forecasts(
            members, members[0] if truth is None else truth[None], self.constraints.weights
        )
        if truth is None:
            spread = variance(batch)
            terms = self.scorer.keep(series, [time], {} if spread is None else {"variance": spread})
            size = members[0].flatten(2).var(2).cpu() / 4
        else:
            terms = self.scorer.add(series, [time], batch)
            size = terms["squared"]
        self._require_bounded(stage, torch.maximum(size, terms.get("variance", size))[0].sqrt())
        if lead:
            return {}
        if truth is not None and len(members) > 1:
            ranks = rank_histogram(members, batch.observed, weights=batch.weights)
            self.scorer.keep(series, [time], {"ranks": ranks})
        self.latest[stage] = self.constraints.blanked(batch.mean[0])
        if stage == "analysis":
            self._end_cycle(time, truth, members[:, 0])
            if truth is not None:
                self._add_regions(members, truth, time)
        figures = {"spread": terms["variance"].sqrt()} if "variance" in terms else {}
        if truth is not None:
            figures |= {"rmse": terms["squared"].sqrt(), "mae": terms["absolute"]}
        return {
            f"{stage}_{name}/{label}": value
            for name, values in figures.items()
            for label, value in zip(self.scored, values[0].tolist(), strict=True)
            if label is not None
        }

    def _require_bounded(self, stage: str, sizes: Tensor) -> None:
        for label, size, limit in zip(self.layout.labels, sizes, self.limits, strict=True):
            if not size < limit:
                state = f"off by {float(size):.3g}" if size.isfinite() else "no longer finite"
                raise DivergenceError(f"the {stage} of {label} is {state}")

    def _end_cycle(self, time: int, truth: Tensor | None, members: Tensor) -> None:
        self.times.append(time)
        self.latest.pop("truth", None)
        self.latest |= {} if truth is None else {"truth": truth}
        if self.keep_fields:
            spread = variance_of(members).sqrt().float()
            self.means.append(self.latest["analysis"].cpu())
            self.spreads.append(self.constraints.blanked(spread).cpu())
            if truth is not None and self.cycle_count() > self.spin_up:
                error = self.means[-1] - truth.cpu()
                terms = torch.stack([error.isfinite(), error, error.square()])
                self.error_sums = self.error_sums.cpu() + terms.nan_to_num()

    def _add_withheld(
        self, series: Series, observed: Tensor, withheld: Observations, time: int
    ) -> None:
        errors = observed - withheld.values
        terms = {"withheld_squared": errors.mean(0).square()}
        if len(errors) > 1:
            terms["withheld_crps"] = crps_of_errors(
                errors[..., None, None], weights=errors.new_ones(1)
            )
        self.scorer.keep(series, [time], self._sums(withheld.channels, terms))

    def _add_innovations(self, innovations: Innovations, time: int) -> None:
        channels, values, variances, rejected = innovations
        terms = {"innovation": values, "departure": values**2, "expected": variances}
        terms = {name: x.where(~rejected, 0) for name, x in terms.items()}
        sums = self._sums(channels, terms | {"rejected": rejected.double()})
        sums["count"] = sums["count"] - sums["rejected"]
        sums = self.scorer.keep(("innovations", "background", 0), [time], sums)
        self.screened += torch.cat(
            [sums["count"], sums["rejected"], sums["count"] + sums["rejected"] > 0]
        )
        self.require_accepted(CYCLES_TO_JUDGE)

    def require_accepted(self, fewest_cycles: int) -> None:
        """An analysis that most observations did not enter would be a free run in disguise."""
        for label, (used, rejected, cycles) in zip(
            self.labels, self.screened.T.tolist(), strict=True
        ):
            if cycles >= fewest_cycles and rejected > max(used, 2):
                raise InputError(
                    f"{rejected:.0f} of {used + rejected:.0f} observations of {label} are too far "
                    "from the background to be used. Check their units, what they measure, and "
                    "their errors."
                )

    def _sums(self, channels: Tensor, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each term's sum and the count, (1, channel)."""
        values = torch.stack([torch.ones_like(channels).double(), *terms.values()])
        sums = values.new_zeros(len(values), len(self.labels))
        sums.index_add_(1, channels % len(self.labels), values)
        return dict(zip(("count", *terms), sums[:, None], strict=True))

    def cycle_count(self) -> int:
        return self.earlier_cycles + len(self.times)

    def settled_times(self) -> list[int]:
        return self.times[max(0, self.spin_up - self.earlier_cycles) :]

    def score_rows(self, **keys: Any) -> Iterator[dict[str, object]]:
        for series in sorted(self.scorer.series, key=lambda x: (x[0], x[2], STAGES.index(x[1]))):
            labels = self.scored if series[0] == "fields" else self.labels
            keys |= {"stage": series[1], "lead_hours": series[2] or None}
            rows = self.scorer.rows(
                series, labels, self.units[: len(labels)], cases=self.settled_times(), **keys
            )
            yield from (row for row in rows if np.isfinite(row["value"]))

    def by_cycle(self) -> pd.DataFrame:
        tables = []
        for series in (series for series in self.scorer.series if not series[2]):
            if not (cases := self.scorer.stacked(series)):
                continue
            labels = self.layout.labels if series[0] == "fields" else self.labels
            levels = [series[1]], to_datetimes(cases["case"]), labels
            with np.errstate(invalid="ignore"):  # a cycle may have no observations
                columns = {
                    x.name: x.formula(*terms).ravel() for x, terms in self.scorer.applicable(cases)
                }
            if series[0] == "innovations":
                columns |= {"used": cases["count"].ravel(), "rejected": cases["rejected"].ravel()}
            index = pd.MultiIndex.from_product(levels, names=["stage", "time", "variable"])
            tables.append(pd.DataFrame(columns, index))
        merged = pd.concat(tables).groupby(["stage", "time", "variable"], sort=False).first()
        merged = merged.reset_index()
        unscored = set(self.layout.labels) - set(self.scored)
        return merged[~merged.variable.isin(unscored)].sort_values(
            "stage", ascending=False, kind="stable"
        )

    def rank_shares(self, stage: str) -> np.ndarray | None:
        """The rank histogram after spin-up, (channel, members + 1), if there is a truth."""
        ranks = self.scorer.stacked(("fields", stage, 0), self.settled_times()).get("ranks")
        return None if ranks is None else ranks.mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        kept = "times", "means", "spreads", "latest", "earlier_cycles", "clamped", "screened"
        state = {name: getattr(self, name) for name in (*kept, "smoothed", "awaited", "error_sums")}
        return state | {"series": self.scorer.series, "by_region": self.regional.series}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.scorer.series = vars(self).pop("series")
        self.regional.series = vars(self).pop("by_region", {})
