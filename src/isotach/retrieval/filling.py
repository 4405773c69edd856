"""Fill the holes of a field of any size with a model of patches."""

import numpy as np
import torch
from torch import Tensor

from isotach.data.pairs.patches import with_latitude
from isotach.geo.grid import Grid
from isotach.retrieval.model import RetrievalModel


def fill_field(model: RetrievalModel, field: Tensor, grid: Grid, members: int) -> Tensor:
    """(target, lat, lon) with NaN in its holes → (member, target, lat, lon).

    Patches overlap by half, and each fills its middle. A member's later patches take its earlier
    ones as known, so it has no seams.
    """
    filled = field.expand(members, *field.shape).clone()
    row_runs = _runs(grid.shape[0], model.summary.shape[0], wraps=False)
    column_runs = _runs(grid.shape[1], model.summary.shape[1], grid.wraps)
    for rows, own_rows in row_runs:
        for columns, own_columns in column_runs:
            patch = filled[:, :, rows[:, None], columns]
            own = torch.from_numpy(np.outer(own_rows, own_columns)).to(field.device)
            if (patch.isnan() & own).any():
                drawn = model(with_latitude(patch, grid.lat[rows]), members=1)[0]
                filled[:, :, rows[:, None], columns] = drawn.where(own, patch)
    return filled


def _runs(size: int, patch: int, wraps: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis: the indices of each patch, and which of them it fills."""
    stride, runs = (patch if patch == size else patch // 2), []
    for first in range(0, size, stride):
        start = first - (patch - stride) // 2
        index = np.arange(patch) + (start if wraps else np.clip(start, 0, size - patch))
        runs.append((index % size, (index >= first) & (index < first + stride)))
    return runs
