"""Score forecasts from every start in a period, beside persistence and climatology."""

from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.state import Constraints
from isotach.data.statistics import Climatology
from isotach.data.times import HOUR, date_text, span_text
from isotach.errors import DivergenceError, InputError
from isotach.forecast.stored import StoredForecast
from isotach.scores.score import FIELD_SCORES, Forecasts, own_scores
from isotach.scores.scorer import Scorer
from isotach.scores.table import scores_table

if TYPE_CHECKING:
    from isotach.forecast.transition import TransitionModel

BASELINES = ("persistence", "climatology")
POINTS_PER_BATCH = 100_000


class Verification(LightningModule):
    """Run with `Trainer.test`. Each lead uses every start whose valid time is in the period.

    With a stored forecast, all models are scored on the starts and leads that it has.
    """

    def __init__(
        self,
        model: "TransitionModel | None",
        data: FieldsDataModule,
        period: str,
        max_lead_hours: float,
        scores: Sequence[Any] | None = None,
        stored: StoredForecast | None = None,
    ) -> None:
        super().__init__()
        self.model = model and model.driven_by(data.record.at)
        self.stored, self.data, self.period = stored, data, period
        self.names = [*(one.name for one in (model, stored) if one is not None), *BASELINES]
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
        self.leads: list[int] = leads.tolist()
        self.scorer = Scorer([*FIELD_SCORES, *own_scores(scores)])
        self.climatology = Climatology(data.record, data.periods["train"])
        self.constraints = Constraints(data.state, data.grid)
        self.example: dict[float, tuple[Tensor, Tensor]] = {}  # lead hours: truth, forecast

    def test_dataloader(self) -> DataLoader[Tensor]:
        size = max(1, POINTS_PER_BATCH // self.data.grid.size)
        return DataLoader(self.starts.tolist(), batch_size=size)

    def test_step(self, times: Tensor, _: int) -> None:
        self.add(times.cpu().numpy())

    def add(self, starts: np.ndarray) -> None:
        """Score the forecasts from these times."""
        record, step, model = self.data.record, self.data.step, self.model
        last = self.data.times(self.period)[-1]
        state = record.states(record.find(starts), model.history if model else 1, step)
        state, time = state.to(self.device), torch.from_numpy(starts).to(self.device)
        steps = min(self.leads[-1], last - starts.min()) // step
        forecasts = model.rollout(state, time, steps) if model else repeat(state, steps)
        for lead, forecast in zip(range(step, (steps + 1) * step, step), forecasts, strict=True):
            found = record.find(starts + lead)
            known = np.flatnonzero((found >= 0) & (starts + lead <= last))
            if not known.size or lead not in self.leads:
                continue
            observed = record[found[known]].to(self.device)
            climatology = self.constraints.clamped(self.climatology(time[known] + lead))
            compared = [forecast[known]] if model else []
            if self.stored is not None:
                compared.append(self.stored.at(starts[known], lead).to(self.device))
            compared += [state[known, : observed.shape[1]], climatology]
            for name, fields in zip(self.names, compared, strict=True):
                batch = Forecasts(fields[None], observed, self.constraints.weights, climatology)
                terms = self.scorer.add((name, lead), starts[known].tolist(), batch)
                if not terms["squared"].isfinite().all():
                    raise DivergenceError(
                        f"A forecast from {date_text(starts[0])} or later diverged after "
                        f"{lead / HOUR:g} h. Try a lower model.learning_rate."
                    )
            if starts[known[0]] == self.starts[0]:
                shown = self.constraints.blanked(torch.stack([observed[0], compared[0][0]])).cpu()
                self.example[lead / HOUR] = shown[0], shown[1]

    def scores(self) -> pd.DataFrame:
        layout = self.data.layout
        return scores_table(
            row
            for lead in self.leads
            for name in self.names
            for row in self.scorer.rows(
                (name, lead),
                self.data.state.scored(layout.labels),
                layout.units,
                model=name,
                baseline=name != self.names[0],
                stage="forecast",
                lead_hours=lead / HOUR,
            )
        )
