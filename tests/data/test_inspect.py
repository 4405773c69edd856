from pathlib import Path

import pytest
import xarray as xr
from samples import run, waves

from isotach.paths import find_files

FAULTS = Path(__file__).parents[1] / "fixtures/faults"


@pytest.fixture
def shown(capsys):
    def inspected(*arguments):
        run("inspect", *arguments)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return inspected


def test_roles_levels_gaps_and_masks(tmp_path, shown):
    fields = (
        waves(40)
        .drop_isel(time=5)
        .assign(height=lambda d: xr.zeros_like(d.msl[0].drop_vars("time")))
    )
    fields["sst"] = fields.air[:, 0].drop_vars("level").where(fields.lat > -90).clip(280, 281)
    fields.to_netcdf(file := tmp_path / "f.nc")
    lines = shown(file)
    assert {"Step: 6 h", "Gaps: after 2020-01-02T00:00", "height static Pa 0 to 0"} <= set(lines)
    assert "sst prognostic K 39 280 to 281 a mask on 24 of 312 points" in lines
    assert any(line.startswith("air prognostic temperature K 850, 500 39") for line in lines)
    assert lines[-1] == "Nothing found that would stop a job."
    fields.msl[3, 2, 1] = -9999
    fields.to_netcdf(file := tmp_path / "g.nc")
    assert "msl is -9999 Pa on 2020-01-01T18:00" in shown(file)[-1]


def test_an_obstacle_names_the_setting_that_removes_it(shown):
    assert "data.spacing" in shown(FAULTS / "wrfout_d01.nc")[-1]
    assert (
        "Nothing" in shown(FAULTS / "wrfout_d01.nc", "data.box=[42,52,2,12]", "data.spacing=2")[-1]
    )
    assert "data.variables" in shown(FAULTS / "cmip6_point_and_mean/*")[-1]
    assert "Step: 6 h" in shown(FAULTS / "cmip6_point_and_mean/*", "data.variables=[psl]")
    assert "Along member: 0, 1, 2" in shown(FAULTS / "gefs_members/*")
    with pytest.raises(SystemExit, match="No setting 'box'"):
        shown(FAULTS / "truth.nc", "box=1")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("buckets/*", "tp prognostic precipitation over 3 h kg m**-2 4 0 to 495"),
        ("wb2_no_units.zarr", "Leads: 4, 0 to 18 h"),
        ("isd_global_hourly.csv", "temperature_k 2 272.05 to 278.35"),
        ("date_and_hour.csv", "Times (UTC): 4, 2020-01-14T00:00 to 2020-01-14T18:00"),
        ("stations_excel.csv", "Sites: 2, latitude 44.58 to 46.87, longitude 1.72 to 4.73"),
    ],
)
def test_each_kind_of_file(shown, name, line):
    assert line in shown(FAULTS / name)


def test_brackets_commas_and_dollars_in_a_glob(tmp_path, monkeypatch):
    (folder := tmp_path / "era5 [2020], ${x}").mkdir()
    for name in ("a[1].nc", "a1.nc", "b1.nc", "b2.nc", "b3.nc"):
        (folder / name).touch()
    monkeypatch.chdir(tmp_path)
    for root in (folder, Path(folder.name), tmp_path / "era5*"):
        found = [[x.name for x in find_files(root / glob)] for glob in ("a[1]*", "b[12].nc")]
        assert found == [["a[1].nc"], ["b1.nc", "b2.nc"]]
    assert len(find_files(folder / "b[12].nc")) == 2 and len(find_files("**/*.nc")) == 5
