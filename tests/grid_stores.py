"""Zarr stores of the archives' real shape, in which only the first chunks are written."""

import dask.array
import numpy as np
import pandas as pd
import xarray as xr


def weatherbench_store(path, written=8):
    """Returns the function of latitude and longitude that every written field holds."""
    coords = {
        "time": pd.date_range("1959-01-01", periods=93_544, freq="6h"),
        "level": [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000],
        "longitude": np.arange(0, 360, 1.5),
        "latitude": np.linspace(-90, 90, 121),
    }
    shape = [len(axis) for axis in coords.values()]
    empty = dask.array.empty(shape, dtype="f4", chunks=-1)
    store = xr.Dataset({"temperature": (list(coords), empty, {"short_name": "t"})}, coords)
    encoding = {"temperature": {"chunks": (8, *shape[1:])}}
    store.to_zarr(path, compute=False, zarr_format=2, encoding=encoding)

    def field(lat, lon):
        return np.add.outer(np.asarray(lat), 1000 * np.asarray(lon))

    values = np.broadcast_to(
        field(coords["latitude"], coords["longitude"]).T, (written, *shape[1:])
    )
    first = xr.Dataset({"temperature": (list(coords), values.astype("f4"))})
    first.to_zarr(path, region={"time": slice(written)})
    return field
