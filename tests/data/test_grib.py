"""Whole GRIB files: layers, windows, data types, members and runs."""

from pathlib import Path

import eccodes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from grib_messages import message

import isotach
from isotach.data.datamodule import FieldsDataModule

FAULTS = Path(__file__).parents[1] / "fixtures/faults"


def opened(tmp_path, messages, *variables):
    (tmp_path / "f.grib").write_bytes(b"".join(messages))
    return isotach.open_fields(tmp_path / "f.grib", variables or None)


def corner(field):
    return field.isel(lat=0, lon=0).values.tolist()


def total(value, begin, end, kind="accum", **keys):
    return message("tp", value, stepType=kind, stepRange=f"{begin}-{end}", **keys)


def test_layers_are_told_apart():
    fields = isotach.open_fields(FAULTS / "gfs_sigma_layers.grib2")
    means = {name: float(field.mean()) for name, field in fields.items()}
    assert means.pop("prmsl") == 247.5 and sorted(means.values()) == [248.5, 249.5, 250.5, 251.5]
    assert "r_sigmaLayer0.33-1" in means


def test_an_analysis_and_its_forecasts_are_one_run(tmp_path):
    fields = isotach.open_fields(FAULTS / "analysis_and_forecasts.grib2")
    assert ((fields.time - fields.reference_time) / np.timedelta64(1, "h") == [0, 6, 12]).all()
    both = [message("msl", 1, dataType="an"), message("msl", 2, dataType="fc")]
    fields = opened(tmp_path, [*both, message("msl", 3, step=6, dataType="fc")])
    assert corner(fields.msl) == [2, 3] and corner(fields.msl_an)[0] == 1


def test_members_join_and_their_mean_stays_apart(tmp_path):
    one = isotach.open_fields(FAULTS / "ens_control_and_perturbed.grib2").msl
    many = isotach.open_fields(FAULTS / "gefs_members/*").prmsl
    assert one.dims == ("time", "member", "lat", "lon") and one.member.values.tolist() == [0, 1, 2]
    np.testing.assert_allclose(one.diff("member"), 30, atol=0.1)
    np.testing.assert_array_equal(one, many)
    members = [message("msl", k, productDefinitionTemplateNumber=1, number=k) for k in (1, 2)]
    mean = message("msl", 1.5, productDefinitionTemplateNumber=2, derivedForecast=0)
    fields = opened(tmp_path, [*members, mean])
    assert corner(fields.msl) == [[1, 2]] and corner(fields.msl_mean) == [1.5]


def test_runs_that_tile_time_are_one_series(tmp_path):
    truth = isotach.open_fields(FAULTS / "truth.nc")
    land = isotach.open_fields(FAULTS / "era5_land.grib")
    xr.testing.assert_allclose(land.t2m, truth.msl / 360)
    apart = [message("msl", 1, date=day, step=k) for day in (20200101, 20200102) for k in (0, 6)]
    assert opened(tmp_path, apart).msl.dims[:2] == ("reference_time", "lead")


def test_era5s_analyses_and_hourly_totals_share_their_times(tmp_path):
    pressures = [message("msl", hour, hour=hour) for hour in (7, 8, 9)]
    fields = opened(tmp_path, pressures + [total(k, k - 1, k, hour=6) for k in (1, 2, 3)])
    assert corner(fields.msl) == [7, 8, 9] and corner(fields.tp) == [1, 2, 3]
    assert fields.tp.window_hours == 1


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [("accum", [1, 3, 4, 9], [1, 2, 4, 5]), ("avg", [1, 3, 4, 9], [1, 5, 4, 14])],
)
def test_buckets_become_totals_over_each_step(tmp_path, kind, values, expected):
    spans = (0, 3), (0, 6), (6, 9), (6, 12)
    (field,) = opened(
        tmp_path, [total(x, *k, kind) for x, k in zip(values, spans, strict=True)]
    ).values()
    assert corner(field) == expected and field.window_hours == 3


def test_totals_in_separate_files_and_twice_in_one():
    buckets = isotach.open_fields(FAULTS / "buckets/*").tp
    assert buckets.mean(["lat", "lon"]).values.tolist() == [247.5, 0, 247.5, 0]
    twice = isotach.open_fields(FAULTS / "gfs_two_totals/*").tp
    assert (twice == 6).all() and twice.window_hours == 6 and twice.sizes["time"] == 2


def test_grib_1_totals_run_from_each_start(tmp_path):
    steps = [(day, step) for day in (20200101, 20200102) for step in (12, 24)]
    rain = [message("tp", step, date=day, step=step, edition=1) for day, step in steps]
    fields = opened(tmp_path, rain)
    assert corner(fields.tp) == [12] * 4 and fields.tp.window_hours == 12
    assert (fields.time == pd.date_range("2020-01-01T12", periods=4, freq="12h")).all()


def test_a_variable_that_was_not_asked_for_never_blocks_a_file(tmp_path):
    spectral = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("sh_pl_grib2"))
    elsewhere = {"longitudeOfFirstGridPointInDegrees": 5, "longitudeOfLastGridPointInDegrees": 35}
    messages = [message("msl", 1e5 + k, hour=k) for k in range(24)] + [spectral]
    messages += [message("2t", 1), message("2t", 2), message("sp", 7, **elsewhere)]
    assert list(opened(tmp_path, messages)) == ["msl"]
    assert opened(tmp_path, messages, "sp").lon[0] == 5
    assert FieldsDataModule(tmp_path / "f.grib").layout.labels == ["msl"]
    for name, cause in {"t2m": "appears twice", "t": "spectral"}.items():
        with pytest.raises(isotach.InputError, match=cause):
            FieldsDataModule(tmp_path / "f.grib", variables=[name]).describe()


def test_missing_points_and_a_damaged_index(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = opened(tmp_path, [message("msl", 9998, bitmapPresent=1)]).msl.values
    np.testing.assert_array_equal(first[0, :, 0], [9998, np.nan, 10_000])
    (index,) = tmp_path.rglob("*.json")
    index.write_text("{")
    np.testing.assert_array_equal(isotach.open_fields(tmp_path / "f.grib").msl, first)
