"""The batch self-organizing map of Vesanto et al. (1999).

Each epoch finds every sample's nearest prototype b, then sets

    wⱼ = Σᵢ h(j, bᵢ) xᵢ / Σᵢ h(j, bᵢ),    h(j, k) = exp(−‖rⱼ − rₖ‖² / 2σ²),

where r is a neuron's place on the lattice and σ narrows from epoch to epoch.
"""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from isotach.errors import InputError, require_choice, require_count, require_positive
from isotach.maptyping.search import SCORES_AT_ONCE, leading_columns, nearest, rounded
from isotach.nn.lattice import Lattice

# A smooth map spans few dimensions. So on large inputs all epochs but the last few run on the
# leading principal components, and winners are found in bfloat16: a near miss does no harm, since
# the neighbourhood blurs it.
SMALLEST_ROUGH_FIT = 5 * 10**7  # samples × neurons × features
FULL_EPOCHS = 2
SAMPLES_FOR_COMPONENTS = 2048


class SOM:
    """
    Args:
        topology: "rectangular" or "hexagonal".
        start: "pca" spreads the map over the two leading components; "random" draws samples.
        sigma_start: The first neighbourhood width, in neurons. By default, a third of the map.
        sigma_end: The last.
        device: Where to train. By default, where the samples are.

    Results are NumPy arrays, or tensors if the samples were.
    """

    def __init__(
        self,
        rows: int,
        columns: int,
        *,
        epochs: int = 20,
        topology: str = "rectangular",
        toroidal: bool = False,
        start: str = "pca",
        sigma_start: float | None = None,
        sigma_end: float = 1.0,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        self.lattice = Lattice(rows, columns, topology, toroidal)
        require_count("epochs", epochs)
        require_choice("start", start, ("pca", "random"))
        require_positive("sigma_end", sigma_end)
        sigma_start = max(rows / 3, columns / 3, sigma_end) if sigma_start is None else sigma_start
        require_positive("sigma_start", sigma_start)
        self.sigmas = np.geomspace(sigma_end, sigma_start, epochs)[::-1].tolist()
        self.start, self.seed, self.device = start, seed, device

    def fit(self, samples: ArrayLike | Tensor) -> Self:
        """Train on (sample, feature)."""
        self._gives_tensors = isinstance(samples, Tensor)
        x = _as_samples(samples, self.device)
        # Distances come from products, which lose their digits far from the origin.
        self._mean = x.mean(0)
        if not self._mean.isfinite().all():
            raise InputError("The samples have missing or infinite values.")
        x = (x - self._mean).float()
        generator = torch.Generator().manual_seed(self.seed)
        rank = 32 + len(self.lattice) // 4
        is_large = x.numel() * len(self.lattice) > SMALLEST_ROUGH_FIT
        if not is_large or x.shape[1] < 2 * rank or len(self.sigmas) <= 2 * FULL_EPOCHS:
            first = nearest(x, self._first_prototypes(x, generator))[:, 0]
            self._prototypes = self._epochs(x, x, first, self.sigmas)
            return self
        rough = rounded(x)
        drawn = torch.randperm(len(x), generator=generator)[:SAMPLES_FOR_COMPONENTS]
        scores = rough @ leading_columns(rough[drawn].T, rank, generator)
        few = scores.float()
        first = nearest(scores, self._first_prototypes(few, generator))[:, 0]
        prototypes = self._epochs(few, scores, first, self.sigmas[:-FULL_EPOCHS])
        winners = nearest(scores, prototypes)[:, 0]
        self._prototypes = self._epochs(x, rough, winners, self.sigmas[-FULL_EPOCHS:])
        return self

    def _epochs(self, x: Tensor, searched: Tensor, winners: Tensor, sigmas: list[float]) -> Tensor:
        """The prototypes after an epoch for each σ, from the winners of the first."""
        distances = self.lattice.squared_distances.to(x)
        sums = x.new_zeros(len(distances), x.shape[1]).index_add_(0, winners, x)
        for epoch, sigma in enumerate(sigmas, 1):
            hits = torch.bincount(winners, minlength=len(distances))
            # A softmax is h over its row sum, and cannot underflow far from every hit.
            shares = (distances / (-2 * sigma**2) + hits.log()).softmax(1)
            shares = torch.where(shares > 1e-12, shares / hits.clamp(min=1), 0)
            prototypes = shares @ sums
            if epoch < len(sigmas):
                previous, winners = winners, nearest(searched, prototypes)[:, 0]
                _move(sums, x, previous, winners)
        return prototypes

    @property
    def prototypes(self) -> Any:
        """(neuron, feature), row by row."""
        return self._result(self._prototypes + self._mean)

    def predict(self, samples: ArrayLike | Tensor) -> Any:
        """The number of each sample's nearest neuron."""
        return self._result(nearest(self._centred(samples), self._prototypes)[:, 0])

    def quantization_error(self, samples: ArrayLike | Tensor) -> float:
        """The mean distance from a sample to its nearest prototype."""
        x = self._centred(samples)
        return float((x - self._prototypes[nearest(x, self._prototypes)[:, 0]]).norm(dim=1).mean())

    def topographic_error(self, samples: ArrayLike | Tensor) -> float:
        """The share of samples whose two nearest neurons do not touch."""
        first, second = nearest(self._centred(samples), self._prototypes, count=2).cpu().T
        return 1 - float(self.lattice.adjacent[first, second].float().mean())

    def _first_prototypes(self, x: Tensor, generator: torch.Generator) -> Tensor:
        neurons = len(self.lattice)
        drawn = torch.randperm(max(len(x), neurons), generator=generator) % len(x)
        if self.start == "random":
            return x[drawn[:neurons]]
        subset = x[drawn[: max(1024, neurons)]]
        basis = leading_columns(subset.T, 8, generator, refinements=2)
        _, sizes, axes = torch.linalg.svd(subset @ basis, full_matrices=False)
        components = (sizes[:2, None] * axes[:2]) @ basis.T / len(subset) ** 0.5
        places = (self.lattice.positions - self.lattice.positions.mean(0)).to(x)
        places = places[:, places.amax(0).argsort(descending=True)]  # the long side leads
        return (places / places.amax(0).clamp(min=1e-6))[:, : len(components)] @ components

    def _centred(self, samples: ArrayLike | Tensor) -> Tensor:
        x = _as_samples(samples, self._mean.device)
        if x.shape[1] != len(self._mean) or not x.sum().isfinite():
            raise InputError(f"Each sample needs {len(self._mean)} finite features.")
        return (x - self._mean).float()

    def _result(self, values: Tensor) -> Any:
        return values if self._gives_tensors else values.cpu().numpy()


def _as_samples(samples: ArrayLike | Tensor, device: torch.device | str | None) -> Tensor:
    if not isinstance(samples, Tensor):
        samples = torch.from_numpy(np.require(samples, requirements=["C", "W"]))
    if samples.ndim != 2 or not samples.numel():
        raise InputError(f"Samples must be (sample, feature), not {tuple(samples.shape)}.")
    return samples.detach().to(device, torch.promote_types(samples.dtype, torch.float32))


def _move(sums: Tensor, x: Tensor, previous: Tensor, winners: Tensor) -> None:
    """Update each neuron's sum of samples by those that changed neuron."""
    moved = (previous != winners).nonzero()[:, 0]
    for part in moved.split(max(1, SCORES_AT_ONCE // x.shape[1])):
        samples = x[part]
        sums.index_add_(0, winners[part], samples).index_add_(0, previous[part], samples, alpha=-1)
