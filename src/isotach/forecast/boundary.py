"""The forcing and the rim of one forecast, from its input or from another model's run."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.calendars import record_times
from isotach.data.grids.fields import open_fields
from isotach.data.layout import Layout
from isotach.data.plausibility import require_plausible
from isotach.data.state import DIAGNOSTIC, FORCING, PROGNOSTIC, Constraints
from isotach.data.summary import DataSummary
from isotach.data.times import date_text
from isotach.data.translation import in_terms_of, matches
from isotach.errors import InputError, MissingVariableError
from isotach.geo.regrid import Regridder
from isotach.paths import Source
from isotach.progress import say


class Boundary:
    """Times → fields on the model's grid. A variable that is not needed is NaN.

    Each variable comes from `source` if that has it, and else from the forecast's own input.
    """

    def __init__(
        self,
        summary: DataSummary,
        times: np.ndarray,
        own: xr.Dataset,
        source: Source | xr.Dataset | None,
    ) -> None:
        layout, state = summary.layout, summary.state
        roles = (FORCING, PROGNOSTIC) if state.boundary_cells else (FORCING,)
        other = None if source is None else open_fields(source)
        rules = Constraints(state, layout.grid)
        self.times, self.fields = times, torch.full((len(times), *layout.shape), torch.nan)
        for k in (k for k, role in enumerate(state.roles) if role in roles):
            one = Layout((layout.channels[k],), layout.grid, layout.level_attrs)
            fields = other if other is not None and _holds(other, one) else own
            if other is not None and fields is own:
                say(f"The boundary has no {one.labels[0]}, so that comes from the input.")
            self.fields[:, k] = _read(
                fields, one, times, summary.scaling.mean[k], summary.scaling.std[k]
            )
            if k not in state.masks and (self.fields[:, k].isnan() & rules.prescribed[k]).any():
                raise InputError(f"{one.labels[0]} has missing values where the model is given it.")

    def __call__(self, times: Tensor) -> Tensor:
        return self.fields[np.searchsorted(self.times, times.cpu().numpy())].to(times.device)


def _read(fields: xr.Dataset, layout: Layout, times: np.ndarray, mean: float, std: float) -> Tensor:
    held = record_times(fields)
    if (lacking := np.setdiff1d(times, held)).size:
        raise InputError(
            f"The model needs {layout.labels[0]} on {date_text(lacking[0])} as its forcing "
            "or its rim. Give boundary= with every time of the forecast, or a shorter lead_hours."
        )
    if "member" in fields.dims:
        raise InputError("The boundary is an ensemble. Give one member.")
    lat, lon, fields = fields.lat.values, fields.lon.values, in_terms_of(layout, fields)
    regrid, parts = Regridder(lat, lon, layout.grid), []
    for time, index in zip(times, np.searchsorted(held, times), strict=True):
        values = layout.stack(fields.isel(time=[index]))
        # The rest of the globe may have another climate than the model's domain.
        require_plausible(values, layout.channels, lat, lon, [time])
        parts.append(regrid(values))
    values = np.concatenate(parts)
    require_plausible(
        values, layout.channels, layout.grid.lat, layout.grid.lon, times, [mean], [std]
    )
    return torch.from_numpy(values[:, 0])


def _holds(fields: xr.Dataset, layout: Layout) -> bool:
    try:
        return bool(matches(layout.channels, fields, layout.level_attrs.get("units", "")))
    except MissingVariableError:
        return False


def with_placeholders(fields: xr.Dataset, summary: DataSummary) -> xr.Dataset:
    """A model does not read its diagnostic variables, so its input need not have them."""
    layout = summary.layout
    for k, channel in enumerate(layout.channels):
        one = Layout((channel,), layout.grid, layout.level_attrs)
        if summary.state.roles[k] == DIAGNOSTIC and not _holds(fields, one):
            dims: Sequence[str] = ["time", *["level"] * (channel.level is not None), "lat", "lon"]
            like = np.broadcast_to(
                np.float32(summary.scaling.mean[k]), [fields.sizes.get(x, 1) for x in dims]
            )
            fields = fields.assign({channel.variable: (dims, like, channel.attrs)})
    return fields
