"""netCDF and Zarr as models and archives write them."""

import pickle
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from grid_stores import weatherbench_store
from samples import waves

import isotach
from isotach.data.datamodule import FieldsDataModule
from isotach.data.grids.source import open_domain
from isotach.data.layout import Layout
from isotach.data.meaning import conversion, quantity
from isotach.data.translation import in_terms_of

FAULTS = Path(__file__).parents[1] / "fixtures/faults"
TRUTH = isotach.open_fields(FAULTS / "truth.nc").load()
CLEAN = waves(12)


def saved(fields, tmp_path, name="f.nc", **options):
    fields.to_netcdf(tmp_path / name, **options)
    return tmp_path / name


def test_values_outside_the_valid_range_are_missing():
    msl = isotach.open_fields(FAULTS / "valid_range.nc").msl
    assert msl.isnull().sum() == 2 and msl.max() == 102_080


@pytest.mark.parametrize(
    ("limits", "packed", "missing"),
    [
        ({"valid_range": np.array([0, 1500], "f4")}, True, 1),
        ({"valid_max": np.int16(500)}, True, 2),
        ({"valid_min": 1000}, False, 1),
        ({"valid_range": np.array([-32765, -1], "i2")}, False, 0),
    ],
    ids=["in unpacked units", "packed", "not packed", "left over from a packing"],
)
def test_the_valid_range_goes_by_its_type(tmp_path, limits, packed, missing):
    fields = xr.Dataset({"x": (("lat", "lon"), [[900.0, 1000], [1500, 1600]], limits)})
    packing = {"x": {"dtype": "i2", "scale_factor": 2.0, "_FillValue": -1}} if packed else {}
    file = saved(fields.assign_coords(lat=[0, 1], lon=[0, 1]), tmp_path, encoding=packing)
    assert isotach.open_fields(file).x.isnull().sum() == missing


def test_a_box_across_the_seam_is_written_in_the_convention_that_has_no_jump():
    ring = isotach.open_fields(FAULTS / "ring_0_360.nc")
    fields, layout = Layout.of(open_domain(ring, box=[40, 54, -30, 30])).align(ring)
    written = layout.to_dataset(layout.stack(fields), "time", fields.time.values)
    assert written.lon.values.tolist() == list(range(-30, 31, 10))


def test_a_scalar_level_in_files_cut_by_time():
    fields = isotach.open_fields(FAULTS / "cordex_zg500/*")
    assert fields.zg500.shape == (60, 8, 8) and fields.level == 50_000


def test_axes_are_found_by_their_units_and_lone_ones_are_dropped():
    jra = FieldsDataModule(FAULTS / "jra55_ncl_names.nc")
    assert [x.level for x in jra.layout.channels] == [500, 1000] and len(jra.record.times) == 60
    assert isotach.open_fields(FAULTS / "oisst_zlev.nc").sst.dims == ("time", "lat", "lon")


def test_variables_with_their_own_time_and_level_dimensions(tmp_path):
    air = CLEAN.air.assign_coords(level=CLEAN.level.assign_attrs(units="hPa"))
    rh = air.isel(time=slice(0, None, 2), level=[1]).rename(time="time1", level="isobaric1")
    file = saved(xr.Dataset({"air": air.rename(level="isobaric"), "rh": rh}), tmp_path)
    data = FieldsDataModule(file, variables=["rh"])
    assert data.step == 12 * 3600 and [x.level for x in data.layout.channels] == [500]
    np.testing.assert_array_equal(data.record.fields.rh.sel(level=[500]), rh)


def test_levels_match_within_rounding():
    fields = isotach.open_fields(FAULTS / "cmip6_plev_rounding/*")
    assert fields.level.values.tolist() == [50_000, 85_000] and fields.zg.notnull().all()
    assert Layout.of(isotach.open_fields(FAULTS / "*rounding/zg.nc"), levels=[50000]).labels == [
        "zg"
    ]


def test_only_the_chosen_variables_times_count():
    chosen = FieldsDataModule(FAULTS / "cmip6_point_and_mean/*", variables=["psl"])
    later = FieldsDataModule(FAULTS / "cmip6_point_and_mean/*").conformed_to(chosen.summary)
    for data in (chosen, later):
        assert data.step == 6 * 3600 and len(data.record.times) == 60


