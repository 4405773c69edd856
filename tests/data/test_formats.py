"""Gridded files as providers deliver them."""

import zipfile

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from grib_messages import message
from samples import haversine_km, waves

import isotach
from isotach.data.datamodule import FieldsDataModule

CLEAN = waves(12)


@pytest.mark.parametrize("edition", [1, 2])
def test_grib_with_mixed_levels_loses_nothing_and_writes_nothing(edition, tmp_path):
    held = {
        ("t", 250, ("isobaricInhPa", 500)),
        ("t", 280, ("isobaricInhPa", 850)),
        ("gh", 5500, ("isobaricInhPa", 500)),
        ("t", 290, ("surface", 0)),
        ("t", 285, ("heightAboveGround", 80)),
        ("2t", 288, None),
        ("msl", 101_000, None),
    } | ({(250, 7, ("surface", 0)), (251, 9, ("surface", 0))} if edition == 2 else set())
    (tmp_path / "f.grib").write_bytes(b"".join(message(*one, edition=edition) for one in held))
    fields = isotach.open_fields(tmp_path / "f.grib")
    southmost = fields.isel(time=0, lat=0, lon=0).compute()
    values = np.concatenate([np.ravel(x) for x in southmost.values()])
    assert sorted(values[np.isfinite(values)]) == sorted(value for _, value, _ in held)
    assert southmost.t.sel(level=500) == 250 and southmost.t_surface == 290 and southmost.t2m == 288
    assert [file.name for file in tmp_path.iterdir()] == ["f.grib"]


def test_a_file_for_each_lead_and_level_makes_one_run_or_several(tmp_path):
    for hour, step, level in np.ndindex(2, 3, 2):
        content = message(
            "t",
            200 + 10 * hour + step + 50 * level,
            ("isobaricInhPa", [500, 850][level]),
            hour=12 * hour,
            step=6 * step,
        )
        (tmp_path / f"{hour}_{level}_P{step}.grib2").write_bytes(content)
    one, both = (isotach.open_fields(f"{tmp_path}/{run}_*.grib2") for run in "1*")
    assert one.t.dims == ("time", "level", "lat", "lon") and one.reference_time == np.datetime64(
        "2020-01-01T12"
    )
    assert (one.time == pd.date_range("2020-01-01T12", periods=3, freq="6h")).all()
    assert both.t.dims == ("reference_time", "lead", "level", "lat", "lon")
    assert both.t.sel(level=850, lat=0, lon=0).values.tolist() == [[250, 251, 252], [260, 261, 262]]
    (tmp_path / "all.grb").write_bytes(
        b"".join(file.read_bytes() for file in tmp_path.glob("*.grib2"))
    )
    np.testing.assert_array_equal(
        isotach.open_fields(tmp_path / "all.grb").t.sortby("level"), both.t.sortby("level")
    )
    analyses = isotach.open_fields(f"{tmp_path}/*_P0.grib2")
    assert analyses.sizes["time"] == 2 and "reference_time" not in analyses.coords


def test_a_zip_of_several_files_and_the_expver_dimension(tmp_path):
    early = CLEAN.time >= CLEAN.time[9]
    mixed = xr.concat([CLEAN.where(~early), CLEAN.where(early)], pd.Index([1, 5], name="expver"))
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as archive:
        for name in CLEAN:
            mixed[[name]].to_netcdf(tmp_path / "part")
            archive.write(tmp_path / "part", f"../{name}.nc")
    xr.testing.assert_equal(isotach.open_fields(tmp_path / "download.nc"), CLEAN)
    assert not (tmp_path.parent / "msl.nc").exists()


LAMBERT = pyproj.CRS("+proj=lcc +lat_1=30 +lat_2=60 +lat_0=45 +lon_0=-90 +R=6371000")


