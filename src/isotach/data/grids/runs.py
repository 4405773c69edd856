"""Model runs: one has valid times and a scalar `reference_time`; several have that and `lead`."""

import numpy as np
import xarray as xr

from isotach.data.grids.lazy import with_axis

LEAD_NAMES = ("lead", "step", "prediction_timedelta", "forecast_period", "lead_time", "leadtime")
START_NAMES = ("reference_time", "forecast_reference_time", "reftime", "init_time", "init")


def with_run_axes(fields: xr.Dataset) -> xr.Dataset:
    """Bring any provider's way of writing starts and leads into one of the two forms."""
    dated = [str(name) for name, x in fields.coords.items() if x.dtype.kind == "M"]
    leads = [k for k in LEAD_NAMES if k in fields.variables and fields[k].dtype.kind == "m"]
    leads += [str(k) for k in fields.dims if k not in leads and fields[k].dtype.kind == "m"]
    starts = [k for k in START_NAMES if k in fields.variables and fields[k].dtype.kind == "M"]
    starts += [k for k in dated if fields[k].attrs.get("standard_name") == START_NAMES[1]]
    if "time" in dated and ("valid_time" in dated or (leads and leads[0] in fields.dims)):
        starts.append("time")
    if leads and leads[0] in fields.dims:
        starts += [k for k in dated if k in fields.dims and k != "valid_time"]
    if not starts:
        return fields
    start = fields[starts[0]]
    valid = [k for k in ("valid_time", "time") if k in dated and k != starts[0]]
    lead = fields[leads[0]] if leads else None
    if lead is None or set(lead.dims) & set(start.dims) or (valid and valid[0] in fields.dims):
        fields = fields.drop_vars(leads[:1]).set_coords(starts[0])  # already by valid time
        return fields.rename({starts[0]: "reference_time"} if starts[0] != "reference_time" else {})
    fields = fields.drop_vars([*valid, leads[0], starts[0]])
    for name, axis in (("lead", lead), ("reference_time", start)):
        fields = fields.rename_dims({dim: name for dim in axis.dims if dim != name})
        fields = fields.assign_coords({name: ((name,) * axis.ndim, axis.values)})
    if not start.ndim or start.size == 1:
        return _by_valid_time(fields.squeeze("reference_time") if start.ndim else fields)
    if not lead.values.any():  # analyses
        fields = fields.isel(lead=0) if lead.ndim else fields
        return fields.drop_vars("lead").rename(reference_time="time")
    return fields if lead.ndim else with_axis(fields, "lead")


def _by_valid_time(run: xr.Dataset) -> xr.Dataset:
    valid = run.reference_time.values + run.lead.values
    return run.assign_coords(lead=(run.lead.dims, valid)).rename(lead="time")


def start_of(fields: xr.Dataset) -> np.datetime64 | None:
    one = "reference_time" in fields.coords and not fields.reference_time.ndim
    return fields.reference_time.values[()] if one else None


def by_lead(run: xr.Dataset) -> xr.Dataset:
    """One run over `lead`. Its `reference_time` stays a scalar."""
    leads = run.time.values - run.reference_time.values
    return run.assign_coords(time=leads).rename(time="lead")
