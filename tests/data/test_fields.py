import numpy as np
import pytest
import xarray as xr
from samples import signed_longitudes, waves

import isotach
from isotach.data.grids.coordinates import cut_box
from isotach.data.layout import Layout
from isotach.data.translation import in_terms_of

CLEAN = waves(12)
SAVED_AS = {
    "north first": lambda d: d.isel(lat=slice(None, None, -1)),
    "other names": lambda d: d.rename(
        lat="latitude", lon="Longitude", time="valid_time", level="pressure_level"
    ),
    "other order": lambda d: d.transpose("lon", "level", "time", "lat"),
    "shuffled times": lambda d: d.isel(time=[3, 1, 0, 2, 2, *range(4, 12)]),
    "repeated longitude": lambda d: xr.concat([d, d.isel(lon=[0]).assign_coords(lon=[360])], "lon"),
    "only CF attributes": lambda d: d.assign_coords(
        lat=d.lat.assign_attrs(units="degrees_north"), lon=d.lon.assign_attrs(units="degrees_east")
    ).rename(lat="row", lon="column"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_any_form_opens_as_the_clean_one(tmp_path, form):
    SAVED_AS[form](CLEAN).to_netcdf(tmp_path / "f.nc")
    xr.testing.assert_equal(isotach.open_fields(tmp_path / "f.nc"), CLEAN)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    CLEAN.to_zarr(tmp_path / "f.zarr", zarr_format=version, consolidated=False)
    xr.testing.assert_equal(isotach.open_fields(tmp_path / "f.zarr"), CLEAN)


def test_files_cut_by_variable_level_and_overlapping_time_are_joined(tmp_path):
    for part, times in {"b": slice(7), "a": slice(6, None)}.items():
        CLEAN[["msl"]].isel(time=times).to_netcdf(tmp_path / f"msl.{part}.nc")
        for level in (850, 500):
            CLEAN[["air"]].isel(time=times).sel(level=[level]).to_netcdf(
                tmp_path / f"air{level}.{part}.nc"
            )
    joined = isotach.open_fields(f"{tmp_path}/*.nc")
    xr.testing.assert_equal(joined.sel(level=[850, 500]), CLEAN)
    assert joined.msl.units == "Pa"


def test_levels_of_another_kind_are_not_mixed(tmp_path):
    def write(name, levels, units):
        part = CLEAN[["air"]].rename(air=name).isel(level=range(len(levels)))
        part.assign_coords(level=("level", levels, {"units": units})).to_netcdf(
            tmp_path / f"{name}.nc"
        )

    write("hgt", [850, 500], "millibar")
    write("air", [850], "hPa")
    write("uwnd", [10], "m")
    fields = isotach.open_fields(f"{tmp_path}/*.nc")
    assert sorted(fields.level.values) == [500, 850] and "level" not in fields.uwnd.dims
    write("rhum", [85000], "Pa")
    with pytest.raises(isotach.InputError, match="has its levels in Pa"):
        isotach.open_fields(f"{tmp_path}/*.nc")


def test_variables_keep_their_own_levels(tmp_path):
    CLEAN[["air"]].to_netcdf(tmp_path / "air.nc")
    CLEAN[["air"]].rename(air="hgt").sel(level=[500]).to_netcdf(tmp_path / "hgt.nc")
    layout = Layout.of(isotach.open_fields(f"{tmp_path}/*.nc"))
    assert sorted(layout.labels) == ["air_500", "air_850", "hgt"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (CLEAN.isel(lat=slice(5)), "different grids"),
        (CLEAN.assign(msl=CLEAN.msl.assign_attrs(units="hPa")), "msl is in hPa"),
        (CLEAN.assign(msl=CLEAN.msl.copy(data=CLEAN.msl.values + 1)), "appears twice"),
    ],
)
def test_files_that_disagree_are_refused(tmp_path, second, cause):
    CLEAN.to_netcdf(tmp_path / "1.nc")
    second.to_netcdf(tmp_path / "2.nc")
    with pytest.raises(isotach.InputError, match=cause):
        isotach.open_fields(f"{tmp_path}/*.nc")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [([0, 15, 330, 345], [-30, -15, 0, 15]), ([-180, -165, 150, 165], [150, 165, 180, 195])],
)
def test_a_box_across_the_seam_is_made_whole(tmp_path, stored, expected):
    CLEAN.sel(lon=np.mod(stored, 360)).assign_coords(lon=stored).to_netcdf(tmp_path / "f.nc")
    fields = isotach.open_fields(tmp_path / "f.nc")
    assert fields.lon.values.tolist() == expected
    np.testing.assert_array_equal(fields.msl, CLEAN.msl.sel(lon=np.mod(expected, 360)))


@pytest.mark.parametrize("box", [[0, 30, -30, 15], [0, 30, 330, 15]])
@pytest.mark.parametrize("fields", [CLEAN, signed_longitudes(CLEAN)])
def test_a_box_is_the_same_in_either_convention(fields, box):
    expected = CLEAN.msl.sel(lat=[0, 15, 30], lon=[330, 345, 0, 15])
    np.testing.assert_array_equal(cut_box(fields, box).msl, expected)


def test_layout_round_trip():
    layout = Layout.from_plain(Layout.of(CLEAN).to_plain())
    back = layout.to_dataset(layout.stack(CLEAN), "time", CLEAN.time.values)
    xr.testing.assert_allclose(back, CLEAN)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (CLEAN.isel(lon=slice(None, None, 2)), "grid"),
        (waves(2, lon=np.arange(0, 360, 7.5)), "grid"),
        (CLEAN.assign_coords(lat=CLEAN.lat * 0.9), "grid"),
        (CLEAN.sel(level=[850]), "level 500"),
        (CLEAN.assign(msl=CLEAN.msl.assign_attrs(units="K")), "msl is needed in Pa"),
        (CLEAN[["air"]], "No variable 'msl'"),
    ],
)
def test_data_of_another_meaning_does_not_fit_a_model(other, cause):
    with pytest.raises(isotach.InputError, match=cause):
        Layout.of(CLEAN).align(in_terms_of(Layout.of(CLEAN), other))


@pytest.mark.parametrize(
    "name",
    [
        "psl_r2_hgt.1979.nc",
        "era5_oldcds_int16.nc",
        "era5_newcds_data_stream-oper_stepType-instant.nc",
    ],
)
def test_providers_files(real_data, name):
    fields = isotach.open_fields(real_data / "formats/grids" / name)
    layout = Layout.of(fields)
    assert (np.diff(layout.grid.lat) > 0).all()
    assert np.isfinite(layout.stack(fields)).all()
