import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.assimilation.networks import Network
from isotach.assimilation.observations.reported import Reported
from isotach.data.datamodule import FieldsDataModule
from isotach.data.layout import Layout
from isotach.workflows.assimilate import assimilate
from isotach.workflows.run_folder import RunFolder

LAYOUT = Layout.of(waves(2, lat=np.arange(0, 50, 10), lon=np.arange(0, 50, 10)))
ROW = {"time": "1970-01-01 06:00", "lat": 5, "lon": 5, "variable": "msl", "value": 10, "error": 1}


def test_rows_are_gathered_merged_or_counted():
    changes = [
        {},
        {},
        {"value": 20, "error": 2, "lon": 365},
        {"time": "1970-01-01 06:20", "value": 99},
        {"time": "1970-01-01 11:40", "value": 7, "variable": "Msl"},
        {"time": "1970-01-01 09:00"},
        {"lat": 70},
        {"variable": "rain"},
        {"variable": "air", "level": 200},
        {"value": np.nan, "lat": 6},
    ]
    table = pd.DataFrame([ROW | change for change in changes])
    reported = Reported(table, LAYOUT, first=0, step=21600, window=3600)
    assert [reported.at(k * 21600).values.tolist() for k in range(3)] == [[], [12], [7]]
    assert reported.set_aside == {
        "between cycles": 1,
        "not of msl, air": 1,
        "outside the grid": 1,
        "beyond the model's levels": 1,
        "repeated": 3,
    }


def observation_table(times=slice(60, 90)):
    """Sites between grid points, which go on reporting for ten cycles after the data ends."""
    random = np.random.default_rng(0)
    lat, lon = (
        xr.DataArray(random.uniform(*span, 80), dims="site") for span in ((-70, 70), (0, 340))
    )
    truth = waves(90).msl.isel(time=times).interp(lat=lat, lon=lon)
    table = truth.to_dataframe("value").reset_index().assign(variable="msl", error=30.0)
    return table[table.time != "2020-01-19"].drop(columns="site")


def cycle(trained, waves_file, out, table, *settings):
    table.to_csv(file := out.with_suffix(".csv"), index=False)
    paths = f"ckpt={trained}", f"data.path={waves_file}", f"observations.path={file}", f"out={out}"
    run("evaluate", "experiment=assimilate", "max_lead_hours=12", *paths, *settings)
    return xr.load_dataset(out / "analysis.nc")


@pytest.mark.parametrize("method", ["enkf", "letkf"])
def test_real_observations_are_cycled_past_the_end_of_the_data(
    method, trained, waves_file, tmp_path
):
    table = observation_table()
    table.loc[table.time == "2020-01-22", "value"] += 9000
    settings = f"filter={method}", "observations.withhold=0.25"
    analysis = cycle(trained, waves_file, tmp_path / "a", table, *settings)
    assert len(analysis.time) == 30
    assert (analysis.msl - waves(90).msl)[-1].std() < 0.5 * waves().msl.std()
    cycles = pd.read_csv(tmp_path / "a/cycles.csv").query(
        "variable == 'msl' and stage == 'background'"
    )
    cycles = cycles[cycles.model == f"unet+{method}"].set_index("time")
    sites = cycles.used.iloc[0]
    assert 50 < sites < 70 and cycles.used["2020-01-19 00:00:00"] == 0
    assert cycles.rejected["2020-01-22 00:00:00"] == sites > cycles.rejected.sum() - 10
    keys = {"baseline": False, "variable": "msl"}
    assert 0.3 < score(tmp_path / "a", metric="innovation_ratio", **keys) < 3


def test_withheld_sites_do_not_reach_the_analysis(trained, waves_file, tmp_path):
    table, settings = (
        observation_table(slice(60, 72)),
        ("observations.withhold=0.3", "baselines=[]"),
    )
    first = cycle(trained, waves_file, tmp_path / "a", table, *settings)
    reported = Reported(table, Layout.of(waves()), first=0, step=21600, window=0, withhold=0.3)
    hidden = table.lat.round(4).isin(reported.table.lat[reported.table.withheld].round(4))
    other = cycle(
        trained,
        waves_file,
        tmp_path / "b",
        table.assign(value=table.value + 700 * hidden),
        *settings,
    )
    xr.testing.assert_equal(first, other)
    late = table[hidden & (table.time >= first.time.values[8])].to_xarray()
    errors = first.msl.sel(time=late.time).interp(lat=late.lat, lon=late.lon) - late.value
    own = score(tmp_path / "a", metric="withheld_rmse", stage="analysis")
    assert own == pytest.approx(float((errors**2).mean() ** 0.5), rel=1e-3)


@pytest.mark.parametrize("real", [True, False])
def test_a_continued_run_is_an_unbroken_one(real, trained, waves_file, tmp_path):
    def analysis(name, *settings):
        settings += () if real else ("observations.path=null",)
        return cycle(trained, waves_file, tmp_path / name, observation_table(), *settings)

    whole, first = analysis("whole", "cycles=16"), analysis("first", "cycles=11")
    second = analysis("second", "cycles=5", f"continue_from={tmp_path}/first")
    xr.testing.assert_equal(xr.concat([first, second], "time"), whole)
    saved = [
        torch.load(tmp_path / name / "ensemble.ckpt")["ensembles"] for name in ("whole", "second")
    ]
    torch.testing.assert_close(*saved, rtol=0, atol=0)
    with pytest.raises(SystemExit, match=r"filter\.members=20"):
        analysis("third", "filter.members=5", f"continue_from={tmp_path}/first")


def test_other_units_are_refused(trained, waves_file, tmp_path):
    table = observation_table()
    with pytest.raises(SystemExit, match="Give them in the model's units"):
        cycle(trained, waves_file, tmp_path / "a", table.assign(value=table.value / 100))


def test_an_operator_is_cycled(trained, tmp_path):
    table = observation_table(slice(60, 76))
    table = table.assign(variable="log_msl", value=np.log(table.value), error=3e-4)
    network = Network(path=table, operators={"log_msl": lambda fields: fields["msl"].log()})
    scores = assimilate(
        trained, FieldsDataModule(waves()), RunFolder(tmp_path), observations=network
    )
    errors = scores.query("variable == 'msl' and metric == 'rmse' and stage == 'analysis'")
    errors = errors.set_index("model").value
    assert errors["unet+enkf"] < 0.5 * errors["free_run"]


def test_french_stations_improve_the_pressure_at_withheld_ones(real_data, tmp_path):
    france = real_data / "france"
    data = f"data.path={france}/fields.nc", "data.variables=[msl]", "data.test_from=2008-01-01"
    run(
        "train",
        *data,
        "model.widths=[16,16]",
        "trainer.max_steps=300",
        "max_lead_hours=24",
        f"out={tmp_path}/f",
    )
    reports = (
        f"observations.path={france}/synop.csv.gz",
        f"observations.stations={france}/stations.csv",
    )
    settings = "observations.withhold=0.25", "cycles=30", "baselines=[]", f"ckpt={tmp_path}/f"
    run("evaluate", "experiment=assimilate", *data, *reports, *settings, f"out={tmp_path}/a")
    after, before = (
        score(tmp_path / "a", metric="withheld_rmse", stage=s) for s in ("analysis", "background")
    )
    assert after < 160 < 300 < before
    assert isotach.open_fields(tmp_path / "a/analysis.nc").sizes["time"] == 30
