"""Scores kept case by case, so that they can be plotted through time and resampled."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Cases(Metric):
    """Collects named terms, (case, ...), under each case's time."""

    full_state_update = False
    times: list[Tensor]
    terms: list[Tensor]

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)  # one rank scores all cases
        self.names: list[str] = []
        self.add_state("times", [], dist_reduce_fx="cat")
        self.add_state("terms", [], dist_reduce_fx="cat")

    def update(self, times: Tensor, **terms: Tensor) -> None:
        self.names = list(terms)
        self.times.append(times)
        self.terms.append(torch.stack(list(terms.values()), 1))

    def compute(self) -> dict[str, np.ndarray]:
        """The terms and their `time`, in time order. A case that came twice counts once."""
        times, first = np.unique(dim_zero_cat(self.times).cpu().numpy(), return_index=True)
        terms = dim_zero_cat(self.terms).cpu().double().numpy()[first].swapaxes(0, 1)
        return {"time": times, **dict(zip(self.names, terms, strict=True))}
