"""Estimates that need no training."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import ndimage
from scipy.interpolate import griddata
from scipy.spatial import QhullError
from torch import Tensor

if TYPE_CHECKING:
    from isotach.retrieval.model import RetrievalModel

Estimator = Callable[[Tensor], Tensor]  # inputs → (member, batch, target, y, x)


def plain_baselines(model: RetrievalModel) -> dict[str, Estimator]:
    def climatology(inputs: Tensor) -> Tensor:
        mean = model.summary.box.get("mean", model.mean).to(inputs)
        return model.keep_known(mean.expand_as(model.unknown(inputs)), inputs)[None]

    def interpolation(inputs: Tensor) -> Tensor:
        fields = inputs[:, : model.channels].cpu().numpy()
        filled = np.array([[interpolated(field) for field in sample] for sample in fields])
        return torch.from_numpy(filled).to(inputs)[None]

    def bicubic(inputs: Tensor) -> Tensor:
        return model.bounded(inputs[None, :, : model.channels])

    def bilinear(inputs: Tensor) -> Tensor:
        cubic, difference = inputs[None, :, : 2 * model.channels].chunk(2, 2)
        return cubic + difference

    own: dict[str, dict[str, Estimator]] = {
        "gap_filling": {"interpolation": interpolation},
        "downscaling": {"bicubic": bicubic, "bilinear": bilinear},
    }
    return own.get(model.summary.experiment, {}) | {"climatology": climatology}


def interpolated(field: np.ndarray) -> np.ndarray:
    """Linear on triangles, and the nearest value where no triangle reaches."""
    holes = np.isnan(field)
    nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
    filled, rim = field[tuple(nearest)], ndimage.binary_dilation(holes) & ~holes
    try:
        linear = griddata(np.argwhere(rim), field[rim], np.argwhere(holes))
    except QhullError, ValueError:  # the rim is a straight line, or there is no hole
        return filled
    filled[holes] = np.where(np.isnan(linear), filled[holes], linear)
    return filled
