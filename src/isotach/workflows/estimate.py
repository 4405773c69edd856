"""Run a retrieval model on images, on paired samples, on fields with holes or on coarse ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.data.calendars import record_times
from isotach.data.ensembles import summarized
from isotach.data.grids.fields import open_fields
from isotach.data.layout import Layout
from isotach.data.pairs.downscaling import (
    CoarseInputs,
    coarse_record,
    require_spacing,
    static_maps,
    stored_climate,
)
from isotach.data.pairs.patches import fields_summary
from isotach.data.pairs.samples import Samples
from isotach.data.pairs.summary import COORDINATES
from isotach.data.plausibility import require_plausible
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.translation import in_terms_of
from isotach.data.typhoon.archive import find_storms, is_archive
from isotach.data.typhoon.images import INFRARED
from isotach.data.typhoon.pairing import Pairing
from isotach.errors import InputError, listing, require_count
from isotach.geo.grid import Grid
from isotach.geo.upsampling import Upsampling, points_under
from isotach.memory import require_memory
from isotach.paths import Source
from isotach.progress import say, tracked
from isotach.report.retrieval_maps import estimates_report
from isotach.retrieval.filling import fill_field
from isotach.retrieval.model import RetrievalModel
from isotach.retrieval.tiling import downscale
from isotach.workflows.run_folder import RunFolder


def estimate(
    model: RetrievalModel, input: Source | xr.Dataset, center: Sequence[float] | None = None
) -> xr.Dataset:
    """Each target's mean under its own name, `<name>_spread` and `<name>_members`."""
    dim, parts = _parts(model.eval(), input, center)
    return xr.concat(list(parts), dim, data_vars="minimal", coords="minimal", compat="override")


def write_estimates(
    model: RetrievalModel,
    input: Source | xr.Dataset,
    run: RunFolder,
    *,
    center: Sequence[float] | None = None,
    members: int | None = None,
    steps: int | None = None,
    thin: int | None = None,
) -> xr.Dataset:
    """Like `estimate`, a few samples at a time. The result is read lazily from `estimates.nc`."""
    model.set_sampling(members, steps)
    if thin is not None:
        require_count("thin", thin)
        if model.members < 2 or model.summary.is_gridded:
            raise InputError(
                "Observations need the spread of a retrieval's ensemble, as cddpm has."
            )
    dim, parts = _parts(model, input, center)
    first = next(parts)
    run.start({}, results=["estimates.nc", *["observations.csv"] * bool(thin)])
    path = run.write_parts("estimates.nc", chain([first], parts), dim)
    print(f"Estimates: {path.resolve()}")
    if thin is not None:
        with xr.open_dataset(path) as estimates:
            run.write_table("observations.csv", observation_table(estimates, thin))
    one = first.isel({dim: 0}).sortby(["lat", "lon"])
    facts = {"Model": model.name, "Members": str(one.sizes["member"])}
    grid = Grid(one.lat.values, one.lon.values)
    run.finish(estimates_report(one, grid, facts, SIMULATED in first.attrs))
    return xr.open_dataset(path)


