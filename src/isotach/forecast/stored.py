"""Someone else's forecasts, read from a file and put on the grid of the truth."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.grids.runs import by_lead, start_of
from isotach.data.grids.source import as_fields
from isotach.data.times import date_text, to_seconds
from isotach.data.translation import in_terms_of
from isotach.errors import InputError, listing
from isotach.files import Source
from isotach.geo.regrid import Regridder


class StoredForecast:
    """`source` is one model run, or several over `reference_time` and `lead`."""

    def __init__(self, name: str, source: Source | xr.Dataset, truth: FieldsDataModule) -> None:
        fields, layout = as_fields(source), truth.layout
        if "lead" not in fields.dims and start_of(fields) is None:
            raise InputError(
                "A forecast needs its reference time, or a dimension of leads. "
                f"This one has: {listing(fields.coords)}."
            )
        fields = fields if "lead" in fields.dims else by_lead(fields)
        self.name, self.layout, self.fields = name, layout, fields
        self.starts = to_seconds(fields.reference_time.values)
        self.leads = fields.lead.values.astype("timedelta64[s]").astype(np.int64)
        self.regrid = Regridder(fields.lat.values, fields.lon.values, layout.grid)
        self._one(0, 0)  # other variables or units fail before the long work

    def _one(self, start: int, lead: int) -> np.ndarray:
        chosen = self.fields.isel(reference_time=start, lead=lead)
        chosen = chosen.drop_vars("time", errors="ignore").expand_dims("time")
        if "member" in chosen.dims:
            chosen = chosen.mean("member", keep_attrs=True)
        return self.regrid(self.layout.stack(in_terms_of(self.layout, chosen)))[0]

    def at(self, starts: np.ndarray, lead: int) -> Tensor:
        """(start, channel, lat, lon), for starts and a lead in seconds that the file has."""
        column = int(np.flatnonzero(self.leads == lead)[0])
        values = np.stack(
            [self._one(int(np.flatnonzero(self.starts == x)[0]), column) for x in starts]
        )
        if not (complete := np.isfinite(values).all((1, 2, 3))).all():
            when = date_text(starts[complete.argmin()])
            raise InputError(f"{self.name} has missing values {lead / 3600:g} h after {when}.")
        return torch.from_numpy(values)
