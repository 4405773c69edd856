"""Maps of retrieved fields: models side by side, their errors, and one storm in motion."""

import io

import numpy as np
import torch
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from PIL import Image

from isotach.data.pairs.summary import PairSummary
from isotach.geo.grid import Grid
from isotach.report.curves import MOST_CHANNELS, plain
from isotach.report.maps import map_rows
from isotach.report.page import Picture, Report
from isotach.retrieval.verification import Verification

Maps = dict[str, np.ndarray]


def add_sample_maps(report: Report, verification: Verification) -> None:
    summary, cases = verification.summary, verification.shown
    names = [name for name in verification.estimators if name != "climatology"]
    case = cases[len(cases) // 2]
    grid, fields = _on_map(verification, case)
    for k, channel in enumerate(summary.targets[:MOST_CHANNELS]):
        shown = k if summary.is_gridded else 0
        maps = {name: values[k] for name, values in fields.items() if name != "inputs"}
        rows = _side_by_side(_input(summary, fields, shown), maps, names)
        caption = f"{channel.label}: {_when(verification, case)}"
        report.add_figure(caption, map_rows(grid, rows, channel.units))
    if summary.wind:
        speeds = {name: _speed(summary, fields[name]) for name in fields.keys() - {"inputs"}}
        speeds = {name: speed for name, speed in speeds.items() if not name.endswith("spread")}
        rows = _side_by_side(_input(summary, fields, 0), speeds, names)
        units = summary.targets[summary.wind[0]].units
        report.add_figure(f"Wind speed: {_when(verification, case)}", map_rows(grid, rows, units))
    if len(cases) > 1:
        _add_animation(report, verification, names)


def _on_map(verification: Verification, case: int) -> tuple[Grid, Maps]:
    summary, maps = verification.summary, {}
    for name, fields in verification.examples[case].items():
        channels = summary.inputs if name == "inputs" else summary.targets
        grid, turned = verification.pairs.on_map(fields, case, channels)
        maps[name] = torch.abs(turned).numpy() if name.endswith("spread") else turned.numpy()
    return grid, maps


def _when(verification: Verification, case: int) -> str:
    storms, time = verification.pairs.storms, str(verification.pairs.times[case])[:16]
    return time if storms is None else f"storm {storms[case]}, {time}"


def _input(summary: PairSummary, fields: Maps, k: int) -> Maps:
    return {f"input {summary.inputs[k].label}": fields["inputs"][k]}


def _speed(summary: PairSummary, fields: np.ndarray) -> np.ndarray:
    return np.hypot(*fields[summary.wind])


def _titled(name: str, maps: Maps) -> str:
    return f"{name} mean" if f"{name} member" in maps else name


def _side_by_side(given: Maps, maps: Maps, names: list[str]) -> list[Maps]:
    def each(kind: str) -> Maps:
        return {name: maps[name] for model in names if (name := f"{model} {kind}") in maps}

    first = {"truth": maps["truth"]} | {_titled(name, maps): maps[name] for name in names}
    second = given | {f"{name} error": maps[name] - maps["truth"] for name in names}
    third = each("member") | each("spread")
    if len(names) == 1:
        return [first | each("member"), second | each("spread")]
    return [first, second, third] if third else [first, second]


def _add_animation(report: Report, verification: Verification, names: list[str]) -> None:
    summary, frames, grids = verification.summary, [], []
    for case in verification.shown:
        grid, fields = _on_map(verification, case)
        names = [name for name in ("truth", *names, f"{names[0]} member") if name in fields]
        maps = {
            _titled(k, fields): _speed(summary, fields[k]) if summary.wind else fields[k][0]
            for k in names
        }
        frames.append(_input(summary, fields, 0) | maps)
        grids.append(grid)
    channel = summary.targets[summary.wind[0] if summary.wind else 0]
    # The scales are set once, by the frame with the widest range.
    widest = max(range(len(frames)), key=lambda k: np.ptp(frames[k]["truth"]))
    figure = map_rows(grids[widest], [frames[widest]], channel.units, on_earth=bool(summary.box))
    meshes = [m for axes in figure.axes[::2] for m in axes.collections if isinstance(m, QuadMesh)]
    clock, canvas, images = figure.text(0.005, 0.005, "", va="bottom"), FigureCanvasAgg(figure), []
    report.mark(figure)
    for case, frame in zip(verification.shown, frames, strict=True):
        for mesh, field in zip(meshes, frame.values(), strict=True):
            mesh.set_array(field)
        clock.set_text(plain(_when(verification, case)))
        canvas.draw()
        images.append(Image.fromarray(np.array(canvas.buffer_rgba())[..., :3]))
    gif = io.BytesIO()
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=500, loop=0)
    caption = f"{'Wind speed' if summary.wind else channel.label} through one storm"
    report.figures.append(Picture(caption, gif.getvalue()))


def estimates_report(
    estimates: xr.Dataset, grid: Grid, facts: dict[str, str], simulated: bool
) -> Report:
    """`estimates` is one sample, with rows from south to north."""
    report = Report("Estimated fields", simulated, facts)
    names = [str(name) for name in estimates if f"{name}_members" in estimates]
    for name in names[:MOST_CHANNELS]:
        maps = {"mean": estimates[name], "first member": estimates[f"{name}_members"][0]}
        maps |= {"spread": estimates[f"{name}_spread"]} if f"{name}_spread" in estimates else {}
        row = {title: field.values for title, field in maps.items() if field.ndim == 2}
        if row:
            units = estimates[name].attrs.get("units", "")
            report.add_figure(f"{name}, first sample", map_rows(grid, [row], units))
    return report
