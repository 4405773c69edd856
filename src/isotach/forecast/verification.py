"""Score forecasts from every start in a period, beside persistence and climatology."""

from collections.abc import Iterator, Sequence
from itertools import product, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.state import Constraints
from isotach.data.statistics import Climatology, climatological_members
from isotach.data.times import HOUR, date_text, span_text
from isotach.errors import DivergenceError, InputError, require_count
from isotach.forecast.breakdown import OBSERVED, Breakdown
from isotach.forecast.stored import StoredForecast
from isotach.geo.filling import fill_holes
from isotach.scores.score import FIELD_SCORES, Forecasts, own_scores
from isotach.scores.scorer import Scorer
from isotach.scores.table import COLUMNS, scores_table

if TYPE_CHECKING:
    from isotach.forecast.transition import TransitionModel

CLIMATOLOGICAL = "climatological_ensemble"
BASELINES = "persistence", "climatology", CLIMATOLOGICAL
TABLES = "regional_scores.csv", "spectra.csv", "ranks.csv"
POINTS_PER_BATCH = 100_000
MEMBERS, MEMBER_POINTS = (8, 32), 20_000_000  # the fewest and the most, and what may be spent


def members_of(model: TransitionModel | None, members: int | None, points: int) -> int:
    """`points` are those of all starts. The mean of a few members has a noise of its own."""
    if model is not None and model.noise_maps:
        affordable = int(np.clip(MEMBER_POINTS // points, *MEMBERS))
        require_count("members", count := affordable if members is None else members)
        return count
    if members not in (None, 1):
        raise InputError(
            "members= needs a model that draws its own error, with model.noise above 0."
        )
    return 1


class Verification(LightningModule):
    """Run with `Trainer.test`. Each lead uses every start whose valid time is in the period.

    `every` thins the starts. With a stored forecast, all models are scored on the starts and
    leads that it has.
    """

    def __init__(
        self,
        model: TransitionModel | None,
        data: FieldsDataModule,
        period: str,
        max_lead_hours: float,
        scores: Sequence[Any] | None = None,
        stored: StoredForecast | None = None,
        breakdown: Breakdown | None = None,
        members: int | None = None,
        every: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.model = model and model.driven_by(data.record.at)
        self.stored, self.data, self.period = stored, data, period
        points = len(data.periods[period]) * data.grid.size
        self.members, self.seed = members_of(model, members, points), seed
        self.most_members = members = max(self.members, 1 if stored is None else stored.members)
        self.names = [one.name for one in (model, stored) if one is not None]
        self.names += BASELINES if members > 1 else BASELINES[:-1]
        times = data.times(period)
        longest = min(max(max_lead_hours * HOUR, data.step), times[-1] - times[0])
        self.starts, leads = times[:-1], np.arange(data.step, longest + 1, data.step)
        if stored is not None:
            self.starts = self.starts[np.isin(self.starts, stored.starts)]
            leads = leads[np.isin(leads, stored.leads)]
            if not len(self.starts) or not len(leads):
                raise InputError(
                    f"{stored.name} starts from {span_text(np.sort(stored.starts))}, and has "
                    f"no start and lead in the {PERIOD_NAMES[period]} period, {span_text(times)}."
                )
        self.starts = self.starts[::every]
        self.leads: list[int] = leads.tolist()
        self.scorer = Scorer([*FIELD_SCORES, *own_scores(scores)])
        self.climatology = Climatology(data.record, data.periods["train"])
        self.constraints = Constraints(data.state, data.grid)
        self.breakdown = breakdown or Breakdown(data.layout, data.state)
        self.batch_size = max(1, POINTS_PER_BATCH // (members * data.grid.size))
        self.example: dict[float, tuple[Tensor, Tensor]] = {}  # lead hours: truth, forecast

    def test_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.starts.tolist(), batch_size=self.batch_size)

    def test_step(self, times: Tensor, _: int) -> None:
        self.add(times.cpu().numpy())

    def add(self, starts: np.ndarray) -> None:
        """Score the forecasts from these times."""
        record, step, model = self.data.record, self.data.step, self.model
        last = self.data.times(self.period)[-1]
        state = record.states(record.find(starts), model.history if model else 1, step)
        state, time = state.to(self.device), torch.from_numpy(starts).to(self.device)
        steps = min(self.leads[-1], last - starts.min()) // step
        forecasts: Iterator[Tensor] = repeat(state, steps)
        if model:
            forecasts = model.ensemble_rollout(state, time, steps, self.members, self.seed)
        for lead, forecast in zip(range(step, (steps + 1) * step, step), forecasts, strict=True):
            found = record.find(starts + lead)
            known: Any = np.flatnonzero((found >= 0) & (starts + lead <= last))
            if not known.size or lead not in self.leads:
                continue
            observed = record[found[known]].to(self.device)
            climatology = self.constraints.clamped(self.climatology(time[known] + lead))
            compared = [forecast[:, known]] if model else []
            if self.stored is not None:
                compared.append(self.stored.at(starts[known], lead).to(self.device))
            compared += [state[None, known, : observed.shape[1]], climatology[None]]
            if CLIMATOLOGICAL in self.names:
                compared.append(self._climatological(starts[known] + lead))
            self._score(lead, starts[known].tolist(), compared, observed, climatology)

    def _climatological(self, times: np.ndarray) -> Tensor:
        record, train = self.data.record, self.data.periods["train"]
        drawn = np.stack(
            [climatological_members(record, train, x, self.most_members) for x in times.tolist()],
            1,
        )
        return fill_holes(record[drawn.ravel()]).unflatten(0, drawn.shape).to(self.device)

    def _score(
        self,
        lead: int,
        starts: list[int],
        compared: list[Tensor],
        observed: Tensor,
        climatology: Tensor,
    ) -> None:
        for name, members in zip(self.names, compared, strict=True):
            batch = Forecasts(members, observed, self.constraints.weights, climatology)
            if not self.scorer.add((name, lead), starts, batch)["squared"].isfinite().all():
                raise DivergenceError(
                    f"A forecast from {date_text(starts[0])} or later diverged after "
                    f"{lead / HOUR:g} h. Try a lower model.learning_rate."
                )
            self.breakdown.add((name, lead), starts, members, observed, climatology)
            if name not in BASELINES:
                self.breakdown.add_spectra((name, lead), members)
        self.breakdown.add_spectra((OBSERVED, lead), observed[None])
        if starts[0] == self.starts[0]:
            shown = self.constraints.blanked(torch.stack([observed[0], compared[0][:, 0].mean(0)]))
            self.example[lead / HOUR] = shown[0].cpu(), shown[1].cpu()

    def _series(self) -> Iterator[tuple[tuple[str, int], dict[str, Any]]]:
        for lead, name in product(self.leads, self.names):
            keys = {"model": name, "baseline": name != self.names[0], "stage": "forecast"}
            yield (name, lead), keys | {"lead_hours": lead / HOUR}

    def scores(self) -> pd.DataFrame:
        rows: list[dict[str, Any]] = []
        for series, keys in self._series():
            rows += self.scorer.rows(series, self.breakdown.labels, self.data.layout.units, **keys)
            rows += self.breakdown.event_rows(series, **keys)
        return scores_table(rows)

    def tables(self) -> dict[str, pd.DataFrame]:
        """What goes beside the scores, by the name of its file."""
        rows = (
            row for x, keys in self._series() for row in self.breakdown.regional_rows(x, **keys)
        )
        tables = (
            pd.DataFrame(rows, columns=["region", *COLUMNS]),
            self.breakdown.table("power", "wavenumber"),
            self.breakdown.table("share", "rank"),
        )
        return {name: table for name, table in zip(TABLES, tables, strict=True) if len(table)}
