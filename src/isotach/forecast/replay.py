"""Forecasts that training carries on from batch to batch, so that it also sees long leads."""

from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.windows import Batch

KEPT = 3  # forecasts, which take turns
LONGEST = 200  # steps


class Replay:
    """A model drifts where its own errors lead it, which a few steps from the data never reach."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Tensor, int, int]] = deque()  # members, time and age in steps

    def keep(self, members: Tensor, time: int, age: int) -> None:
        if age < LONGEST:
            self.waiting.append((members.detach(), time, age))

    def take(self, data: FieldsDataModule, steps: int) -> tuple[Tensor, Batch, int] | None:
        """The oldest forecast's members, its start and next true fields, and its age."""
        if len(self.waiting) < KEPT:
            return None
        members, time, age = self.waiting.popleft()
        times = time + data.step * np.arange(steps + 1)
        index = data.record.find(times)
        if (index < 0).any() or index[-1] > data.periods["train"][-1]:
            return None
        following = Batch(data.record[index[None]], torch.from_numpy(times[None]))
        return members, following, age

    def state_dict(self) -> list[Any]:
        return list(self.waiting)

    def load_state_dict(self, waiting: list[Any]) -> None:
        self.waiting = deque(waiting)