def test_a_lambert_grid_gets_its_places_and_can_be_interpolated(tmp_path):
    x = np.arange(-1500, 1501, 100.0)
    lon, lat = pyproj.Proj(LAMBERT)(*np.meshgrid(1000 * x, 1000 * x), inverse=True)
    axes = {k: (k, x, {"units": "km", "standard_name": f"projection_{k}_coordinate"}) for k in "xy"}
    values = (
        ("time", "y", "x"),
        np.arange(12)[:, None, None] + lat + 2 * lon,
        {"grid_mapping": "crs"},
    )
    xr.Dataset(
        {"v": values, "crs": ((), 0, LAMBERT.to_cf())}, axes | {"time": CLEAN.time}
    ).transpose("x", ...).to_netcdf(tmp_path / "f.nc")
    fields = isotach.open_fields(tmp_path / "f.nc")
    assert fields.v.dims == ("time", "y", "x")
    np.testing.assert_allclose(fields.lat, lat)
    with pytest.raises(isotach.InputError, match=r"data\.spacing"):
        FieldsDataModule(tmp_path / "f.nc").describe()
    data = FieldsDataModule(tmp_path / "f.nc", box=[40, 50, -95, -85], spacing=2)
    expected = 3 + data.grid.lat[:, None] + 2 * data.grid.lon
    np.testing.assert_allclose(data.record[np.array(3)][0], expected, atol=0.02)


@pytest.mark.parametrize(("calendar", "days"), [("noleap", 365), ("360_day", 360)])
def test_a_climate_calendar_keeps_its_dates_and_its_seasons(calendar, days, tmp_path):
    times = xr.date_range("2020-01-01", periods=2 * days, calendar=calendar, use_cftime=True)
    waves(2 * days, step="D")[["msl"]].assign_coords(time=times).to_netcdf(tmp_path / "f.nc")
    assert (isotach.open_fields(tmp_path / "f.nc").time.values == times).all()
    data = FieldsDataModule(tmp_path / "f.nc")
    dates = data.record.times.astype("datetime64[s]")
    assert (
        data.step == 86400
        and len(set(dates)) == 2 * days
        and dates[days] == np.datetime64("2021-01-01")
    )


def test_unwritten_cells_are_missing(tmp_path):
    fields = CLEAN.copy(deep=True).astype("f4")
    fields.msl[0, 0, 0] = 9.969209968386869e36
    fields.to_netcdf(tmp_path / "f.nc", encoding={"msl": {"_FillValue": None}})
    assert isotach.open_fields(tmp_path / "f.nc").msl.isnull().sum() == 1


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "grib", "zip", "empty"])
def test_a_truncated_file_is_refused(kind, tmp_path):
    file = tmp_path / "f"
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("a.grib", message("msl", 1) * 9)
    elif kind.startswith("NETCDF"):
        CLEAN.to_netcdf(file, format=kind, engine="netcdf4")
    else:
        file.write_bytes(b"" if kind == "empty" else message("msl", 1) + message("2t", 1))
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(isotach.InputError, match=r"truncated|is empty"):
        isotach.open_fields(file)


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("isotach.files.ALWAYS_UNPACKED", 2**20)
    with zipfile.ZipFile(tmp_path / "f.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.nc", bytes(2**25))
    with pytest.raises(isotach.InputError, match="unpacks to 32 MB, past the limit"):
        isotach.open_fields(tmp_path / "f.zip")
    pd.DataFrame({"station": ["a" * 1000] * 2**15}).to_csv(tmp_path / "f.csv.gz", index=False)
    with pytest.raises(isotach.InputError, match="past the limit"):
        isotach.open_observations(tmp_path / "f.csv.gz")


def test_the_providers_samples(real_data):
    def sample(pattern):
        return isotach.open_fields(real_data / "formats/grids" / pattern)

    assert set(sample("gfs*")) == {"u10", "v10", "t"} and sample("CMC_glb*").t.shape == (
        1,
        751,
        1500,
    )
    wind = sample("CMC_reg*")
    assert wind.ws.dims == ("time", "y", "x") and wind.time - wind.reference_time == np.timedelta64(
        12, "h"
    )
    assert sample("*expver_dim.nc").u100.notnull().all()
    rotated = sample("metoffice*")
    pole = haversine_km(rotated.lat.values[:, 0], rotated.lon.values[:, 0], 37.5, 177.5)[:, 0]
    np.testing.assert_allclose(pole / 111.195, 90 - rotated.y, atol=1e-2)
    assert rotated.air_pressure_at_sea_level.dims == ("time", "y", "x")
