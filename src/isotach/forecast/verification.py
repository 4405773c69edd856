"""Score forecasts from every start in a period, beside persistence and climatology."""

from itertools import repeat

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.statistics import Climatology
from isotach.data.times import HOUR, date_text, span_text
from isotach.errors import DivergenceError, InputError
from isotach.forecast.stored import StoredForecast
from isotach.forecast.transition import TransitionModel
from isotach.scores.cases import Cases
from isotach.scores.gridded import anomaly_correlation, area_mean
from isotach.scores.table import field_rows, scores_table

BASELINES = ("persistence", "climatology")
POINTS_PER_BATCH = 100_000


class Verification(LightningModule):
    """Run with `Trainer.test`. Each lead uses every start whose valid time is in the period.

    With a stored forecast, all rivals are scored on the starts and leads that it has.
    """

    weights: Tensor

    def __init__(
        self,
        model: TransitionModel | None,
        data: FieldsDataModule,
        period: str,
        max_lead_hours: float,
        stored: StoredForecast | None = None,
    ) -> None:
        super().__init__()
        self.model, self.stored, self.data, self.period = model, stored, data, period
        self.names = [rival.name for rival in (model, stored) if rival is not None]
        times = data.times(period)
        longest = min(max(max_lead_hours * HOUR, data.step), times[-1] - times[0])
        self.starts, leads = data.periods[period][:-1], np.arange(data.step, longest + 1, data.step)
        if stored is not None:
            self.starts = self.starts[np.isin(times[:-1], stored.starts)]
            leads = leads[np.isin(leads, stored.leads)]
            if not len(self.starts) or not len(leads):
                raise InputError(
                    f"{stored.name} starts from {span_text(np.sort(stored.starts))}, and has "
                    f"no start and lead in the {PERIOD_NAMES[period]} period, {span_text(times)}."
                )
        self.cases = {int(lead): Cases() for lead in leads}
        self.climatology = Climatology(data.record, data.periods["train"])
        self.register_buffer("weights", data.grid.area_weights())
        self.example: dict[float, tuple[Tensor, Tensor]] = {}  # lead hours: truth, forecast

    def test_dataloader(self) -> DataLoader[Tensor]:
        size = max(1, POINTS_PER_BATCH // self.data.grid.size)
        return DataLoader(self.starts.tolist(), batch_size=size)

    def test_step(self, batch: Tensor, number: int) -> None:
        record, step, starts = self.data.record, self.data.step, batch.cpu().numpy()
        state = record.states(starts, self.model.history if self.model else 1, step).to(self.device)
        time = torch.from_numpy(record.times[starts]).to(self.device)
        last = self.data.times(self.period)[-1]
        steps = min(max(self.cases), last - record.times[starts].min()) // step
        forecasts = self.model.rollout(state, time, steps) if self.model else repeat(state, steps)
        for lead, forecast in zip(range(step, (steps + 1) * step, step), forecasts, strict=True):
            valid = record.times[starts] + lead
            found = record.find(valid)
            known = np.flatnonzero((found >= 0) & (valid <= last))
            if not known.size or lead not in self.cases:
                continue
            truth = record[found[known]].to(self.device)
            normal = self.climatology(time[known] + lead)
            rivals = [forecast[known]] if self.model else []
            if self.stored is not None:
                rivals.append(self.stored.at(valid[known] - lead, lead).to(self.device))
            rivals += [state[known, : truth.shape[1]], normal]
            self._score(lead, time[known], torch.stack(rivals, 1), truth[:, None], normal[:, None])
            if number == 0 and known[0] == 0:
                self.example[lead / HOUR] = truth[0].cpu().clone(), rivals[0][0].cpu().clone()

    def _score(
        self, lead: int, time: Tensor, rivals: Tensor, truth: Tensor, normal: Tensor
    ) -> None:
        error = rivals - truth  # (start, rival, channel, lat, lon)
        squared = area_mean(error.square(), self.weights)
        if not squared.isfinite().all():
            raise DivergenceError(
                f"A forecast from {date_text(int(time[0]))} or later diverged after "
                f"{lead / HOUR:g} h. Try a lower model.learning_rate."
            )
        self.cases[lead].update(
            time,
            squared=squared,
            absolute=area_mean(error.abs(), self.weights),
            acc=anomaly_correlation(rivals - normal, truth - normal, weights=self.weights),
        )

    def scores(self) -> pd.DataFrame:
        layout = self.data.layout
        rows: list[dict[str, object]] = []
        for lead, kept in self.cases.items():
            cases = kept.compute() if kept.update_called else {}
            for rival, name in enumerate((*self.names, *BASELINES)):
                rows += field_rows(
                    {term: values[:, rival] for term, values in cases.items() if term != "time"},
                    layout.labels,
                    layout.units,
                    model=name,
                    baseline=rival > 0,
                    stage="forecast",
                    lead_hours=lead / HOUR,
                )
        return scores_table(rows)
