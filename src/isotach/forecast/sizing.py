"""The default model's size and its training's length, from the record and the device."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from isotach.data.summary import DataSummary
from isotach.nn.training import affordable

LADDER = 32, 48, 64, 96, 128, 192, 256  # each resolution is one rung wider than the last
COARSEST_SIDE = 12  # cells
# The values in the training period from which each rung pays as the first, and the widest first
# rung that a device can afford.
VALUES_FOR_RUNG, WIDEST_RUNG = (0, 2e7, 3e8, 3e9, 3e10), {"cpu": 1, "cuda": 4}
# Below so many values a model learns its record by heart, and most of all in long rollouts.
SMALL_RECORD, DROPOUT, ROLLOUT_STEPS, ROLLOUT_SHARES = 2e7, 0.1, (8, 5), (0.45, 0.2)
PASSES = 1.8  # through the training period, times the root of its length; fitted to ERA5
FEWEST_BATCHES = 1000
# Multiplications in all of training's forward passes. The CPU's take up to 25 minutes on two
# cores that have bfloat16.
BUDGET = {"cpu": 4.45e13, "cuda": 1e16}


def training_times(summary: DataSummary) -> int:
    first, last = summary.periods["train"]
    return (last - first) // summary.step + 1


@dataclass(frozen=True)
class Size:
    widths: list[int]
    dropout: float
    rollout_steps: int
    rollout_share: float

    @classmethod
    def of(cls, summary: DataSummary, device: str) -> Self:
        values = training_times(summary) * int(np.prod(summary.layout.shape))
        rung = min(int(np.searchsorted(VALUES_FOR_RUNG, values)) - 1, WIDEST_RUNG[device])
        halvings = max(1, int(np.ceil(np.log2(min(summary.layout.grid.shape) / COARSEST_SIDE))))
        widths = [LADDER[min(rung + k, rung + 3, len(LADDER) - 1)] for k in range(halvings + 1)]
        is_small = values < SMALL_RECORD
        return cls(widths, DROPOUT * is_small, ROLLOUT_STEPS[is_small], ROLLOUT_SHARES[is_small])


def training_batches(
    summary: DataSummary, batch_size: int, multiplications: float, device: str
) -> int:
    """For a model whose mean batch costs so many multiplications."""
    wanted = PASSES * training_times(summary) ** 1.5 / batch_size
    return int(
        min(max(wanted, FEWEST_BATCHES), affordable(BUDGET, device) / max(multiplications, 1))
    )
