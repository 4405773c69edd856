"""What a tensor of fields means: its channels and grid, and the way back to xarray."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

from isotach.data.grids.coordinates import require_regular
from isotach.data.grids.fields import gridded_variables, on_own_times, require_variable
from isotach.data.grids.totals import WINDOW
from isotach.errors import InputError, listing, require_choice
from isotach.geo.grid import SAME_DEGREE, Grid

KEPT_ATTRIBUTES = ("units", "standard_name", "long_name", "positive", "height", WINDOW)


@dataclass(frozen=True)
class Channel:
    """One variable on one level. `label` names it in scores and figures."""

    variable: str
    level: float | None
    label: str
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def units(self) -> str:
        return self.attrs.get("units", "")


@dataclass(frozen=True)
class Layout:
    """The meaning of the last three axes of a tensor: (channel, lat, lon)."""

    channels: tuple[Channel, ...]
    grid: Grid
    level_attrs: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        fields: xr.Dataset,
        variables: Sequence[str] | str | None = None,
        levels: Sequence[float] | float | None = None,
        along: str = "time",
    ) -> Self:
        """The layout of the chosen variables and levels; by default, of all."""
        require_regular(fields)
        names = _require_variables(fields, variables, along)
        wanted = None if levels is None else np.atleast_1d(levels).tolist()
        for level in wanted or []:
            require_choice("level", level, [k for n in names for k in levels_of(fields[n]) if k])
        channels = []
        for name in names:
            own = [k for k in levels_of(fields[name]) if k is None or not wanted or k in wanted]
            if not own:
                raise InputError(f"{name} has only the levels {listing(levels_of(fields[name]))}.")
            for level in own:
                label = name if len(own) == 1 else f"{name}_{level:g}"
                channels.append(Channel(name, level, label, kept_attributes(fields[name])))
        level_attrs = kept_attributes(fields.level) if "level" in fields.coords else {}
        return cls(tuple(channels), Grid(fields.lat.values, fields.lon.values), level_attrs)

    @property
    def labels(self) -> list[str]:
        return [channel.label for channel in self.channels]

    @property
    def units(self) -> list[str]:
        return [channel.units for channel in self.channels]

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(channel.variable for channel in self.channels))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.channels), *self.grid.shape

    def align(self, fields: xr.Dataset) -> tuple[xr.Dataset, Self]:
        """Put data that has this layout's channels on its grid, or say why it does not fit.

        The layout that is returned labels longitudes as `fields` does.
        """
        require_regular(fields)
        _require_variables(fields, self.variables, "time")
        theirs = Grid(fields.lat.values, fields.lon.values)
        rows, columns = _run(self.grid.lat, theirs.lat), _run(self.grid.lon, theirs.lon)
        if rows is None or columns is None:
            raise InputError(f"The model's grid ({self.grid}) is not the data's ({theirs}).")
        grid = Grid(theirs.lat[rows], theirs.lon[columns])
        fields = on_own_times(fields, self.variables).isel(lat=rows, lon=columns)
        return fields, type(self)(self.channels, grid, self.level_attrs)

    def stack(self, fields: xr.Dataset, dtype: type = np.float32) -> np.ndarray:
        """Read `fields` as one array, (leading dimension, channel, lat, lon)."""
        blocks = []
        for name in self.variables:
            levels = [channel.level for channel in self.channels if channel.variable == name]
            if "level" not in fields[name].dims:
                blocks.append(fields[name].values[:, None])
            else:
                held = fields.level.values.tolist()
                chosen = fields[name].isel(level=[held.index(level) for level in levels])
                blocks.append(np.moveaxis(chosen.values, chosen.get_axis_num("level"), 1))
        return np.concatenate(blocks, axis=1, dtype=dtype)

    def to_dataset(self, values: np.ndarray, dim: str, labels: np.ndarray) -> xr.Dataset:
        """The inverse of `stack`, with CF attributes and none of the input's packing."""
        variables = []
        for name in self.variables:
            index = [k for k, channel in enumerate(self.channels) if channel.variable == name]
            levels, attrs = [self.channels[k].level for k in index], self.channels[index[0]].attrs
            dims = (dim, "level", "lat", "lon")
            array = xr.DataArray(values[:, index], dims=dims, name=name, attrs=attrs)
            if levels == [None]:
                variables.append(array.squeeze("level"))
            else:
                variables.append(array.assign_coords(level=("level", levels, self.level_attrs)))
        dataset = xr.merge(variables, join="outer", compat="no_conflicts").assign_coords(
            {
                dim: labels,
                "lat": ("lat", self.grid.lat, axis_attributes("lat")),
                "lon": ("lon", self.grid.lon, axis_attributes("lon")),
            }
        )
        dataset.attrs = {"Conventions": "CF-1.8"}
        if self.grid.wraps:
            return dataset.sortby("lon")
        lon = self.grid.eastward - 360 * (self.grid.eastward[-1] >= 360)
        return dataset.assign_coords(lon=dataset.lon.copy(data=lon))

    def to_plain(self) -> dict[str, Any]:
        return {
            "channels": [asdict(channel) for channel in self.channels],
            "lat": self.grid.lat.tolist(),
            "lon": self.grid.lon.tolist(),
            "level_attrs": self.level_attrs,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        channels = tuple(Channel(**channel) for channel in plain["channels"])
        return cls(channels, Grid(plain["lat"], plain["lon"]), plain["level_attrs"])


def _require_variables(
    fields: xr.Dataset, variables: Sequence[str] | str | None, along: str
) -> list[str]:
    available = gridded_variables(fields, along)
    names = available if variables is None else np.atleast_1d(np.asarray(variables)).tolist()
    if not names:
        raise InputError(
            f"No variable runs over {along}, lat and lon: {listing(fields.data_vars)}."
        )
    for name in names:
        require_variable(fields, name, available)
        if extra := set(fields[name].dims) - {along, "level", *fields.lat.dims, *fields.lon.dims}:
            first = ",".join(f"{dim}:{fields[dim].values[0]}" for dim in extra)
            raise InputError(
                f"{name} also runs over {listing(extra)}. Choose one value, as in "
                f"'data.select={{{first}}}', or other data.variables."
            )
    return list(dict.fromkeys(names))


def levels_of(array: xr.DataArray) -> list[float | None]:
    if "level" not in array.dims:
        return [None]
    own = array.encoding.get("levels", array.level.values)
    return [level for level in array.level.values.tolist() if level in own]


def kept_attributes(array: xr.DataArray) -> dict[str, str]:
    attrs = {key: str(array.attrs[key]) for key in KEPT_ATTRIBUTES if key in array.attrs}
    return {key: value for key, value in attrs.items() if value != "unknown"}


def axis_attributes(axis: str) -> dict[str, str]:
    name, side = {"lat": ("latitude", "north"), "lon": ("longitude", "east")}[axis]
    return {"standard_name": name, "units": f"degrees_{side}"}


def _run(wanted: np.ndarray, axis: np.ndarray) -> np.ndarray | slice | None:
    """Where `wanted` lies along `axis` as neighbouring points, if it does."""
    apart = abs((axis - wanted[0] + 180) % 360 - 180)
    index = (apart.argmin() + np.arange(len(wanted))) % len(axis)
    if abs((axis[index] - wanted + 180) % 360 - 180).max() > SAME_DEGREE:
        return None
    return slice(index[0], index[-1] + 1) if index[-1] > index[0] else index
