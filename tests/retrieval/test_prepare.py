import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod
from samples import run
from scipy import ndimage

import isotach
from isotach.data.typhoon import pairing
from isotach.data.typhoon.archive import find_storms
from isotach.data.typhoon.images import box_cells, read_image, reproject
from isotach.geo.coastlines import coastlines
from isotach.geo.grid import Grid

EARTH = Geod(a=6371e3, b=6371e3)
CENTRES = [(26.5, 118.2), (27.1, 124.4), (20.3, 117.6), (21.2, 123.8)]  # one in each quadrant
HOURS = pd.date_range("2020-08-01", periods=4, freq="h")
LAYOUTS = {1: ("", "Infrared"), 2: ("WP", "Infrared"), 3: ("ir1/WP", "Data")}


def write_storm(root, number, centres, hours, key="Infrared"):
    """Each image is cold at its centre, and warm 200 km north and 100 km east of it."""
    (root / "image" / number).mkdir(parents=True)
    (root / "metadata").mkdir(exist_ok=True)
    row, column = np.indices((512, 512)) - 255.5
    image = 270 - 70 * np.exp(-(row**2 + column**2) / 200)
    image += 40 * np.exp(-((row + 40) ** 2 + (column - 20) ** 2) / 50)
    for hour in hours:
        with h5py.File(root / f"image/{number}/{hour:%Y%m%d%H}-{number}-HMW8-1.h5", "w") as file:
            file[key] = image.astype("f4")
    clock = {name: getattr(hours, name) for name in ("year", "month", "day", "hour")}
    lat, lng = np.transpose(centres)
    track = pd.DataFrame(clock | {"grade": 3, "lat": lat, "lng": lng, "wind": 0, "file_1": ""})
    track.to_csv(root / f"metadata/{number}.csv", index=False)


@pytest.fixture(scope="module")
def era5(tmp_path_factory):
    lat, lon = np.arange(35, 10, -0.25), np.arange(110, 135, 0.25)
    lows = [np.exp(-((lat[:, None] - y) ** 2 + (lon - x) ** 2)) for y, x in CENTRES]
    sp = ("valid_time", "latitude", "longitude"), 101_000 - 3000 * np.array(lows), {"units": "Pa"}
    path = tmp_path_factory.mktemp("era5") / "era5.nc"
    xr.Dataset({"sp": sp}, {"valid_time": HOURS, "latitude": lat, "longitude": lon}).to_netcdf(path)
    return path


def peak(field):
    return np.array(np.unravel_index(np.nanargmax(field), field.shape))


@pytest.mark.parametrize("version", LAYOUTS)
def test_a_marked_storm_lands_on_its_vortex_in_every_quadrant(version, era5, tmp_path):
    folder, key = LAYOUTS[version]
    write_storm(tmp_path / "dt" / folder, "202001", CENTRES, HOURS, key)
    run("prepare", f"archive={tmp_path}/dt", f"era5={era5}", f"out={tmp_path}/out")
    pairs = isotach.open_fields(tmp_path / "out/pairs.nc")
    assert pairs.sp.dims == ("sample", "y", "x") and pairs.infrared.units == "K"
    assert (pairs.time.values == HOURS).all() and pairs.storm_id.values[0].endswith("202001")
    for k, (lat, lon) in enumerate(CENTRES):
        one = pairs.isel(sample=k)
        assert abs(peak(-one.infrared.values) - peak(-one.sp.values)).max() <= 1
        east, north, _ = EARTH.fwd(lon, lat, np.rad2deg(np.arctan2(1, 2)), np.hypot(1e5, 2e5))
        expected = abs(one.lat.values - north).argmin(), abs(one.lon.values - east).argmin()
        assert abs(peak(one.infrared.values) - expected).max() <= 1


def test_what_is_dropped_is_named_and_an_interrupted_run_resumes(era5, tmp_path, monkeypatch):
    write_storm(tmp_path / "dt", "202001", CENTRES, HOURS)
    late = HOURS + pd.Timedelta("2h")
    write_storm(tmp_path / "dt", "202002", [(24, 121), (5, 150), (24, 121), (24, 121)], late)
    images = sorted((tmp_path / "dt/image/202001").iterdir())
    images[0].write_bytes(images[0].read_bytes()[:2000])
    with h5py.File(images[1], "r+") as file:
        file["Infrared"][200:] = 130
    command = "prepare", f"archive={tmp_path}/dt", f"era5={era5}", f"out={tmp_path}/out"
    read = []

    def read_until_interrupted(file):
        read.append(file.parent.name)
        if read.count("202002") == 1 == (read[-1] == "202002"):
            raise KeyboardInterrupt
        return read_image(file)

    monkeypatch.setattr(pairing, "read_image", read_until_interrupted)
    with pytest.raises(SystemExit):
        run(*command)
    assert not (tmp_path / "out/pairs.nc").exists()
    run(*command)
    assert read.count("202001") == 4
    assert list(pd.read_csv(tmp_path / "out/dropped.csv").reason) == [
        "unreadable image",
        "too little of the box is covered",
        "centre outside the box",
        *["no fields at that hour"] * 2,
    ]
    pairs = isotach.open_fields(tmp_path / "out/pairs.nc")
    assert list(pairs.storm_id.values) == ["202001", "202001", "202002"]


