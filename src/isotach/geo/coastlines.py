"""Coastlines that need no network: Natural Earth 1:50m, public domain."""

from functools import cache
from importlib.resources import files

import numpy as np


@cache
def coastlines() -> np.ndarray:
    """Longitude and latitude, (points, 2), with a row of NaN between lines."""
    with files("isotach.geo").joinpath("coastlines.npz").open("rb") as file:
        stored = np.load(file)
        return np.insert(stored["centidegrees"] / 100, stored["line_starts"], np.nan, axis=0)
