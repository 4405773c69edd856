"""Read a Digital Typhoon image, and put it on a latitude-longitude grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from pyproj import Proj
from scipy import ndimage

from isotach.data.grids.coordinates import box_edges
from isotach.errors import InputError, listing
from isotach.geo.grid import EARTH_RADIUS_KM, Grid

INFRARED = "infrared"
INFRARED_ATTRS = {"units": "K", "standard_name": "toa_brightness_temperature"}
TAIWAN = 18.9037, 28.9037, 116.0794, 126.0794
# The array's key tells the release: its projection, and the side of a pixel in km.
RELEASES = {"infrared": ("laea", 5.08), "Infrared": ("laea", 5.0), "Data": ("aeqd", 5.0)}
COLDEST, WARMEST = 150, 330  # K
FLAT_SHARE = 0.8


class Image(NamedTuple):
    kelvin: np.ndarray  # row 0 is north; NaN is junk
    projection: str
    pixel_km: float


def box_cells(box: Sequence[float], size: int) -> Grid:
    """The centres of size × size cells that fill [south, north, west, east]."""
    south, north, west, width = box_edges(box)
    if not -90 <= south < north <= 90 or not width:
        raise InputError(f"The box {box} (south, north, west, east) has no area.")
    shares = (np.arange(size) + 0.5) / size
    return Grid(south + (north - south) * shares, west + width * shares)


def read_image(file: Path) -> Image:
    try:
        with h5py.File(file) as content:
            key = next((key for key in RELEASES if key in content), None)
            if key is None or content[key].ndim != 2:
                raise InputError(f"{file} has no image named {listing(RELEASES)}.")
            kelvin = content[key][()].astype(np.float32)
    except OSError as error:
        raise InputError(f"{file} cannot be read as HDF5: {error}") from error
    return Image(np.where(_usable(kelvin), kelvin, np.nan), *RELEASES[key])


def _usable(kelvin: np.ndarray) -> np.ndarray:
    plausible = (kelvin > COLDEST) & (kelvin < WARMEST)
    if plausible.all():
        return plausible
    # Pixels beside junk were interpolated from it. Between broken bands lie test patterns, whose
    # values are plausible but which have no texture.
    regions, count = ndimage.label(ndimage.binary_erosion(plausible, iterations=2, border_value=1))
    flat = np.diff(kelvin, axis=1, append=np.nan) == 0
    shares = ndimage.mean(flat, regions, np.arange(1, count + 1))
    return np.append(False, shares < FLAT_SHARE)[regions]


def reproject(image: Image, lat: float, lon: float, grid: Grid) -> np.ndarray:
    """Cell means on `grid` of an image centred on (lat, lon); NaN where it has too little."""
    projection = Proj(proj=image.projection, lat_0=lat, lon_0=lon, R=EARTH_RADIUS_KM)
    east, north = projection(*grid.points()[::-1])
    middle = (np.array(image.kelvin.shape)[:, None] - 1) / 2
    pixels = middle + np.stack([-north, east]) / image.pixel_km
    odd_cell = 2 * int(grid.row_spacing_km / image.pixel_km / 2) + 1
    total, cover = (
        ndimage.map_coordinates(ndimage.uniform_filter(part, odd_cell), pixels, order=1)
        for part in (np.nan_to_num(image.kelvin), np.isfinite(image.kelvin).astype(np.float32))
    )
    return (total / np.where(cover > 0.5, cover, np.nan)).reshape(grid.shape)