def test_a_box_that_no_storm_or_field_reaches_is_refused(era5, tmp_path):
    write_storm(tmp_path / "dt", "202001", CENTRES, HOURS)
    command = "prepare", f"archive={tmp_path}/dt", f"era5={era5}", f"out={tmp_path}/out"
    with pytest.raises(SystemExit, match=r"centre outside the box \(4\)"):
        run(*command, "box=[11,15,111,115]")
    with pytest.raises(SystemExit, match="does not cover"):
        run(*command, "box=[0,30,111,125]")
    assert not (tmp_path / "out").exists()


def test_raw_images_and_their_prepared_file_give_one_estimate(era5, tmp_path, storm_runs):
    write_storm(tmp_path / "dt", "202001", CENTRES, HOURS)
    run("prepare", f"archive={tmp_path}/dt", f"era5={era5}", "size=16", f"out={tmp_path}/out")
    ckpt = f"ckpt={storm_runs('cddpm')}"
    for name, source in {"a": "dt/image/*/*.h5", "b": "out/pairs.nc"}.items():
        run("predict", ckpt, f"input={tmp_path}/{source}", "members=3", f"out={tmp_path}/{name}")
    raw, prepared = (xr.load_dataset(tmp_path / name / "estimates.nc") for name in "ab")
    xr.testing.assert_allclose(raw, prepared)
    assert raw.u10_members.shape == (4, 3, 16, 16) and raw.sp_spread.units == "Pa"
    speed = np.hypot(raw.u10_members, raw.v10_members)
    xr.testing.assert_allclose(raw.wind_speed, speed.mean("member"), rtol=1e-4)
    xr.testing.assert_allclose(raw.t2m_spread, raw.t2m_members.std("member", ddof=1), atol=1e-3)
    (tmp_path / "dt/metadata/202001.csv").unlink()
    with pytest.raises(SystemExit, match=r"no best track.*Give center="):
        run("predict", ckpt, f"input={tmp_path}/dt", f"out={tmp_path}/c")
    run("predict", ckpt, f"input={tmp_path}/dt", "center=[24,121]", f"out={tmp_path}/c")


@pytest.mark.parametrize("hour", ["1987041603", "1987041606"])
def test_real_coasts_fall_on_the_coastline(real_data, hour):
    """By day the Philippines are warm, so the image is steepest along their coasts."""
    frames = find_storms(real_data / "cyclones/digital_typhoon_2018")[0].frames()
    (frame,) = frames[frames.time == pd.to_datetime(hour, format="%Y%m%d%H")].itertuples()
    grid = Grid(np.arange(8, 19.5, 0.045), np.arange(119.5, 127, 0.045))
    kelvin = reproject(read_image(frame.file), frame.lat, frame.lon, grid)
    warm = np.nan_to_num(kelvin, nan=0).clip(295, 305)
    steepness = np.hypot(*np.gradient(ndimage.gaussian_filter(warm, 0.7)))
    lon, lat = coastlines(120).T
    coast = np.stack(grid.locate(lat, lon))
    coast = coast[:, np.isfinite(coast).all(0), None, None]
    shifts = np.mgrid[-10:11, -10:11][:, None]
    match = ndimage.map_coordinates(steepness, coast + shifts, order=1).mean(0)
    assert abs(peak(match) - 10).max() <= 2  # 10 km; a pixel of the pairs is 17 km


def test_junk_in_a_real_image_is_masked(real_data):
    folder = real_data / "cyclones/digital_typhoon_2018/image/198702"
    damaged = read_image(folder / "1987040919-198702-GMS3-1.h5").kelvin
    assert np.isnan(damaged[425:]).mean() > 0.99 and np.isfinite(damaged[:340]).mean() > 0.999
    assert np.isfinite(read_image(folder / "1987041603-198702-GMS3-1.h5").kelvin).all()
    beyond = reproject(read_image(next(folder.iterdir())), 0, 0, box_cells([0, 10, 5, 25], 20))
    assert np.isnan(beyond[:, 7:]).all() and np.isfinite(beyond[:, :5]).all()
