"""Variables that are worked out only as far as they are read."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

Keys = Mapping[Hashable, np.ndarray]  # the positions that are wanted along each dimension
Reader = Callable[[Keys], np.ndarray]


class _Array(xr.backends.BackendArray):
    def __init__(self, sizes: Mapping[Hashable, int], dtype: Any, read: Reader) -> None:
        self.dims, self.shape, self.read = tuple(sizes), tuple(sizes.values()), read
        self.dtype = np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> np.ndarray:
        positions = [np.arange(size)[k] for size, k in zip(self.shape, key, strict=True)]
        shape = [x.size for x in positions if x.ndim]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        values = self.read(dict(zip(self.dims, map(np.atleast_1d, positions), strict=True)))
        return values.astype(self.dtype, copy=False).reshape(shape)


def lazy(
    sizes: Mapping[Hashable, int], dtype: Any, read: Reader, attrs: Mapping[Any, Any]
) -> xr.Variable:
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(_Array(sizes, dtype, read)), attrs)


def as_slice(index: np.ndarray) -> np.ndarray | slice:
    """Files are read much faster by a slice than by a list of positions."""
    step = index[1] - index[0] if len(index) > 1 else 1
    if not len(index) or step == 0 or (np.diff(index) != step).any():
        return index
    stop = index[-1] + np.sign(step)
    return slice(int(index[0]), None if stop < 0 else int(stop), int(step))


def picked(variable: xr.Variable, keys: Keys) -> np.ndarray:
    """The values at `keys`, with axes in their order. One that `variable` lacks has length 1."""
    values = variable[tuple(as_slice(keys[dim]) for dim in variable.dims)].values
    order = [variable.dims.index(dim) for dim in keys if dim in variable.dims]
    lacking = [axis for axis, dim in enumerate(keys) if dim not in variable.dims]
    return np.expand_dims(values.transpose(order), lacking)


def computed(
    function: Callable[..., np.ndarray], *variables: xr.Variable, dtype: Any = np.float32
) -> xr.Variable:
    """`function` of the values, point by point. The first variable gives shape and attributes."""
    first, read = variables[0], partial(_compute, function, variables)
    result = lazy(first.sizes, np.promote_types(first.dtype, dtype), read, first.attrs)
    result.encoding = own_extent(first)
    return result


def _compute(
    function: Callable[..., np.ndarray], variables: Sequence[xr.Variable], keys: Keys
) -> np.ndarray:
    return function(*(picked(variable, keys) for variable in variables))


def transposed(variable: xr.Variable, order: Sequence[Any]) -> xr.Variable:
    """xarray's own lazy transposition builds an index for every value of the file."""
    dims = list(xr.core.utils.infix_dims(order, variable.dims, "ignore"))
    if tuple(dims) == variable.dims or variable.chunks or variable._in_memory:
        return variable.transpose(*dims)
    sizes = {dim: variable.sizes[dim] for dim in dims}
    result = lazy(sizes, variable.dtype, partial(picked, variable), variable.attrs)
    result.encoding = own_extent(variable)
    return result


def with_axis(fields: xr.Dataset, dim: str) -> xr.Dataset:
    """Turn a scalar coordinate into a dimension. xarray's `expand_dims` reads all the values."""
    maps = {
        name: lazy({dim: 1, **x.sizes}, x.dtype, partial(picked, x.variable), x.attrs)
        for name, x in fields.data_vars.items()
    }
    return fields.drop_vars(maps).expand_dims(dim).assign(maps)


def on_other_plane(
    variable: xr.Variable,
    plane: Sequence[Hashable],
    sizes: Mapping[Hashable, int],
    function: Callable[[np.ndarray], np.ndarray],
) -> xr.Variable:
    """`function` takes whole maps over `plane`, and gives maps of `sizes`."""
    leading = {dim: size for dim, size in variable.sizes.items() if dim not in plane}
    read = partial(_map_by_map, variable, plane, function)
    dtype = np.promote_types(variable.dtype, np.float32)
    result = lazy(leading | dict(sizes), dtype, read, variable.attrs)
    result.encoding = own_extent(variable)
    return result


def _map_by_map(
    variable: xr.Variable,
    plane: Sequence[Hashable],
    function: Callable[[np.ndarray], np.ndarray],
    keys: Keys,
) -> np.ndarray:
    *leading, (_, rows), (_, columns) = keys.items()
    whole = {dim: np.arange(variable.sizes[dim]) for dim in plane}
    values = np.empty([len(index) for index in keys.values()], np.result_type(variable.dtype, "f4"))
    for at in np.ndindex(values.shape[:-2]):  # the source's maps may be far larger than ours
        one = {dim: index[[k]] for (dim, index), k in zip(leading, at, strict=True)}
        source = picked(variable, one | whole)[(0,) * len(at)]
        values[at] = function(source)[as_slice(rows)][:, as_slice(columns)]
    return values


def own_extent(variable: xr.Variable) -> dict[str, Any]:
    """A join pads each variable to the levels and times of all, and notes which are its own."""
    return {key: variable.encoding[key] for key in ("levels", "times") if key in variable.encoding}
