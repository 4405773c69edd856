"""Downscale a domain of any size with a model of patches."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from isotach.data.pairs.downscaling import CoarseInputs
from isotach.data.pairs.patches import with_latitude
from isotach.geo.grid import Grid
from isotach.retrieval.model import RetrievalModel

OVERLAP = 0.25  # of a patch's side


def downscale(model: RetrievalModel, coarse: Tensor, shown: CoarseInputs, fine: Grid) -> Tensor:
    """(target, lat, lon) on the coarse grid → (member, target, lat, lon) on the fine one.

    Neighbouring patches fade into each other. They are cut from one field of noise, so that a
    member is nearly the same in both.
    """
    shape, device = (model.members, model.channels, *fine.shape), model.device
    noise = torch.randn(shape, device=device) if model.takes_noise else None
    total, mean = torch.zeros(shape, device=device), torch.zeros(shape[1:], device=device)
    sums = torch.zeros(2, *fine.shape, device=device)  # of the weights, and of their squares
    origin = coarse.mean((1, 2), keepdim=True).to(device)  # taken out, to spare float32
    for (rows, north), (columns, east) in product(
        _runs(fine.shape[0], model.summary.shape[0], wraps=False),
        _runs(fine.shape[1], model.summary.shape[1], fine.wraps),
    ):
        inputs = with_latitude(shown(coarse[None], rows[None], columns[None]), fine.lat[rows])
        own = None if noise is None else noise[:, None, :, rows[:, None], columns]
        drawn = model(inputs.to(device), noise=own)[:, 0, :, : len(north), : len(east)] - origin
        place = ..., rows[: len(north), None], columns[: len(east)]
        weights = torch.outer(north, east).to(drawn)
        total[place] += weights * drawn
        mean[place] += weights * drawn.mean(0)
        sums[place] += torch.stack([weights, weights.square()])
    # A blend of independent members would have too little spread, and this gives it back.
    scale = sums[0] if model.takes_noise else sums[1].sqrt()
    return model.bounded(origin + mean / sums[0] + (total - mean) / scale)


def _runs(size: int, patch: int, wraps: bool) -> list[tuple[np.ndarray, Tensor]]:
    """Along one axis: the indices of each patch, and the weights of those that count.

    A domain smaller than a patch is continued by its last point.
    """
    if size < patch:
        return [(np.arange(patch).clip(max=size - 1), torch.ones(size))]
    overlap = int(OVERLAP * patch)
    span = size if wraps else size - patch
    steps = -(-span // (patch - overlap))
    starts = np.linspace(0, span, steps + (not wraps), endpoint=not wraps).round().astype(int)
    inward = torch.arange(patch).minimum(torch.arange(patch).flip(0)) + 0.5
    weights = (torch.pi / 2 * (inward / overlap).clamp(max=1)).sin().square()
    return [((start + np.arange(patch)) % size, weights) for start in starts]
