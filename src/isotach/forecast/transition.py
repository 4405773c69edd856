"""What all transition models have in common."""

from collections.abc import Iterator

import torch
from lightning import LightningModule
from torch import Tensor

from isotach.data.summary import DataSummary


class TransitionModel(LightningModule):
    """Steps a state forward by one time step of its data, in the data's units.

    A state is (batch, history × channel, lat, lon), with the newest fields first. A time is
    seconds since 1970, (batch,). A subclass defines `next_fields` and how it is trained.
    """

    name = "model"  # in the scores table and the checkpoint
    summary_type = DataSummary
    history = 1  # times in a state
    window = 2  # times in a training sample

    mean: Tensor
    std: Tensor
    change: Tensor

    def __init__(self, summary: DataSummary) -> None:
        super().__init__()
        self.summary = summary
        self.channels = len(summary.layout.channels)
        for name, values in vars(summary.scaling).items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        """The fields one step after `time`, (batch, channel, lat, lon)."""
        raise NotImplementedError

    def forward(self, state: Tensor, time: Tensor) -> Tensor:
        return torch.cat([self.next_fields(state, time), state[:, : -self.channels]], 1)

    def rollout(self, state: Tensor, time: Tensor, steps: int) -> Iterator[Tensor]:
        """The fields after each of `steps` steps."""
        for lead in range(steps):
            state = self(state, time + lead * self.summary.step)
            yield state[:, : self.channels]


class Persistence(TransitionModel):
    name = "persistence"

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        return state