@pytest.mark.parametrize("name", ["ens", "realization", "ensemble_member", "member_id"])
def test_members_under_their_usual_names_and_data_select(tmp_path, name):
    file = saved(xr.concat([CLEAN, CLEAN + 1], name), tmp_path)
    assert isotach.open_fields(file).msl.dims == ("time", "member", "lat", "lon")
    with pytest.raises(isotach.InputError, match=r"'data\.select=\{member:0\}'"):
        FieldsDataModule(file).describe()
    for key in ("member", name):
        xr.testing.assert_equal(open_domain(file, select={key: 1}), CLEAN + 1)
    with pytest.raises(isotach.InputError, match=r"no member 2\. Available: 0, 1"):
        open_domain(file, select={"member": 2})
    with pytest.raises(isotach.InputError, match="no dimension 'depth'"):
        open_domain(file, select={"depth": 2})


def test_data_units_states_what_a_file_does_not():
    bare = CLEAN.assign(msl=(CLEAN.msl / 100).drop_attrs())
    with pytest.raises(isotach.InputError, match=r"data\.units"):
        in_terms_of(Layout.of(CLEAN), bare)
    stated = open_domain(bare, units={"msl": "hPa"})
    xr.testing.assert_allclose(in_terms_of(Layout.of(CLEAN), stated), CLEAN)
    assert not bare.msl.attrs
    with pytest.raises(isotach.InputError, match="no variable 'typo'"):
        open_domain(bare, units={"typo": "hPa"})


@pytest.mark.parametrize(
    ("have", "want", "expected"),
    [
        *((x, "degC", (1, -273.15)) for x in ("Kelvin", "degrees_K", "degK", "deg K")),
        *((x, "K", (1, 273.15)) for x in ("degrees_C", "degree_C", "Celsius", "°C")),
        ("Pascal", "hPa", (0.01, 0)),
        ("Pascal/s", "Pa s**-1", (1, 0)),
        ("Hectopascal(hPa)", "Pa", (100, 0)),
        ("kt", "m s**-1", (1852 / 3600, 0)),
        ("kg m**-2", "m", (0.001, 0)),
        ("mm/day", "kg m-2 s-1", (1 / 86400, 0)),
    ],
)
def test_providers_spellings_of_units(have, want, expected):
    assert conversion("x", have, want) == pytest.approx(expected)


def test_a_stated_meaning_beats_a_short_name():
    assert (
        quantity("t", {}, True)
        == quantity("t", {"standard_name": "unknown"}, True)
        == "temperature"
    )
    assert quantity("T", {"standard_name": "air_potential_temperature_anomaly"}, True) is None


def test_a_variable_in_hours_stays_a_number(tmp_path):
    file = saved(CLEAN.assign(sun=CLEAN.msl.assign_attrs(units="hours")), tmp_path)
    np.testing.assert_array_equal(isotach.open_fields(file).sun, CLEAN.msl)


def test_psls_air_at_2_m_is_t2m_even_beside_air_on_levels(tmp_path):
    height = "level", [2.0], {"units": "m", "positive": "up"}
    near = CLEAN[["air"]].isel(level=[0]).assign_coords(level=height)
    layout = Layout.of(CLEAN[["air"]].isel(level=0, drop=True).rename(air="t2m"))
    alone = isotach.open_fields(saved(near, tmp_path, "air.2m.nc"))
    saved(CLEAN.assign_coords(level=CLEAN.level.assign_attrs(units="millibar")), tmp_path)
    for fields in (alone, isotach.open_fields(tmp_path / "*.nc")):
        np.testing.assert_array_equal(layout.stack(in_terms_of(layout, fields), float), near.air)
    on_its_level = Layout.of(near)  # as released checkpoints have it
    np.testing.assert_array_equal(
        on_its_level.stack(in_terms_of(on_its_level, alone), float), near.air
    )
    with pytest.raises(isotach.InputError, match="No variable 't2m'"):
        in_terms_of(
            layout, isotach.open_fields(near.assign_coords(level=near.level.copy(data=[80])))
        )


