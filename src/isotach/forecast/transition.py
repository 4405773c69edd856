"""What all transition models have in common."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.state import Constraints
from isotach.data.summary import DataSummary
from isotach.data.times import HOUR
from isotach.data.windows import Batch
from isotach.errors import InputError
from isotach.forecast.verification import Verification
from isotach.geo.filling import fill_holes
from isotach.nn.model import Model


class TransitionModel(Model):
    """Steps a state forward by one time step of its data, in the data's units.

    A state is (batch, history × channel, lat, lon), with the newest fields first. A time is
    seconds since 1970, (batch,). A subclass defines `next_fields` and how it is trained.
    """

    family, summary_type = "forecast", DataSummary
    history = 1  # times in a state
    window = 2  # times in a training sample
    noise_maps = 0  # of white noise, which a stochastic model's `next_fields` takes third
    members: int | None = None  # of a stochastic model, in `Trainer.test`
    lead_hours: float = 120  # of `Trainer.test` and `Trainer.predict`
    own_scores: Sequence[Any] = ()  # further scores for `Trainer.test`
    scores: pd.DataFrame  # of the last `Trainer.test`
    driver: Callable[[Tensor], Tensor] | None = None  # times → fields, for the forcing and the rim
    learned_filter: dict[str, Tensor] | None = None  # what `learn_filter` found for this model
    summary: DataSummary
    mean: Tensor
    std: Tensor
    change: Tensor

    def __init__(self, summary: DataSummary) -> None:
        super().__init__(summary)
        self.channels = len(summary.layout.channels)
        self.constraints = Constraints(summary.state, summary.layout.grid)
        for name, values in vars(summary.scaling).items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        """The fields one step after `time`, (batch, channel, lat, lon).

        The forcing channels of `state` are one step ahead of the others.
        """
        raise NotImplementedError

    def forward(
        self, state: Tensor, time: Tensor, known: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """The next state, within its bounds. `known` holds the next forcing and rim, if any.

        A stochastic model draws its `noise`, (batch, noise_maps, lat, lon), unless it is given.
        """
        state, rules = fill_holes(state) if self.constraints.has_masks else state, self.constraints
        older = state[:, : -self.channels]
        if self.summary.state.is_driven:
            known = self._driving(time) if known is None else known
            known = known.where(known.isfinite(), state[:, : self.channels])  # held through a gap
            is_forcing = rules.forcing.repeat(self.history, 1, 1)
            state = torch.cat([known, older], 1).where(is_forcing, state)
        if self.noise_maps and noise is None:
            noise = torch.randn(len(state), self.noise_maps, *state.shape[2:], device=state.device)
        free = self.next_fields(state, time, *([] if noise is None else [noise.to(state)]))
        fields = rules.clamped(free)
        if self.training and rules.has_bounds:  # or rain that was cut to zero could never return
            fields = fields.detach() + (free - free.detach())
        if known is not None:
            fields = known.where(rules.prescribed, fields)
        return torch.cat([rules.continued(fields), older], 1)

    def _driving(self, time: Tensor) -> Tensor:
        if self.driver is None:
            raise InputError(
                "This model needs its forcing or its rim: give `known`, the next fields."
            )
        return self.driver(time + self.summary.step)

    def rollout(
        self,
        state: Tensor,
        time: Tensor,
        steps: int,
        known: Tensor | None = None,
        noise: Iterator[Tensor] | None = None,
    ) -> Iterator[Tensor]:
        """The fields after each of `steps` steps. `known` is (batch, step, channel, lat, lon)."""
        for lead in range(steps):
            given = {"noise": next(noise)} if noise and self.noise_maps else {}
            if known is not None and self.summary.state.is_driven:
                given["known"] = known[:, lead]
            state = self(state, time + lead * self.summary.step, **given)
            yield state[:, : self.channels]

    def noise(self, starts: Sequence[int], members: int, seed: int = 0) -> Iterator[Tensor]:
        """Each step's noise for (member × start), whichever other starts share the batch."""
        sources = [np.random.default_rng([seed, start % 2**64]) for start in starts]
        shape = members, self.noise_maps, *self.summary.layout.grid.shape
        while True:
            maps = np.stack([source.standard_normal(shape, np.float32) for source in sources], 1)
            yield torch.from_numpy(maps).flatten(0, 1)

    def ensemble_rollout(
        self, state: Tensor, time: Tensor, steps: int, members: int, seed: int = 0
    ) -> Iterator[Tensor]:
        """As `rollout`, with members from each start: (member, batch, channel, lat, lon)."""
        noise = self.noise(time.tolist(), members, seed)
        state, time = state.repeat(members, 1, 1, 1), time.repeat(members)
        return (
            x.unflatten(0, (members, -1)) for x in self.rollout(state, time, steps, None, noise)
        )

    def to_checkpoint(self) -> dict[str, Any]:
        return super().to_checkpoint() | {"learned_filter": self.learned_filter}

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any], strict: bool = True, **settings: Any) -> Self:
        model = super().from_checkpoint(content, strict, **settings)
        model.learned_filter = content.get("learned_filter")
        return model

    def _data(self) -> Any:
        if (data := getattr(self.trainer, "datamodule", None)) is None:
            raise InputError("To test or predict, give the Trainer datamodule=.")
        return data.served

    def on_test_start(self) -> None:
        verification = Verification(
            self, self._data(), "test", self.lead_hours, self.own_scores, members=self.members
        )
        vars(self)["verification"] = verification.to(self.device)  # no submodule: it holds this one

    def test_step(self, batch: Batch, _: int) -> None:
        vars(self)["verification"].add(batch.times[:, 0].cpu().numpy())

    def on_test_epoch_end(self) -> None:
        self.scores = vars(self).pop("verification").scores()
        for row in self.scores[~self.scores.baseline].itertuples():
            self.log(f"{row.metric}/{row.variable}/{row.lead_hours:g}h", row.value)

    def predict_step(self, batch: Batch, _: int) -> Tensor:
        """The forecast from the batch's last time, (batch, lead, channel, lat, lon)."""
        record, time, step = self._data().record, batch.times[:, -1], self.summary.step
        state = record.states(record.find(time.cpu().numpy()), self.history, step).to(self.device)
        steps = self.driven_by(record.at).rollout(
            state, time, int(-(-self.lead_hours * HOUR // step))
        )
        return self.constraints.blanked(torch.stack(list(steps), 1))

    def driven_by(self, driver: Callable[[Tensor], Tensor]) -> TransitionModel:
        """The same model, with its forcing and its rim from `driver`."""
        if not self.summary.state.is_driven:
            return self
        other = copy(self)
        other.driver = driver
        return other


def mean_step(model: Callable[..., Tensor], state: Tensor, time: Tensor, noise: Tensor) -> Tensor:
    """About the mean of a stochastic model's next states, from some noise and its opposite.

    The network is not linear in its noise, so noise of zero would give another mean.
    """
    if not noise.shape[1]:
        return model(state, time)
    pair = model(state.repeat(2, 1, 1, 1), time.repeat(2), noise=torch.cat([noise, -noise]))
    return pair.unflatten(0, (2, -1)).mean(0)


class Persistence(TransitionModel):
    name = "persistence"

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        return state
