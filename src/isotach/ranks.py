"""Share work between the processes of torch.distributed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    """Every rank holds a whole tensor, works on its own part, and receives all the others."""

    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> Self:
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    def share_of(self, samples: int) -> int:
        return -(-samples // self.count)

    def summed(self, part: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(part)
        return part

    def by_members(self, step: Callable[..., Tensor], ensemble: Tensor, *others: Tensor) -> Tensor:
        if self.count == 1:
            return step(ensemble, *others)
        whole = torch.zeros_like(ensemble)
        if len(own := ensemble[self.rank :: self.count]):
            whole[self.rank :: self.count] = step(
                own, *(x[self.rank :: self.count] for x in others)
            )
        return self.summed(whole)
