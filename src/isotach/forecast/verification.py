"""Score forecasts from every start in a period, beside persistence and climatology."""

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from isotach.data.datamodule import FieldsDataModule
from isotach.data.statistics import Climatology
from isotach.data.times import HOUR, date_text
from isotach.errors import DivergenceError
from isotach.forecast.transition import TransitionModel
from isotach.scores.cases import Cases
from isotach.scores.gridded import anomaly_correlation, area_mean
from isotach.scores.table import field_rows, scores_table

BASELINES = ("persistence", "climatology")
POINTS_PER_BATCH = 100_000


class Verification(LightningModule):
    """Run with `Trainer.test`. Each lead uses every start whose valid time is in the period."""

    weights: Tensor

    def __init__(
        self, model: TransitionModel, data: FieldsDataModule, period: str, max_lead_hours: float
    ) -> None:
        super().__init__()
        self.model, self.data, self.period = model, data, period
        times = data.times(period)
        self.starts = data.periods[period][:-1]
        longest = min(max(max_lead_hours * HOUR, data.step), times[-1] - times[0])
        self.cases = nn.ModuleList(Cases() for _ in range(int(longest // data.step)))
        self.climatology = Climatology(data.record, data.periods["train"])
        self.register_buffer("weights", data.grid.area_weights())
        self.example: dict[float, tuple[Tensor, Tensor]] = {}  # lead hours: truth, forecast

    def test_dataloader(self) -> DataLoader[Tensor]:
        size = max(1, POINTS_PER_BATCH // self.data.grid.size)
        return DataLoader(self.starts.tolist(), batch_size=size)

    def test_step(self, batch: Tensor, number: int) -> None:
        record, step, starts = self.data.record, self.data.step, batch.cpu().numpy()
        state = record.states(starts, self.model.history, step).to(self.device)
        time = torch.from_numpy(record.times[starts]).to(self.device)
        last = self.data.times(self.period)[-1]
        steps = min(len(self.cases), (last - record.times[starts].min()) // step)
        for lead, forecast in enumerate(self.model.rollout(state, time, steps), 1):
            valid = record.times[starts] + lead * step
            found = record.find(valid)
            known = np.flatnonzero((found >= 0) & (valid <= last))
            if not known.size:
                continue
            truth = record[found[known]].to(self.device)
            normal = self.climatology(time[known] + lead * step)
            rivals = [forecast[known], state[known, : self.model.channels], normal]
            self._score(lead, time[known], torch.stack(rivals, 1), truth[:, None], normal[:, None])
            if number == 0 and known[0] == 0:
                self.example[lead * step / HOUR] = truth[0].cpu().clone(), forecast[0].cpu().clone()

    def _score(
        self, lead: int, time: Tensor, rivals: Tensor, truth: Tensor, normal: Tensor
    ) -> None:
        error = rivals - truth  # (start, rival, channel, lat, lon)
        squared = area_mean(error.square(), self.weights)
        if not squared.isfinite().all():
            raise DivergenceError(
                f"A forecast from {date_text(int(time[0]))} or later diverged after "
                f"{lead * self.data.step / HOUR:g} h. Try a lower model.learning_rate."
            )
        self._cases(lead).update(
            time,
            squared=squared,
            absolute=area_mean(error.abs(), self.weights),
            acc=anomaly_correlation(rivals - normal, truth - normal, weights=self.weights),
        )

    def _cases(self, lead: int) -> Cases:
        return self.cases[lead - 1]  # type: ignore[return-value]

    def scores(self) -> pd.DataFrame:
        layout = self.data.layout
        rows: list[dict[str, object]] = []
        for lead in range(1, len(self.cases) + 1):
            if not self._cases(lead).update_called:
                continue
            cases = self._cases(lead).compute()
            for rival, name in enumerate((self.model.name, *BASELINES)):
                rows += field_rows(
                    {term: values[:, rival] for term, values in cases.items() if term != "time"},
                    layout.labels,
                    layout.units,
                    model=name,
                    baseline=rival > 0,
                    stage="forecast",
                    lead_hours=lead * self.data.step / HOUR,
                )
        return scores_table(rows)
