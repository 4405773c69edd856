"""Observations in the order in which the updates take them, and grouped by their place."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

MIXER = 1.0, 0.6180339887498949, 0.4142135623730951  # makes one number of a position


@dataclass(frozen=True, eq=False)
class Sites:
    """A sounding has many observations at one place, and they share their horizontal taper."""

    order: Tensor  # (observation,): sorts them by site
    index: Tensor  # (observation,): the site of each, in that order
    positions: Tensor  # (site, dimensions), by rising sweep
    sweep: Tensor  # (site,)
    tapers: dict[Any, Any] = field(default_factory=dict)  # kept for the next cycle

    @classmethod
    def of(cls, positions: Tensor, sweep: Tensor, grouped: bool) -> Self:
        """Unless they are `grouped`, each observation is a site of its own."""
        numbers = site = torch.arange(len(sweep), device=sweep.device)
        if grouped:
            keys = sum(x * k for x, k in zip(positions.T, MIXER, strict=False))
            kinds, site = torch.unique(keys, return_inverse=True)
            numbers = torch.zeros_like(kinds).long().scatter_reduce(0, site, numbers, "amax")
        sweep, by_sweep = sweep[numbers].sort(stable=True)
        index, order = by_sweep.argsort()[site].sort(stable=True)
        return cls(order, index, positions[numbers[by_sweep]], sweep)

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def listed(self) -> list[int]:
        return self.index.tolist()

    @cached_property
    def slots(self) -> tuple[Tensor, int]:
        """Each observation's number at its site, and the most that a site has."""
        slots = torch.arange(len(self.index), device=self.index.device)
        slots = slots - torch.searchsorted(self.index, self.index)
        return slots, int(slots.max()) + 1

    @property
    def stacks_well(self) -> bool:
        """Whether `stacked` pays. One crowded site would pad all the others."""
        return len(self) * self.slots[1] < 8 * len(self.index)

    def stacked(self, values: Tensor) -> Tensor:
        """(observation, ...) → (site, slot, ...), with zero in the slots that a site lacks."""
        slots, most = self.slots
        empty = values.new_zeros(len(self), most, *values.shape[1:])
        return empty.index_put((self.index, slots), values)

    def ends(self, cutoff: float) -> Tensor:
        """For each observation, the first of the later ones that lie beyond the cutoff for sure."""
        sweep = self.sweep[self.index]
        return torch.searchsorted(sweep, sweep + cutoff, right=True)
