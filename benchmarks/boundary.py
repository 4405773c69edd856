"""What a regional model gains from its rim, on a European cut of a global record.

    python benchmarks/boundary.py era5.nc GLOBAL_RUN OUT

GLOBAL_RUN is a model of `msl` on the whole file, whose split the regional models take.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.times import date_text
from isotach.workflows.forecast import train_forecast
from isotach.workflows.predict import forecast
from isotach.workflows.run_folder import RunFolder

BOX, CELLS, LEADS = [25, 70, -40, 30], 2, [24, 72]
path, outer, out = sys.argv[1], isotach.load(sys.argv[2]), Path(sys.argv[3])
split = {f"{name}_from": date_text(outer.summary.periods[name][0]) for name in ("val", "test")}
models = {}
for cells in (0, CELLS):
    settings = {"variables": ["msl"], "box": BOX, "boundary_cells": cells, "epoch_batches": 200}
    data, run = FieldsDataModule(path, **settings, **split), RunFolder(out / str(cells))
    train_forecast(data, run, trainer={"max_epochs": 15}, max_lead_hours=max(LEADS))
    models[cells] = isotach.load(run.path)

fields = isotach.open_fields(path)[["msl"]].load()
inner = slice(CELLS, -CELLS)
truth = data.open().msl.isel(lat=inner, lon=inner).load()
areas = xr.DataArray(data.grid.cell_areas[inner, inner], dims=("lat", "lon"))
squares = {}
for time in data.times("test")[: -max(LEADS) * 3600 // data.step]:
    start = {"start": date_text(time), "lead_hours": max(LEADS)}
    whole = forecast(outer, fields, **start)
    runs = {
        "no rim": forecast(models[0], fields, **start),
        "the rim from the global model": forecast(models[CELLS], fields, boundary=whole, **start),
        "the rim from the data": forecast(models[CELLS], fields, **start),
        "the global model itself": whole,
    }
    for name, run in runs.items():
        own = run.msl.sel(time=run.reference_time.values + np.array(LEADS, "m8[h]"))
        own = own.assign_coords(lon=own.lon % 360).sel(lat=truth.lat, lon=truth.lon % 360)
        errors = own.assign_coords(lon=truth.lon) - truth
        squares.setdefault(name, []).append((errors**2).weighted(areas).mean(["lat", "lon"]).values)

print(f"| RMSE inside the rim (Pa) | {' | '.join(f'{lead} h' for lead in LEADS)} |\n|---|---|---|")
for name, values in squares.items():
    print(f"| {name} | {' | '.join(f'{x:.0f}' for x in np.mean(values, 0) ** 0.5)} |")
