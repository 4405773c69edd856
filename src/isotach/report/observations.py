"""What a filter's innovations say of the errors, and which sites helped its forecasts."""

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.innovations import desroziers_estimates, site_impacts
from isotach.data.times import HOUR
from isotach.geo.coastlines import coastlines
from isotach.geo.grid import Grid
from isotach.report.curves import WIDTH
from isotach.report.maps import decorate, map_rows
from isotach.report.page import Cell, Report, Table
from isotach.report.tables import number, with_units

MAPPED_CHANNELS, MOST_SITES = 3, 2000  # more sites would hide the map
HEADER = [
    *("variable", "stated observation error", "estimated"),
    *("background spread", "estimated background error", "observations"),
]


def add_observations(
    report: Report, innovations: pd.DataFrame, diagnostics: Diagnostics, lead: int
) -> None:
    units, rows = dict(zip(diagnostics.labels, diagnostics.units, strict=True)), []
    for name, *errors, count in desroziers_estimates(innovations).itertuples(index=False):
        texts = ("" if np.isnan(x) else number(x) for x in errors)
        rows.append([Cell(x) for x in (with_units(name, units[name]), *texts, str(count))])
    if rows:
        title = "Errors that the innovations imply (Desroziers)"
        report.tables.append(Table(title, HEADER, rows, in_terminal=False))
    sites, grid = site_impacts(innovations), diagnostics.layout.grid
    if len(sites) and len(grid.lat) > 1:
        caption = f"Each site's impact on the error of the {lead / HOUR:g} h forecast (EFSO)"
        report.add_figure(caption, _impact_map(sites, grid))


def add_error_maps(report: Report, innovations: pd.DataFrame, diagnostics: Diagnostics) -> None:
    """The analysis's error and spread over all scored cycles, as the figures after the first."""
    layout, earlier = diagnostics.layout, len(report.figures)
    if not diagnostics.error_sums.ndim or len(layout.grid.lat) == 1:
        return
    bias, squared = diagnostics.error_sums[1:] / diagnostics.error_sums[0]
    spreads = diagnostics.spreads[-len(diagnostics.settled_times()) :]
    variance = sum((x.square() for x in spreads), torch.zeros(())) / len(spreads)
    sites = innovations[innovations.used][["lat", "lon"]].drop_duplicates()
    sites, west = sites[: len(sites) * (len(sites) <= MOST_SITES)], layout.grid.eastward[0]
    for k in [k for k, label in enumerate(diagnostics.scored) if label][:MAPPED_CHANNELS]:
        row = {"analysis RMSE": squared[k].sqrt(), "analysis spread": variance[k].sqrt()}
        maps = {name: x.numpy() for name, x in (row | {"mean error": bias[k]}).items()}
        figure = map_rows(layout.grid, [maps], layout.units[k])
        figure.axes[0].plot(west + (sites.lon - west) % 360, sites.lat, ".", color="navy", ms=1.5)
        caption = f"{layout.labels[k]} over the scored cycles" + ", with the sites" * bool(
            len(sites)
        )
        report.add_figure(caption, figure)
    report.figures[1:] = report.figures[earlier:] + report.figures[1:earlier]


def _impact_map(sites: pd.DataFrame, grid: Grid) -> Figure:
    figure = Figure((WIDTH, 5.6))
    panel = figure.add_axes((0.06, 0.08, 0.8, 0.86))
    sites = sites.iloc[sites.impact.abs().argsort()]  # the largest on top
    shares = 100 * sites.impact / (abs(sites.impact.sum()) or 1)
    limit, west = shares.abs().quantile(0.98) or 1, grid.eastward[0] - grid.spacing[1] / 2
    style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "edgecolors": "grey"}
    size = float(np.clip(30_000 / len(sites), 4, 60))
    dots = panel.scatter(west + (sites.lon - west) % 360, sites.lat, size, shares, lw=0.3, **style)  # type: ignore[arg-type]
    east = west + np.ptp(grid.eastward) + grid.spacing[1]
    panel.set(xlim=(west, east), ylim=grid.lat[[0, -1]] + np.array([-0.5, 0.5]) * grid.spacing[0])
    panel.set_title(f"{(shares < 0).mean():.0%} of the sites lowered the error (blue)", size=10)
    decorate(panel, coastlines(grid.eastward.mean()), ticks=6)
    label = "change in squared error, in % of all sites' together"
    figure.colorbar(dots, figure.add_axes((0.885, 0.12, 0.02, 0.78)), extend="both", label=label)
    return figure
