"""Other people's forecasts, as their models write them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from samples import run, score

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.forecast.stored import StoredForecast

FAULTS = Path(__file__).parents[1] / "fixtures/faults"
TRUTH = isotach.open_fields(FAULTS / "truth.nc").load()
START, HOUR = np.datetime64("2020-01-14", "ns"), np.timedelta64(1, "h")
RUN = TRUTH.sel(time=slice(START + 6 * HOUR, START + 24 * HOUR)).assign_coords(reference_time=START)


def errors(source, variable="msl", truth=TRUTH, **settings):
    """The root mean square error of the run from START, at each lead after the first time."""
    data = FieldsDataModule(truth, variables=[variable], **settings)
    stored, start = StoredForecast("X", source, data), np.array([START], "M8[s]").astype(int)
    differences = [
        stored.at(start, lead).mean(0) - data.record[data.record.find(start + lead)]
        for lead in stored.leads[(stored.leads > 0) & (stored.leads % data.step == 0)]
    ]
    return [float(x.square().mean().sqrt()) for x in differences]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gfs_two_totals/*", [60, 120]),
        ("ens_control_and_perturbed.grib2", [30, 30]),
        ("gefs_members/*", [30, 30]),
        ("wb2_no_units.zarr", [60, 120, 180]),
        ("anemoi_flat.nc", [25, 25, 25]),
    ],
)
def test_the_right_errors(name, expected):
    assert errors(FAULTS / name) == pytest.approx(expected, abs=0.1)


def test_a_total_since_the_start_is_a_perfect_forecast(tmp_path):
    files = f"data.path={FAULTS}/truth.nc", f"forecast={FAULTS}/tp_since_start.grib2"
    run(
        "evaluate",
        "experiment=forecast",
        *files,
        "data.variables=[tp]",
        "name=X",
        f"out={tmp_path}",
    )
    assert score(tmp_path, model="X", metric="rmse", lead_hours=24) < 1e-6


def test_totals_are_converted_to_the_window_and_the_units_of_the_truth():
    twelve = TRUTH.tp.rolling(time=2).sum()[2::2].to_dataset()
    assert errors(FAULTS / "tp_since_start.grib2", "tp", twelve) == pytest.approx([0, 0], abs=1e-6)
    assert errors(RUN, "tp", twelve) == pytest.approx([0, 0], abs=1e-8)
    running = RUN.assign(tp=(1000 * RUN.tp.cumsum("time")).assign_attrs(units="kg m-2"))
    assert errors(running, "tp") == pytest.approx([0] * 4, abs=1e-8)
    hourly = TRUTH.assign(tp=TRUTH.tp.assign_attrs(window_hours=1))
    with pytest.raises(isotach.InputError, match="no total over 1 h"):
        errors(FAULTS / "tp_since_start.grib2", "tp", hourly)
    sampled = TRUTH.assign(tp=TRUTH.tp.assign_attrs(GRIB_stepType="accum"))
    with pytest.raises(isotach.InputError, match="how many hours each total covers"):
        errors(FAULTS / "tp_since_start.grib2", "tp", sampled)


def test_units_that_are_not_stated():
    in_hpa = RUN.assign(msl=(RUN.msl / 100).drop_attrs()).rename(msl="mslp")
    with pytest.raises(isotach.InputError, match=r"states no units for mslp.*data\.units"):
        errors(in_hpa)
    assert max(errors(in_hpa, units={"mslp": "hPa"})) < 0.1
    truth = TRUTH.assign(msl=(TRUTH.msl / 100).assign_attrs(units="hPa"))
    assert errors(FAULTS / "anemoi_flat.nc", truth=truth) == pytest.approx([0.25] * 3, abs=1e-3)


def test_graphcast(tmp_path):
    fields = (RUN[["msl"]] + 5).drop_attrs().drop_vars("reference_time").expand_dims("batch", 1)
    fields = fields.assign_coords(datetime=(("batch", "time"), RUN.time.values[None]))
    fields = fields.assign_coords(time=RUN.time.values - START)
    fields.rename(msl="mean_sea_level_pressure").to_netcdf(tmp_path / "f.nc")
    assert errors(tmp_path / "f.nc") == pytest.approx([5] * 4, abs=0.01)


@pytest.mark.parametrize("kind", ["reduced Gaussian", "scattered"])
def test_anemoi_with_levels_on_its_own_points(tmp_path, kind):
    rings = [(lat, 360 // (4 + int(abs(lat)) // 10)) for lat in np.arange(88.5, -89, -3)]
    lat = np.concatenate([np.full(count, lat) for lat, count in rings])
    lon = np.concatenate([np.arange(count) * 360 / count for _, count in rings])
    if kind == "scattered":
        lat, lon = np.random.default_rng(0).uniform([35, -5], [60, 20], (2000, 2)).T
    height = np.tile(5000 + 10 * lat + 50 * np.sin(np.deg2rad(lon)), (4, 1))
    maps = {"z_500": 9.80665 * height, "z_850": 3 * height, "z": 0 * height}
    xr.Dataset(
        {name: (("time", "values"), x) for name, x in maps.items()},
        {"time": RUN.time.values, "latitude": ("values", lat), "longitude": ("values", lon)},
    ).to_netcdf(tmp_path / "f.nc", encoding={"time": {"units": "seconds since 2020-01-14"}})
    gh = 0 * TRUTH.msl + 5000 + 10 * TRUTH.lat + 50 * np.sin(np.deg2rad(TRUTH.lon))
    truth = gh.assign_attrs(units="m").expand_dims(level=[500]).to_dataset(name="gh")
    assert errors(tmp_path / "f.nc", "gh", truth) == pytest.approx([0] * 4, abs=0.1)


def test_runs_that_tile_time_are_still_forecasts_and_wrfout_is_one():
    truth = TRUTH.assign(t2m=(TRUTH.msl / 360).assign_attrs(units="K"))
    assert errors(FAULTS / "era5_land.grib", "t2m", truth) == pytest.approx([0] * 4, abs=1e-3)
    data = FieldsDataModule(TRUTH.rename(msl="sp"), variables=["sp"], box=[42, 52, 2, 12])
    stored = StoredForecast("WRF", FAULTS / "wrfout_d01.nc", data)
    assert stored.starts.tolist() == [data.record.times[0]]
    assert (stored.at(stored.starts, 6 * 3600) - data.record[np.array([1])]).abs().max() < 100
    with pytest.raises(isotach.InputError, match="needs its reference time"):
        errors(FAULTS / "truth.nc")
