"""The map types of every member of an ensemble forecast, as a callback beside the filter."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from isotach.assimilation.callback import Assimilation
from isotach.data.layout import Layout
from isotach.data.translation import matches
from isotach.geo.regrid import Regridder
from isotach.maptyping.model import TypingModel


class Typing:
    """A map-typing model, for fields in a forecast model's variables, units and grid."""

    def __init__(self, model: TypingModel, layout: Layout) -> None:
        wanted = model.summary.layout
        empty = layout.to_dataset(np.zeros((1, *layout.shape), np.float32), "time", np.zeros(1))
        found = matches(wanted.channels, empty, wanted.level_attrs.get("units", ""))
        held = [(channel.variable, channel.level) for channel in layout.channels]
        self.channels = [held.index((x.channel.variable, x.channel.level)) for x in found]
        self.factor, self.offset = torch.tensor([x[1:] for x in found]).T[..., None, None]
        self.model, self.regrid = (
            model,
            Regridder(layout.grid.lat, layout.grid.eastward, wanted.grid),
        )

    def fields(self, states: Tensor) -> Tensor:
        own = self.regrid(states[:, self.channels].cpu().numpy())
        return torch.from_numpy(own) * self.factor + self.offset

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
        self, trainer: Trainer, module: LightningModule, *_: Any, **__: Any
    ) -> None:
        if (start := self.cycling.time) is not None and start in self.starts:
            members, alone = self.cycling.outlook(module, self.steps), self._single(module, start)
            self.single[start] = self._typed(alone, start)[0]
            self.ensemble[start], self.mean_fields = self._typed(members, start)

    def _single(self, model: LightningModule, start: int) -> Iterator[Tensor]:
        yield (state := self.cycling.ensemble.mean(0, keepdim=True))
        for time in range(start, start + self.steps * self.cycling.step, self.cycling.step):
            yield (state := model(state, torch.tensor([time], device=state.device)))

    def _typed(self, states: Iterator[Tensor], start: int) -> tuple[Tensor, Tensor]:
        probabilities, means = [], []
        for lead, fields in enumerate(map(self.typing.fields, states)):
            probabilities.append(
                self.typing.probabilities(fields, start + lead * self.cycling.step)
            )
            means.append(fields.mean(0))
        return torch.stack(probabilities), torch.stack(means)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("ensemble", "single", "mean_fields")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
