"""One analysis of labelled data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.assimilation.covariances.sample import anomalies
from isotach.assimilation.enkf import denkf_update, enkf_update
from isotach.assimilation.localization import LONGEST_CUTOFF_KM, Localization
from isotach.assimilation.observations.merging import superobservations
from isotach.assimilation.observations.operators import Operator, Operators
from isotach.assimilation.observations.table import (
    channel_heights,
    place_on_levels,
    to_observations,
)
from isotach.assimilation.updates.letkf import letkf_update
from isotach.data.grids.coordinates import eastward_order, take, with_our_names
from isotach.data.grids.fields import FieldSource, open_fields
from isotach.data.layout import Layout
from isotach.data.tables.observations import checked, in_models_terms
from isotach.errors import (
    InputError,
    listing,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from isotach.geo.geometry import Sphere

AXES = ("member", "level", "lat", "lon")
FEWEST_IN_A_CROWD, CROWD_PARTS = 1025, 32  # observations in one cell, and the parts of its side
METHODS = {"enkf": enkf_update, "denkf": denkf_update, "letkf": letkf_update}


def analyse(
    ensemble: FieldSource,
    observations: pd.DataFrame,
    method: str = "enkf",
    cutoff_km: float = 1500,
    seed: int = 0,
    device: torch.device | str = "cpu",
    *,
    vertical_cutoff: float | None = None,
    operators: Mapping[str, Operator] | None = None,
) -> Any:
    """Update all gridded variables together, with no inflation, and keep the ensemble's form.

    Args:
        ensemble: A Dataset, a DataArray or files, over member, [level], lat and lon under any of
            the names that `open_fields` knows.
        observations: Columns lat, lon, [level], variable, value and error, which is a standard
            deviation. A column units converts both to the ensemble's. Positions between grid
            points and levels are interpolated. Rows with no value are passed over.
        method: "enkf", "denkf" or "letkf".
        cutoff_km: The great-circle distance at which the Gaspari-Cohn taper reaches zero.
            With infinity there is no taper, and "letkf" is the global ETKF.
        vertical_cutoff: The same between levels, in scale heights (the logarithm of pressure).
        operators: Further names for `variable`, each with a function that takes the fields by
            name, as tensors of (member, lat, lon), and gives one more.
    """
    require_choice("method", method, METHODS)
    require_between("cutoff_km", cutoff_km, 1e-9, np.inf)
    if vertical_cutoff is not None:
        require_positive("vertical_cutoff", vertical_cutoff)
    given = _as_dataset(ensemble, observations)
    is_array, ensemble = isinstance(ensemble, xr.DataArray), with_our_names(given, "The ensemble")
    ensemble = ensemble.squeeze([k for k, n in ensemble.sizes.items() if n == 1 and k not in AXES])
    require_count("The number of members", ensemble.sizes.get("member", 0), least=2)
    for name in ("lat", "lon"):
        require_choice("dimension of the ensemble", name, ensemble.dims)
    ordered = take(ensemble, "lat", np.argsort(ensemble.lat.values))
    ordered = take(ordered, "lon", eastward_order(ensemble.lon.values)[0])
    layout = Layout.of(ordered, along="member")
    fields = ordered[layout.variables].transpose("member", ..., "lat", "lon")
    background = layout.stack(fields, np.float64)
    if not np.isfinite(background.sum()):
        raise InputError("The ensemble has missing or infinite values.")
    geometry, derive = Sphere(layout.grid), Operators(layout.labels, operators or {})
    table = checked(in_models_terms(observations, layout)).reset_index(drop=True)
    placed = place_on_levels(table, layout, derive.functions)
    if placed.channel.hasnans:
        name = table["variable"][placed.channel.isna()].iloc[0]
        levels = listing(c.level for c in layout.channels if c.variable == name)
        raise InputError(f"Observations of {name} need a level within: {levels}.")
    observed = to_observations(table.assign(**placed, offset=0), geometry).to(torch.device(device))
    observed = superobservations(observed, FEWEST_IN_A_CROWD, CROWD_PARTS)
    states = derive.extended(torch.from_numpy(background).to(device))
    heights = [*channel_heights(layout), *[0.0] * len(derive.functions)]
    localization = Localization(geometry, cutoff_km, vertical_cutoff, heights)
    generator, update = torch.Generator().manual_seed(seed), METHODS[method]
    try:
        analysis = states
        if len(observed):
            analysis = update(
                states, observed, anomalies(states), generator, localization, rounds=True
            )
    except torch.linalg.LinAlgError:
        raise InputError(
            "The observations' covariance is singular. Give errors above 0, and a cutoff_km of at "
            f"most {LONGEST_CUTOFF_KM}, beyond which the taper is not a covariance."
        ) from None
    rows, columns = layout.grid.locate(
        ensemble.lat.values.astype(float), ensemble.lon.values.astype(float)
    )
    values = analysis.cpu().numpy()
    result = given.copy()
    for name in layout.variables:
        own = [k for k, channel in enumerate(layout.channels) if channel.variable == name]
        block = (
            values[:, own[0] : own[-1] + 1] if "level" in fields[name].dims else values[:, own[0]]
        )
        field = xr.Dataset({name: (fields[name].dims, block)})
        field = take(field, "lat", rows.round().astype(int))
        field = take(field, "lon", columns.round().astype(int) % layout.grid.shape[1])
        dtype = np.promote_types(ensemble[name].dtype, np.float32)
        data = field[name].transpose(*ensemble[name].dims).values.astype(dtype, copy=False)
        result[name] = given[name].dims, data.reshape(given[name].shape), given[name].attrs
    return result[layout.variables[0]] if is_array else result


def _as_dataset(ensemble: FieldSource, observations: pd.DataFrame) -> xr.Dataset:
    """An array with no name is the variable that was observed."""
    if isinstance(ensemble, xr.DataArray):
        name = ensemble.name or next(iter(observations.get("variable", [])), "field")
        return ensemble.to_dataset(name=name)
    return ensemble if isinstance(ensemble, xr.Dataset) else open_fields(ensemble)
