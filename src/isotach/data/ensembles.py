"""An ensemble in a file: the mean under the variable's name, its spread and its members."""

import numpy as np
import xarray as xr


def summarized(members: xr.Dataset) -> xr.Dataset:
    """Each variable's mean, with `<name>_members` and, of several, `<name>_spread`."""
    result = members.copy()
    for name in [name for name, field in members.items() if "member" in field.dims]:
        field = members[name]
        # Departures from the first member are exactly zero where all members agree.
        first = field.isel(member=0, drop=True)
        result[name] = (first + (field - first).mean("member")).assign_attrs(field.attrs)
        result[f"{name}_members"] = field
        if field.sizes["member"] > 1:
            spread = (field - first).std("member", ddof=1).drop_attrs(deep=False)
            about = {"units": field.attrs.get("units", ""), "long_name": f"spread of {name}"}
            result[f"{name}_spread"] = spread.assign_attrs(about)
    return result


def members_in(fields: xr.Dataset) -> xr.Dataset:
    """The inverse of `summarized`. Other fields stay as they are."""
    names = [name for name in fields if f"{name}_members" in fields]
    summaries = [*names, *(f"{name}_spread" for name in names)]
    return fields.drop_vars(summaries, errors="ignore").rename({f"{k}_members": k for k in names})


def joined(members: list[xr.Dataset]) -> xr.Dataset:
    number = "member", np.arange(len(members)), {"standard_name": "realization"}
    return xr.concat(members, "member").transpose("time", ...).assign_coords(member=number)
