import pandas as pd
import pytest
from samples import SHORT_TYPING, run

from isotach.data.grids.coordinates import cut_box
from isotach.data.simulated.atmosphere import simulate_atmosphere
from isotach.data.simulated.stations import BOX, simulate_reports
from isotach.data.stations.datamodule import StationsDataModule


@pytest.fixture(scope="session")
def station_files(tmp_path_factory):
    """Simulated fields at 00 and 12 UTC for 600 days, and reports with an awkward name."""
    folder = tmp_path_factory.mktemp("stations")
    fields = simulate_atmosphere(600)
    reports = simulate_reports(cut_box(fields, BOX))
    reports["name"] = reports.station.replace("S01", "=<script>alert(1)</script>")
    reports.to_parquet(folder / "reports.parquet")
    fields[["msl", "gh"]].isel(time=slice(None, None, 2)).to_netcdf(folder / "fields.nc")
    fields[["msl", "t2m"]].isel(time=slice(None, None, 4)).to_netcdf(folder / "daily.nc")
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


@pytest.fixture(scope="session")
def reports(station_files):
    return pd.read_parquet(station_files / "reports.parquet")


@pytest.fixture(scope="session")
def daily_data(station_files, reports):
    """Makes a small DataModule, of daily fields."""

    def make(observations=reports, **settings):
        settings = {"box": BOX, "batch_size": 64, "epoch_batches": 20} | settings
        return StationsDataModule(station_files / "daily.nc", observations=observations, **settings)

    return make


@pytest.fixture(scope="session")
def typed_runs(tmp_path_factory, station_data):
    """The soft SOM also has the latest reports, and an event of the user's own."""
    own = {
        "soft_som": (
            "data.report_ages=[3,24]",
            "+data.events.cold={column:temperature_k,below:285,title:'<i>cold</i>'}",
            "data.epoch_batches=50",
            "baselines=[]",
        ),
        "batch_som": ("data.epoch_batches=30", "baselines=[analogues,mlp]"),
    }
    folders = {}

    def trained(model):
        if model not in folders:
            out = tmp_path_factory.mktemp("runs") / model
            settings = f"model={model}", "model.rows=5", "model.columns=5", *own[model]
            run("train", *SHORT_TYPING, *station_data, *settings, f"out={out}")
            folders[model] = out
        return folders[model]

    return trained


@pytest.fixture(scope="session", params=["soft_som", "batch_som"])
def typed(request, typed_runs):
    return typed_runs(request.param)


@pytest.fixture(scope="session")
def predicted(typed, station_files, reports):
    """A replay in which one station never reports."""
    out = typed.parent / "predicted"
    reports[reports.station != "S02"].to_parquet(file := typed.parent / "reports.parquet")
    inputs = f"input={station_files}/run.nc", f"observations={file}"
    run("predict", f"ckpt={typed}/model.ckpt", *inputs, f"out={out}")
    return out
