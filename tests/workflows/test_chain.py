import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import run, score, small_storms

import isotach
from isotach.data.pairs.datamodule import PairsDataModule
from isotach.data.tables.observations import read_observation_table


def test_with_no_data_the_chain_trains_warns_and_scores(tmp_path):
    settings = "experiment=warnings", "cycles=60", "filter.members=10"
    run("evaluate", *settings, "trainer.max_steps=100", f"out={tmp_path}/a")
    errors = {
        name: score(tmp_path / "a", model=name, metric="rmse", lead_hours=48)
        for name in ("ensemble", "single_forecast", "climatology")
    }
    assert errors["ensemble"] < errors["single_forecast"]
    # After so short a training, only the first lead is sure to beat climatology.
    own, usual = (
        score(tmp_path / "a", model=name, metric="rmse", lead_hours=6)
        for name in ("ensemble", "climatology")
    )
    assert own < min(usual, errors["ensemble"])
    keys = {"event": "precip_wet", "lead_hours": 6}
    own, usual = (
        score(tmp_path / "a", model=k, metric="brier", **keys) for k in ("ensemble", "climatology")
    )
    assert score(tmp_path / "a", model="ensemble", metric="bss", **keys) == pytest.approx(
        1 - own / usual, abs=1e-4
    )
    warnings = pd.read_csv(tmp_path / "a/warnings.csv")
    assert warnings.lead_hours.max() == 54 and warnings.observed.notna().any()
    assert (tmp_path / "a/site/index.html").exists()
    models = f"ckpt={tmp_path}/a/forecast.ckpt", f"typing={tmp_path}/a/maptyping.ckpt"
    run("evaluate", *settings, *models, f"out={tmp_path}/b")
    assert (tmp_path / "b/scores.csv").read_text() == (tmp_path / "a/scores.csv").read_text()


def test_map_types_need_variables_that_the_forecast_has(trained, waves_file, tmp_path):
    command = (
        "evaluate",
        "experiment=warnings",
        f"data.path={waves_file}",
        f"ckpt={trained}",
        f"out={tmp_path}/a",
    )
    with pytest.raises(SystemExit, match="needs ckpt=… for the forecast and typing="):
        run(*command)
    with pytest.raises(SystemExit, match="holds a forecast model"):
        run(*command, f"typing={trained}")


def test_retrieved_fields_become_observations_that_lower_the_error(storm_runs, tmp_path):
    periods = PairsDataModule(small_storms()).periods
    test = small_storms().isel(sample=periods["test"][::12])
    test.to_netcdf(tmp_path / "test.nc")
    run(
        "predict",
        f"ckpt={storm_runs('cddpm')}",
        f"input={tmp_path}/test.nc",
        "thin=4",
        f"out={tmp_path}/p",
    )
    table, estimates = (
        read_observation_table(tmp_path / "p/observations.csv"),
        xr.load_dataset(tmp_path / "p/estimates.nc"),
    )
    first = table[table.variable == "u10"].iloc[0]
    assert len(table) == 6 * 4 * 16 and first.lat == pytest.approx(estimates.lat[0, 2].item())
    assert [first.value, first.error] == pytest.approx(
        [estimates[k][0, 2, 2].item() for k in ("u10", "u10_spread")]
    )

    def on_grid(samples):
        own = (
            samples[["u10"]]
            .drop_vars(["lat", "lon", "time", "storm_id"])
            .rename(y="lat", x="lon", sample="member")
        )
        return own.assign_coords(lat=test.lat.values[0], lon=test.lon.values[0])

    climate, before, after = on_grid(small_storms().isel(sample=periods["train"][::3])), [], []
    for k, (_, own) in enumerate(table[table.variable == "u10"].groupby("time", sort=False)):
        for errors, ensemble in (
            (before, climate),
            (after, isotach.analyse(climate, own, "denkf", 900)),
        ):
            errors.append(float(((ensemble.u10.mean("member") - on_grid(test).u10[k]) ** 2).mean()))
    assert np.mean(after) < 0.9 * np.mean(before)


def test_data_settings_apply_to_the_simulated_atmosphere(tmp_path):
    with pytest.raises(SystemExit, match="No variable 'gh'"):
        run("evaluate", "experiment=warnings", "data.variables=[msl]", f"out={tmp_path}/a")
    with pytest.raises(SystemExit, match="does not lie within the data"):
        run("evaluate", "experiment=warnings", "data.test_from=1950-01-01", f"out={tmp_path}/a")
    assert not (tmp_path / "a").exists()