def observation_table(estimates: xr.Dataset, thin: int) -> pd.DataFrame:
    """Every `thin`-th row and column as observations for the filter, with the spread as error."""
    plane = [dim for dim in (*estimates.lat.dims, *estimates.lon.dims) if dim != "sample"]
    thinned, tables = estimates.isel(dict.fromkeys(plane, slice(thin // 2, None, thin))), []
    for name in (k for k in thinned if f"{k}_spread" in thinned and k != "wind_speed"):
        own = xr.Dataset({"value": thinned[name], "error": thinned[f"{name}_spread"]})
        tables.append(own.to_dataframe(["sample", *plane]).reset_index().assign(variable=name))
    return pd.concat(tables)[["time", "lat", "lon", "variable", "value", "error"]]


def _parts(
    model: RetrievalModel, input: Source | xr.Dataset, center: Sequence[float] | None
) -> tuple[str, Iterator[xr.Dataset]]:
    if model.summary.fills_gaps:
        return "time", _filled(model, open_fields(input))
    if model.summary.coarse:
        return "time", _downscaled(model, input)
    fields = _from_images(model, input, center) if is_archive(input) else open_fields(input)
    return "sample", _retrieved(model, fields)


def _from_images(
    model: RetrievalModel, input: object, center: Sequence[float] | None
) -> xr.Dataset:
    needs = {channel.variable for channel in model.summary.inputs} - COORDINATES.keys()
    if needs != {INFRARED} or not model.summary.box:
        raise InputError(
            f"Raw images suit a model of one box and {INFRARED}, not {listing(needs)}."
        )
    if center is not None and np.shape(center) != (2,):
        raise InputError(f"center is [latitude, longitude], not {center}.")
    pairing = Pairing(grid := model.summary.grid, center=center)
    storms = tracked(find_storms(input), "Reprojecting")  # type: ignore[arg-type]
    pairs, frames = zip(*(pairing.pair(pairing.select(storm)) for storm in storms), strict=True)
    reasons, counts = np.unique(np.concatenate([f.reason for f in frames]), return_counts=True)
    dropped = listing(f"{why} ({n})" for why, n in zip(reasons, counts, strict=True) if why)
    if not (kept := [part for part in pairs if part is not None]):
        advice = " Give center=[lat,lon] for an image with no track." * ("no best track" in reasons)
        raise InputError(f"No image shows the box {grid.area_text}: {dropped}.{advice}")
    if any(reasons):
        say(f"Images left out: {dropped}.")
    return xr.concat(kept, "sample")


def _retrieved(model: RetrievalModel, fields: xr.Dataset) -> Iterator[xr.Dataset]:
    summary = model.summary
    samples = Samples.like(summary, fields, summary.inputs)
    samples.require_plausible(summary.inputs, summary.input_ranges)
    for block in tracked(samples.blocks(8 * model.members * model.channels), "Estimating"):
        drawn = model(samples.read(summary.inputs, block).to(model.device)).cpu()
        values = samples.turned(drawn, summary.targets, block).movedim(0, 1).numpy()
        dims = "sample", "member", *samples.dims[1:]
        part = fields.isel(sample=block)
        about = [name for name in part.data_vars if part[name].dims == ("sample",)]
        members = part[about].assign_coords(part.coords).load().drop_encoding()
        for k, channel in enumerate(summary.targets):
            members[channel.label] = dims, values[:, :, k], channel.attrs
        yield _summarized(model, members, SIMULATED in fields.attrs)


def _filled(model: RetrievalModel, fields: xr.Dataset) -> Iterator[xr.Dataset]:
    summary, trained = model.summary, fields_summary(model.summary).layout
    fields = in_terms_of(trained, fields)
    grid = Layout.of(fields, trained.variables).grid
    fits = all(side >= patch for side, patch in zip(grid.shape, summary.shape, strict=True))
    if not fits or not np.allclose(grid.spacing, summary.spacing, 0.02):
        needed = "{}×{} points of {:.3g}°×{:.3g}°".format(*summary.shape, *summary.spacing)
        raise InputError(f"The model needs at least {needed}; the data's grid is {grid}.")
    layout = Layout(trained.channels, grid, trained.level_attrs)
    times, scaling = record_times(fields), fields_summary(summary).scaling
    for time in tracked(range(len(times)), "Filling"):
        exact = layout.stack(part := fields.isel(time=[time]), np.float64)
        where = grid.lat, grid.lon, times[[time]]
        require_plausible(exact, layout.channels, *where, scaling.mean, scaling.std)
        field = torch.from_numpy(exact[0]).float().to(model.device)
        drawn = fill_field(model, field, grid, model.members).cpu().numpy()
        values = np.where(np.isnan(exact), drawn, exact)
        members = layout.to_dataset(values, "member", np.arange(len(values)))
        members = members.expand_dims(time=part.time.values)
        yield _summarized(model, members, SIMULATED in fields.attrs)


def _downscaled(model: RetrievalModel, input: Source | xr.Dataset) -> Iterator[xr.Dataset]:
    trained = fields_summary(model.summary)
    record, maps = coarse_record(input, trained.layout, trained), trained.state.static
    require_spacing(coarse := record.layout.grid, model.summary)
    fine = points_under(coarse, trained.layout.grid, extended=not maps)
    static = static_maps(maps, fine)
    if maps:
        static = static.flatten(1)[:, trained.layout.grid.nearest(*fine.points())]
    static = static.reshape(len(maps), *fine.shape)
    shown = CoarseInputs(Upsampling(coarse, fine), static, stored_climate(model.summary, fine))
    needed = 24 * model.members * model.channels * fine.size
    require_memory("Downscaling", needed, "Lower members, or give a smaller domain.", model.device)
    layout = replace(trained.layout, grid=fine)
    for time in tracked(range(len(record.times)), "Downscaling"):
        values = downscale(model, record[np.array([time])][0], shown, fine).cpu().numpy()
        members = layout.to_dataset(values, "member", np.arange(len(values)))
        members = members.expand_dims(time=record.fields.time.values[[time]])
        yield _summarized(model, members, SIMULATED in record.fields.attrs)


def _summarized(model: RetrievalModel, members: xr.Dataset, simulated: bool) -> xr.Dataset:
    result, targets = members.copy(), model.summary.targets
    if model.summary.wind:
        east, north = (targets[k] for k in model.summary.wind)
        names = (c.variable if model.summary.is_gridded else c.label for c in (east, north))
        speed = xr.apply_ufunc(np.hypot, *(members[name] for name in names))
        result["wind_speed"] = speed.dims, speed.values, {"units": east.units}
        result.wind_speed.attrs["standard_name"] = "wind_speed"
    result = summarized(result)
    result.attrs = {"Conventions": "CF-1.8"}
    return result.assign_attrs({SIMULATED: "true"} if simulated or model.summary.simulated else {})
