"""Horizontal gradients in physical distance."""

import numpy as np
import torch
from torch import Tensor

from isotach.geo.grid import EARTH_RADIUS_KM, SAME_DEGREE, Grid


def gradient(fields: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The eastward and northward change per km of (..., lat, lon), by centred differences."""
    lat, lon = np.deg2rad(grid.lat), np.deg2rad(grid.eastward)
    fields = fields - fields[..., :1, :1]  # uneven weights would not cancel a large constant
    (north,) = torch.gradient(fields, spacing=[fields.new_tensor(lat)], dim=[-2])
    if grid.wraps:
        east = (fields.roll(-1, -1) - fields.roll(1, -1)) / (4 * np.pi / len(lon))
    else:
        (east,) = torch.gradient(fields, spacing=[fields.new_tensor(lon)], dim=[-1])
    stretch = np.where(abs(grid.lat) > 90 - SAME_DEGREE, 0, 1 / np.cos(lat))  # a pole has no east
    return east * fields.new_tensor(stretch)[:, None] / EARTH_RADIUS_KM, north / EARTH_RADIUS_KM
