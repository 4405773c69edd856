"""The default model's size and its training's length, from the record and the device."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from isotach.data.summary import DataSummary

LADDER = 32, 48, 64, 96, 128, 192, 256  # each resolution is one rung wider than the last
COARSEST_SIDE = 12  # cells
# The values in the training period from which each rung pays as the first, and the widest first
# rung that a device can afford.
VALUES_FOR_RUNG, WIDEST_RUNG = (0, 2e7, 3e8, 3e9, 3e10), {"cpu": 1, "cuda": 4}
SMALL_RECORD, DROPOUT = 2e7, 0.1  # values; below, a model learns its record by heart
MOST_PASSES = 110  # through the training period
# Multiplications in all of training's forward passes. The CPU's take about 25 minutes on two
# cores that have bfloat16.
BUDGET = {"cpu": 6.6e13, "cuda": 1e16}


def training_times(summary: DataSummary) -> int:
    first, last = summary.periods["train"]
    return (last - first) // summary.step + 1


@dataclass(frozen=True)
class Size:
    widths: list[int]
    dropout: float

    @classmethod
    def of(cls, summary: DataSummary, device: str) -> Self:
        values = training_times(summary) * int(np.prod(summary.layout.shape))
        rung = min(int(np.searchsorted(VALUES_FOR_RUNG, values)) - 1, WIDEST_RUNG[device])
        halvings = max(1, int(np.ceil(np.log2(min(summary.layout.grid.shape) / COARSEST_SIDE))))
        widths = [LADDER[min(rung + k, rung + 3, len(LADDER) - 1)] for k in range(halvings + 1)]
        return cls(widths, DROPOUT * (values < SMALL_RECORD))


def training_samples(summary: DataSummary, multiplications: float, device: str) -> int:
    """How many steps of one case to train on, for a network that costs so much for each."""
    return int(min(MOST_PASSES * training_times(summary), BUDGET[device] / max(multiplications, 1)))
