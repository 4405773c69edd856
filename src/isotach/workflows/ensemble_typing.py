"""The map types of every member of an ensemble forecast, as a callback beside the filter."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.cycle import FilterState
from isotach.data.layout import Layout
from isotach.data.record import Record
from isotach.data.stations.events import outcomes
from isotach.data.stations.summary import open_reports
from isotach.data.times import HOUR
from isotach.data.translation import matches
from isotach.errors import InputError
from isotach.geo.filling import fill_holes
from isotach.geo.regrid import Regridder
from isotach.maptyping.model import TypingModel
from isotach.maptyping.outlook import Outlook, outlook
from isotach.maptyping.verification import flag_thresholds
from isotach.paths import Source
from isotach.scores.events import event_rows
from isotach.scores.score import RMSE
from isotach.scores.scorer import Scorer
from isotach.scores.table import scores_table


class Typing:
    """A map-typing model, for fields in a forecast model's variables, units and grid."""

    def __init__(self, model: TypingModel, layout: Layout) -> None:
        if not model.station_count:
            raise InputError("These map types have no stations, so they give no warnings.")
        wanted = model.summary.layout
        empty = layout.to_dataset(np.zeros((1, *layout.shape), np.float32), "time", np.zeros(1))
        found = matches(wanted.channels, empty, wanted.level_attrs.get("units", ""))
        held = [(channel.variable, channel.level) for channel in layout.channels]
        self.channels = [held.index((x.channel.variable, x.channel.level)) for x in found]
        self.factor, self.offset = torch.tensor([x[1:] for x in found]).T[..., None, None]
        self.model, self.regrid = (
            model.cpu(),
            Regridder(layout.grid.lat, layout.grid.eastward, wanted.grid),
        )

    def open_reports(self, source: Source, utc_offset: float | None = None) -> pd.DataFrame:
        """Station reports, with every column that the model's events need."""
        return open_reports(source, self.model.phenomena, None, utc_offset)

    def fields(self, states: Tensor) -> Tensor:
        own = self.regrid(states[:, self.channels].cpu().numpy())
        return fill_holes(torch.from_numpy(own)) * self.factor + self.offset

    @torch.no_grad()
    def probabilities(self, fields: Tensor, time: int) -> Tensor:
        """The mean over the members, (station, event)."""
        return self.model(fields, torch.full((len(fields),), time)).mean(0)


@dataclass(eq=False)
class Warnings(Callback):
    """At each of `starts`, forecasts the analysis ensemble and its mean, and types every member."""

    cycling: Assimilation
    typing: Typing
    starts: np.ndarray
    steps: int
    # By start: the ensemble's and the single forecast's probabilities, (lead, station, event).
    ensemble: dict[int, Tensor] = field(default_factory=dict)
    single: dict[int, Tensor] = field(default_factory=dict)
    mean_fields: Tensor | None = None  # of the last start, by lead

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if (start := self.cycling.time) is not None and start in self.starts:
            members, alone = self.cycling.outlook(module, self.steps), self._single(module, start)
            self.single[start] = self._typed(alone, start)[0]
            self.ensemble[start], self.mean_fields = self._typed(members, start)

    def _single(self, model: LightningModule, start: int) -> Iterator[Tensor]:
        mean = FilterState(self.cycling.ensemble.mean(0, keepdim=True), start)
        return self.cycling.cycle.forecast(mean, model, self.steps)

    def _typed(self, states: Iterator[Tensor], start: int) -> tuple[Tensor, Tensor]:
        probabilities, means = [], []
        for lead, fields in enumerate(map(self.typing.fields, states)):
            probabilities.append(
                self.typing.probabilities(fields, start + lead * self.cycling.step)
            )
            means.append(fields.mean(0))
        return torch.stack(probabilities), torch.stack(means)

    def results(self, record: Record, reports: pd.DataFrame | None) -> tuple[pd.DataFrame, Outlook]:
        """The scores of all forecasts, and the outlook of the last, once the cycles are over."""
        model = self.typing.model
        valid = self.starts[:, None] + self.cycling.step * np.arange(self.steps + 1)
        observed = None if reports is None else model.summary.weather(reports, valid)
        true = np.full((*valid.shape, model.station_count, len(model.events)), np.nan, np.float32)
        outcome = true.copy() if observed is None else outcomes(observed, model.events).numpy()
        for time in np.intersect1d(valid, record.times).tolist():
            fields = self.typing.fields(record[record.find(np.array([time]))])
            true[valid == time] = self.typing.probabilities(fields, time).numpy()
        scores = scores_table(self._score_rows(valid, true, outcome))
        assert self.mean_fields is not None
        last, times = int(self.starts[-1]), torch.from_numpy(valid[-1])
        replay = None if observed is None or observed[-1].isnan().all() else observed[-1]
        flagging = self._with_own_thresholds(valid, np.where(np.isnan(outcome), true, outcome))
        return scores, outlook(flagging, self.mean_fields, times, last, replay, self.ensemble[last])

    def _with_own_thresholds(self, valid: np.ndarray, outcome: np.ndarray) -> TypingModel:
        """The mean over members is less sharp than a true field's probability, so needs its own.

        Outcomes count only if they were known when the last forecast began.
        """
        model, known = deepcopy(self.typing.model), valid <= self.starts[-1]
        forecast = torch.stack(list(self.ensemble.values())).flatten(0, 1).numpy()
        outcome = np.where(known[..., None, None], outcome, np.nan).reshape(forecast.shape)
        model.thresholds = torch.tensor(flag_thresholds(forecast, outcome), dtype=torch.float32)
        model.record = torch.zeros_like(model.record)  # it was of the other thresholds
        return model

    def _score_rows(
        self, valid: np.ndarray, true: np.ndarray, outcome: np.ndarray
    ) -> Iterator[dict[str, Any]]:
        """`valid` is (start, lead), and the others are (start, lead, station, event)."""
        model = self.typing.model
        climatology = model.climatology_at(torch.from_numpy(valid)).numpy()
        kinds = {"ensemble": self.ensemble, "single_forecast": self.single}
        forecast = {
            name: torch.stack(list(by_start.values())).numpy() for name, by_start in kinds.items()
        }
        for name, probabilities in (forecast | {"climatology": climatology}).items():
            for lead in range(valid.shape[1]):
                keys = {"model": name, "baseline": name != "ensemble", "units": "1"}
                hours = lead * self.cycling.step / HOUR
                when = {"stage": "forecast", "lead_hours": hours} if lead else {"stage": "analysis"}
                arrays = (x[:, lead] for x in (probabilities, true, climatology, outcome))
                yield from (
                    {**keys, **when, **row}
                    for row in _scores([x.name for x in model.events], *arrays)
                )

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("ensemble", "single", "mean_fields")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _scores(
    events: Sequence[str],
    forecast: np.ndarray,
    true: np.ndarray,
    climatology: np.ndarray,
    outcome: np.ndarray,
) -> Iterator[dict[str, Any]]:
    """Each array is (start, station, event)."""
    squares, scorer = (
        torch.tensor(forecast - true).square().flatten(1).nanmean(1, True),
        Scorer([RMSE]),
    )
    known = squares.isfinite().nonzero()[:, 0]
    scorer.keep(None, known.tolist(), {"squared": squares[known]})
    yield from (row | {"variable": None} for row in scorer.rows(None, [""], ["1"]))
    yield from event_rows(forecast, climatology, outcome, events)