def test_wrfout(tmp_path):
    data = FieldsDataModule(FAULTS / "wrfout_d01.nc", box=[42, 52, 2, 12], spacing=2)
    expected = TRUTH.msl.sel(lat=slice(42, 52), lon=slice(2, 12))
    assert data.layout.labels == ["PSFC"] and abs(data.record.fields.PSFC - expected).max() < 100
    shutil.copy(FAULTS / "wrfout_d01.nc", file := tmp_path / "wrfout")
    with netCDF4.Dataset(file, "a") as wrf:
        since_start = np.arange(60.0)[:, None, None] * 2
        maps = {"U10": 1, "V10": 0, "COSALPHA": 0.6, "SINALPHA": 0.8, "RAINNC": since_start}
        for name, value in maps.items():
            wrf.createVariable(name, "f4", wrf["PSFC"].dimensions)[:] = value * np.ones((60, 8, 8))
    with isotach.open_fields(file) as fields:
        last = fields.isel(time=-1, y=0, x=0)
        assert [float(last[k]) for k in ("U10", "V10", "RAINNC")] == pytest.approx([0.6, 0.8, 2])
    with netCDF4.Dataset(file, "a") as wrf:
        wrf["XLAT"][30:] += 1
    with pytest.raises(isotach.InputError, match="moving nest"):
        isotach.open_fields(file)


@pytest.mark.parametrize("spacing", [None, 15])
def test_maps_with_no_time_survive(tmp_path, spacing):
    orography = CLEAN.msl.isel(time=0, drop=True).rename("orography")
    saved(CLEAN, tmp_path), saved(orography, tmp_path, "fixed.nc")
    fields = open_domain(tmp_path / "*.nc", ["msl"], [0, 30, -15, 15], spacing)
    assert fields.orography.dims == ("lat", "lon") and fields.lon.values.tolist() == [-15, 0, 15]
    np.testing.assert_allclose(fields.orography, orography.sel(lat=[0, 15, 30], lon=[345, 0, 15]))


def test_a_join_is_read_in_any_order_can_be_pickled_and_closes_its_files(tmp_path):
    for k in range(3):
        saved(CLEAN.isel(time=slice(k, None, 3)).transpose("lon", ...), tmp_path, f"{k}.nc")
    with isotach.open_fields(tmp_path / "*.nc") as fields:
        for chosen in ({"time": [7, 2, 2], "lon": slice(9, 1, -2)}, {"level": 1, "lat": [3, 0]}):
            xr.testing.assert_equal(fields.isel(chosen), CLEAN.isel(chosen))
        with pickle.loads(pickle.dumps(fields)) as copy:
            xr.testing.assert_equal(copy.chunk(time=5), CLEAN)
    assert not [x for x in psutil.Process().open_files() if x.path.startswith(str(tmp_path))]


def test_a_box_of_a_long_store_with_longitude_first_takes_little_memory(tmp_path):
    expected = weatherbench_store(tmp_path / "era5.zarr")
    tracemalloc.start()
    fields = open_domain(tmp_path / "era5.zarr", box=[30, 60, -15, 15])
    values = fields.temperature.sel(level=[500]).isel(time=slice(8)).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    np.testing.assert_array_equal(values[-1, 0], expected(fields.lat, fields.lon % 360))


@pytest.mark.parametrize("damage", [Path.unlink, lambda x: x.write_bytes(bytes(x.stat().st_size))])
def test_a_damaged_zip_cache_rebuilds_itself(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "f.zip", "w") as archive:
        for name in CLEAN:
            archive.write(saved(CLEAN[[name]], tmp_path), f"{name}.nc")
    isotach.open_fields(tmp_path / "f.zip").close()
    damage(*(tmp_path / "cache").rglob("msl.nc"))
    xr.testing.assert_equal(isotach.open_fields(tmp_path / "f.zip"), CLEAN)


def test_months_since(tmp_path):
    months = "time", np.arange(12) + 0.5, {"units": "months since 1960-01-01"}
    fields = isotach.open_fields(saved(CLEAN.assign_coords(time=months), tmp_path))
    assert (fields.time == pd.date_range("1960", periods=12, freq="MS")).all()


def test_a_fixed_map_loses_the_time_that_it_is_stamped_with(tmp_path):
    saved(CLEAN.rename(air="z"), tmp_path)
    stamped = CLEAN.msl[:1].assign_coords(time=[np.datetime64("2013-01-01", "ns")])
    saved(xr.Dataset({"z": stamped, "depth": stamped}), tmp_path, "invariants.nc")
    data = FieldsDataModule(tmp_path / "*.nc", variables=["msl"], static=["z_surface", "depth"])
    assert len(data.record.times) == 12 and list(data.state.static) == ["z_surface", "depth"]
    np.testing.assert_allclose(data.state.static["depth"], stamped[0])
    assert isotach.open_fields(tmp_path / "*.nc").z_surface.dims == ("lat", "lon")
