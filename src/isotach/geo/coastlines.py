"""Coastlines that need no network: Natural Earth 1:50m, public domain."""

from functools import cache
from importlib.resources import files

import numpy as np


@cache
def coastlines(middle: float = 0) -> np.ndarray:
    """Longitude within 180° of `middle`, and latitude, (points, 2). NaN lies between lines."""
    with files("isotach.geo").joinpath("coastlines.npz").open("rb") as file:
        stored = np.load(file)
        lon, lat = np.insert(stored["centidegrees"] / 100, stored["line_starts"], np.nan, axis=0).T
    lon = middle + (lon - middle + 180) % 360 - 180
    lon[1:][abs(np.diff(lon)) > 180] = np.nan  # break the lines that cross the map's seam
    return np.stack([lon, lat], 1)
