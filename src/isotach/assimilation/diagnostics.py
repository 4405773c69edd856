"""What is measured in each cycle, and the summary of a run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from isotach.data.layout import Layout
from isotach.data.times import to_datetimes
from isotach.errors import DivergenceError
from isotach.scores.cases import Cases
from isotach.scores.gridded import area_mean, fair_crps, rank_histogram
from isotach.scores.table import FORMULAS, field_rows

SPIN_UP_CYCLES = 8
DIVERGED = 20  # an RMSE of this many climatological standard deviations


class Diagnostics(nn.Module):
    """
    Args:
        std: Each channel's climatological standard deviation, by which a blow-up is known.
        spin_up: Cycles that the summary leaves out.
        keep_fields: Keep the mean and spread of every analysis.
    """

    weights: Tensor
    limits: Tensor

    def __init__(
        self,
        layout: Layout,
        std: Sequence[float] | None = None,
        *,
        spin_up: int = SPIN_UP_CYCLES,
        keep_fields: bool = True,
    ) -> None:
        super().__init__()
        self.layout, self.spin_up, self.keep_fields = layout, spin_up, keep_fields
        self.register_buffer("weights", layout.grid.area_weights())
        self.register_buffer("limits", DIVERGED * torch.tensor(std or [torch.inf]))
        self.background, self.analysis = Cases(), Cases()
        self.ranks: dict[str, list[Tensor]] = {"background": [], "analysis": []}
        self.means: list[Tensor] = []
        self.spreads: list[Tensor] = []
        self.latest: dict[str, Tensor] = {}

    def add(self, stage: str, ensemble: Tensor, truth: Tensor, time: int) -> dict[str, Tensor]:
        """Record a stage of one cycle, and return the figures to log."""
        ensemble, members = ensemble[:, : len(truth)], len(ensemble)
        errors = ensemble - truth  # small numbers, which float32 sums well
        error = errors.mean(0)
        variance = (errors - error).square_().sum(0) / (members - 1)
        terms = {
            "squared": area_mean(error.square(), self.weights),
            "absolute": area_mean(error.abs(), self.weights),
            # The factor lets a reliable ensemble of any size have a spread over error of 1.
            "variance": area_mean(variance, self.weights) * (members + 1) / members,
        }
        rmse, spread = terms["squared"].sqrt(), terms["variance"].sqrt()
        for label, size, limit in zip(
            self.layout.labels,
            torch.maximum(rmse, spread),
            self.limits.expand_as(rmse),
            strict=True,
        ):
            if not size < limit:
                state = f"off by {float(size):.3g}" if size.isfinite() else "no longer finite"
                raise DivergenceError(f"the {stage} of {label} is {state}")
        terms["crps"] = fair_crps(ensemble, truth, weights=self.weights)
        cases = self.stages[stage]
        cases.update(
            torch.tensor([time], device=truth.device), **{k: v[None] for k, v in terms.items()}
        )
        self.ranks[stage].append(rank_histogram(ensemble, truth, weights=self.weights))
        self.latest |= {"truth": truth, stage: truth + error}
        if stage == "analysis" and self.keep_fields:
            self.means.append(self.latest[stage].cpu())
            self.spreads.append(variance.sqrt().cpu())
        return {
            f"{stage}_{name}/{label}": value
            for name, values in (("rmse", rmse), ("mae", terms["absolute"]), ("spread", spread))
            for label, value in zip(self.layout.labels, values, strict=True)
        }

    @property
    def stages(self) -> dict[str, Cases]:
        return {"background": self.background, "analysis": self.analysis}

    def recorded(self) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        return (
            (name, cases.compute()) for name, cases in self.stages.items() if cases.update_called
        )

    def score_rows(self, **keys: Any) -> Iterator[dict[str, object]]:
        for stage, cases in self.recorded():
            settled = {name: values[self.spin_up :] for name, values in cases.items()}
            yield from field_rows(
                settled, self.layout.labels, self.layout.units, stage=stage, **keys
            )

    def by_cycle(self) -> pd.DataFrame:
        tables = []
        for stage, cases in self.recorded():
            index = pd.MultiIndex.from_product(
                [[stage], to_datetimes(cases["time"]), self.layout.labels],
                names=["stage", "time", "variable"],
            )
            columns = {
                metric: formula(*(cases[name] for name in names)).ravel()
                for metric, (names, formula) in FORMULAS.items()
                if cases.keys() >= set(names)
            }
            tables.append(pd.DataFrame(columns, index))
        return pd.concat(tables).reset_index()

    def rank_shares(self, stage: str) -> np.ndarray:
        """The rank histogram after spin-up, (channel, members + 1)."""
        return torch.stack(self.ranks[stage][self.spin_up :]).mean(0).cpu().numpy()
