"""Pair one storm's images with the gridded fields of the same hours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.grids.coordinates import standardize
from isotach.data.grids.lazy import as_slice
from isotach.data.layout import Layout, axis_attributes
from isotach.data.record import Record
from isotach.data.times import to_seconds
from isotach.data.typhoon.archive import Storm
from isotach.data.typhoon.images import INFRARED, INFRARED_ATTRS, read_image, reproject
from isotach.errors import InputError
from isotach.geo.grid import Grid
from isotach.geo.regrid import Regridder, interpolation

DIMS = "sample", "y", "x"


def paired_dataset(
    variables: Mapping[str, tuple[np.ndarray, Mapping[str, str]]],
    grid: Grid,
    storms: Sequence[str] | np.ndarray,
    times: np.ndarray,
) -> xr.Dataset:
    """Each variable's (sample, y, x) on `grid`, and its attributes, as a CF dataset."""
    lat, lon = (np.tile(axis, (len(times), 1)) for axis in (grid.lat, grid.lon))
    coords = {
        "storm_id": ("sample", np.array(storms, dtype=object), {"long_name": "storm"}),
        "time": ("sample", times, {"standard_name": "time"}),
        "lat": (("sample", "y"), lat, axis_attributes("lat")),
        "lon": (("sample", "x"), lon, axis_attributes("lon")),
    }
    fields = {name: (DIMS, values, attrs) for name, (values, attrs) in variables.items()}
    return xr.Dataset(fields, coords, {"Conventions": "CF-1.8"})


class Regridded:
    """Gridded fields, read hour by hour and interpolated to `grid`."""

    def __init__(self, fields: xr.Dataset, variables: Sequence[str] | None, grid: Grid) -> None:
        whole = Layout.of(fields, variables).grid
        corners, _ = interpolation(whole.lat, whole.lon, grid)
        # Only the rows and columns under the box are ever read.
        rows, columns = (np.unique(index) for index in np.divmod(corners, whole.shape[1]))
        near = standardize(fields.isel(lat=as_slice(rows), lon=as_slice(columns)), "The fields")
        self.regrid = Regridder(near.lat.values, near.lon.values, grid)
        self.layout = Layout.of(near, variables)
        self.record = Record(near, self.layout)

    def at(self, index: np.ndarray) -> np.ndarray:
        """(time, channel, y, x) at positions in the record."""
        return self.regrid(self.layout.stack(self.record.fields.isel(time=index)))


@dataclass(frozen=True)
class Pairing:
    """
    Args:
        fields: What to pair the images with, if anything.
        margin: Degrees by which a storm's centre may lie outside the box.
        min_coverage: The share of the box that an image must show.
        pixel_km: Overrides the side of a pixel that the release implies.
        center: The latitude and longitude of images that have no best track.
    """

    grid: Grid
    fields: Regridded | None = None
    margin: float = 0
    min_coverage: float = 0.5
    pixel_km: float | None = None
    center: Sequence[float] | None = None

    @cached_property
    def reach(self) -> tuple[float, float]:
        """Degrees from the middle of the box at which a centre is outside it."""
        rows, columns = np.multiply(self.grid.spacing, self.grid.shape) / 2 + self.margin
        return rows, columns

    def select(self, storm: Storm) -> pd.DataFrame:
        """The storm's frames, with a `reason` for each that is dropped before it is read."""
        frames = storm.frames().assign(storm_id=storm.name)
        if self.center is not None:
            frames = frames.fillna(dict(zip(("lat", "lon"), self.center, strict=True)))
        north = abs(frames.lat - self.grid.lat.mean())
        east = abs((frames.lon - self.grid.eastward.mean() + 180) % 360 - 180)
        hours = to_seconds(frames.time.to_numpy())
        found = 0 * hours if self.fields is None else self.fields.record.find(hours)
        reasons = {
            "no best track": (north + east).isna(),
            "centre outside the box": (north > self.reach[0]) | (east > self.reach[1]),
            "no fields at that hour": found < 0,
        }
        reason = np.select(list(reasons.values()), list(reasons), "").astype(object)
        return frames.assign(position=found, reason=reason)

    def pair(self, frames: pd.DataFrame) -> tuple[xr.Dataset | None, pd.DataFrame]:
        """The pairs of one storm's selected frames, and the frames with every reason filled in."""
        frames = frames.copy()
        images: dict[int, np.ndarray] = {}
        for row, frame in frames[frames.reason == ""].iterrows():
            image, frames.loc[row, "reason"] = self._image(frame)
            if image is not None and (frames.time[list(images)] == frame.time).any():
                frames.loc[row, "reason"] = "a second image of that hour"
            elif image is not None:
                images[row] = image
        if not images:
            return None, frames
        kept = frames.loc[list(images)]
        variables = {INFRARED: (np.stack(list(images.values())), INFRARED_ATTRS)}
        complete = np.ones(len(kept), bool)
        if self.fields is not None:
            values = self.fields.at(kept.position.to_numpy())
            complete = np.isfinite(values).all((1, 2, 3))
            for k, channel in enumerate(self.fields.layout.channels):
                variables[channel.label] = values[:, k], channel.attrs
        frames.loc[kept.index[~complete], "reason"] = "the fields have missing values"
        pairs = paired_dataset(variables, self.grid, kept.storm_id, kept.time.to_numpy())
        for axis in ("lat", "lon"):
            units = {"units": axis_attributes(axis)["units"]}
            pairs[f"center_{axis}"] = "sample", kept[axis].to_numpy(), units
        return pairs.isel(sample=complete) if complete.any() else None, frames

    def _image(self, frame: Any) -> tuple[np.ndarray | None, str]:
        try:
            image = read_image(frame.file)
        except InputError:
            return None, "unreadable image"
        image = image._replace(pixel_km=self.pixel_km or image.pixel_km)
        cells = reproject(image, frame.lat, frame.lon, self.grid)
        if np.isfinite(cells).mean() < max(self.min_coverage, 1e-9):
            return None, "too little of the box is covered"
        return cells, ""
