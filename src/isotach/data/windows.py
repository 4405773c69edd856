"""Batches of consecutive fields."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from isotach.data.record import Record
from isotach.data.times import time_of_day
from isotach.ranks import Ranks


class Batch(NamedTuple):
    fields: Tensor  # (batch, window, channel, lat, lon), in the file's units
    times: Tensor  # (batch, window)


class Batches[Item](Dataset[Item]):
    """Its `__getitems__` gathers a whole batch, where `__getitem__` costs a call per sample."""

    def __len__(self) -> int:
        raise NotImplementedError

    def loader(self, **options: Any) -> DataLoader[Item]:
        # With no generator of its own, it would draw from the seed of the epoch.
        return Loader(self, collate_fn=_already_a_batch, generator=torch.Generator(), **options)

    def shuffled(self, batch_size: int, batches: int | None, **options: Any) -> DataLoader[Item]:
        """An epoch of so many random batches, or one pass. Ranks share it."""
        sampler = Shuffled(len(self), batch_size * batches if batches else len(self))
        return self.loader(batch_size=batch_size, sampler=sampler, **options)


class Loader[Item](DataLoader[Item]):
    """Its workers start only once an epoch has begun, whose seed then decides its order."""

    def __iter__(self) -> Any:
        assert self.generator is not None
        self.generator.manual_seed(torch.initial_seed())
        yield from super().__iter__()


class Shuffled(Sampler[int]):
    def __init__(self, size: int, samples: int) -> None:
        self.size, self.samples = size, samples

    def __len__(self) -> int:
        return Ranks.current().share_of(self.samples)

    def __iter__(self) -> Iterator[int]:
        passes = [torch.randperm(self.size) for _ in range(-(-len(self) // self.size))]
        yield from torch.cat(passes)[: len(self)].tolist()


def _already_a_batch(batch: Any) -> Any:
    return batch


class Windows(Batches[Batch]):
    def __init__(self, record: Record, positions: np.ndarray) -> None:
        self.record, self.positions = record, positions  # (windows, length)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitems__(self, chosen: Sequence[int]) -> Batch:
        index = self.positions[np.asarray(chosen)]
        return Batch(self.record[index], torch.from_numpy(self.record.times[index]))


class SameHourBatches(Sampler[list[int]]):
    """One shuffled pass in which the windows of a batch all start at the same time of day."""

    def __init__(self, windows: Windows, batch_size: int) -> None:
        hours = torch.from_numpy(time_of_day(windows.record.times[windows.positions[:, 0]]))
        self.groups = [(hours == hour).nonzero()[:, 0] for hour in hours.unique()]
        self.batch_size = batch_size

    def __len__(self) -> int:
        return sum(len(group.split(self.batch_size)) for group in self.groups)

    def __iter__(self) -> Iterator[list[int]]:
        for group in self.groups:
            for batch in group[torch.randperm(len(group))].split(self.batch_size):
                yield batch[: Ranks.current().share_of(len(batch))].tolist()
