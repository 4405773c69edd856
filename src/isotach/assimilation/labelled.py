"""One analysis of labelled data."""

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.assimilation.enkf import anomalies, enkf_update
from isotach.assimilation.localization import LONGEST_CUTOFF_KM, Localization
from isotach.assimilation.observations import Observations
from isotach.data.coordinates import eastward_order, take
from isotach.data.layout import Layout
from isotach.errors import InputError, listing, require_choice, require_count, require_positive
from isotach.geo.geometry import Geometry, Sphere

METHODS = {"enkf": enkf_update}


def analyse(
    ensemble: xr.Dataset,
    observations: pd.DataFrame,
    method: str = "enkf",
    cutoff_km: float = 1500,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> xr.Dataset:
    """Update all gridded variables together, with no inflation, and keep the ensemble's form.

    Args:
        ensemble: Variables over member, [level], lat and lon.
        observations: Columns lat, lon, [level], variable, value and error, which is a standard
            deviation. Positions between grid points are interpolated. Rows with no value are
            passed over.
        cutoff_km: The great-circle distance at which the Gaspari-Cohn taper reaches zero.
    """
    require_choice("method", method, METHODS)
    require_positive("cutoff_km", cutoff_km)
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
    geometry = Sphere(layout.grid)
    observed = _from_table(observations, layout, geometry)
    states = torch.from_numpy(background).to(device)
    generator, localization = torch.Generator().manual_seed(seed), Localization(geometry, cutoff_km)
    try:
        analysis = METHODS[method](
            states, observed.to(states.device), anomalies(states), generator, localization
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
    result = ensemble.copy()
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
        result[name] = ensemble[name].dims, data, ensemble[name].attrs
    return result


def _from_table(table: pd.DataFrame, layout: Layout, geometry: Geometry) -> Observations:
    for name in ("lat", "lon", "variable", "value", "error"):
        require_choice("column of observations", name, table.columns)
    if table["value"].hasnans:
        table = table[table["value"].notna()]
    try:
        numbers = np.stack(
            [table[name].to_numpy(float) for name in ("lat", "lon", "value", "error")]
        )
        levels = table["level"].to_numpy(float) if "level" in table else np.full(len(table), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"An observation is not a number: {error}") from error
    lat, lon, values, errors = numbers
    if not np.isfinite(numbers).all() or (errors < 0).any():
        raise InputError("Each observation needs a finite lat, lon and value, and an error ≥ 0.")
    channels = np.full(len(table), -1)
    codes, names = pd.factorize(table["variable"], use_na_sentinel=False)
    for code, name in enumerate(names):
        require_choice("variable", name, layout.variables)
        own = {k: c.level for k, c in enumerate(layout.channels) if c.variable == name}
        named = codes == code
        for k, level in own.items():
            matches = level is None or np.isclose(levels, level) | np.isnan(levels) & (
                len(own) == 1
            )
            channels[named & matches] = k
        if (channels[named] < 0).any():
            raise InputError(f"Observations of {name} need a level of: {listing(own.values())}.")
    return Observations.at(
        geometry, lat=lat, lon=lon, channels=channels, values=values, errors=errors
    )
