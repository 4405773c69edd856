import pandas as pd
import pytest
from samples import SHORT_TYPING, run

from isotach.data.grids.coordinates import cut_box
from isotach.data.simulated.atmosphere import simulate_atmosphere
from isotach.data.simulated.stations import BOX, simulate_reports


@pytest.fixture(scope="session")
def station_files(tmp_path_factory):
    """Simulated fields at 00 and 12 UTC for 600 days, and reports with an awkward name."""
    folder = tmp_path_factory.mktemp("stations")
    fields = simulate_atmosphere(600)
    reports = simulate_reports(cut_box(fields, BOX))
    reports["name"] = reports.station.replace("S01", "=<script>alert(1)</script>")
    reports.to_parquet(folder / "reports.parquet")
    fields[["msl", "gh"]].isel(time=slice(None, None, 2)).to_netcdf(folder / "fields.nc")
    run_of_54_hours = pd.date_range(fields.time.values[-20], periods=19, freq="3h")
    fields.interp(time=run_of_54_hours).to_netcdf(folder / "run.nc")
    return folder


@pytest.fixture(scope="session")
def station_data(station_files):
    return [
        f"data.path={station_files}/fields.nc",
        f"data.observations={station_files}/reports.parquet",
        f"data.box={list(BOX)}",
    ]


@pytest.fixture(scope="session", params=["soft_som", "batch_som"])
def typed(request, tmp_path_factory, station_data):
    out = tmp_path_factory.mktemp("runs") / request.param
    settings = (
        f"model={request.param}",
        "model.rows=5",
        "model.columns=5",
        "baselines=[analogues,mlp]",
    )
    run("train", *SHORT_TYPING, *station_data, *settings, f"out={out}")
    return out


@pytest.fixture(scope="session")
def predicted(typed, station_files):
    out = typed.parent / "predicted"
    inputs = f"input={station_files}/run.nc", f"observations={station_files}/reports.parquet"
    run("predict", f"ckpt={typed}/model.ckpt", *inputs, f"out={out}")
    return out
