import threading
import time
import traceback
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import psutil
import pytest
import xarray as xr
from grid_stores import weatherbench_store
from samples import run, waves

import isotach
from isotach.data.downloads import archives, transfer
from isotach.workflows.fetch import fetch


class Archive(SimpleHTTPRequestHandler):
    """Serves a folder. `faults` says how its next answers go wrong."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.times.append(time.monotonic())
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault is None:
            return super().do_GET()
        self.send_response(503 if fault == "busy" else 200)
        self.send_header("Content-Length", "9999" if fault == "cut" else "6")
        self.end_headers()
        self.wfile.write(b"<html>")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "remote").mkdir()
    handler = partial(Archive, directory=tmp_path / "remote")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.asked, server.faults, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.times = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_is_retried_cached_and_never_left_partial(server, tmp_path):
    (tmp_path / "remote/pressure").mkdir()
    waves(4)[["air"]].to_netcdf(tmp_path / "remote/pressure/air.2020.nc")
    command = (
        "fetch",
        "source=ncep2",
        "variables=[air]",
        f"url={server.url}",
        f"out={tmp_path}/data",
    )
    server.faults += ["cut"] * 4
    with pytest.raises(SystemExit, match="could not be fetched"):
        run(*command, "start=2020", "end=2020")
    assert not list((tmp_path / "data").iterdir())
    server.faults += ["busy", "cut", "a page in place of the file"]
    for _ in range(2):
        run(*command, "start=2020-03-01", "end=2020-04-01")
    assert server.asked == ["/pressure/air.2020.nc"] * 8
    xr.testing.assert_equal(isotach.open_fields(tmp_path / "data/*.nc"), waves(4)[["air"]])
    with pytest.raises(SystemExit, match=r"air\.2021\.nc could not be fetched: 404"):
        run(*command, "start=2020", "end=2021")
    assert len(server.asked) == 9


def test_asos_is_asked_for_in_utc_with_positions(server, tmp_path):
    (tmp_path / "remote/asos.py").write_text(
        "station,valid,lon,lat,vsby\nCYYZ,2020-01-01 00:00,-79.6,43.7,1\n"
    )
    settings = "stations=[CYYZ]", "start=2020", "end=2020", f"url={server.url}/asos.py"
    run("fetch", "source=asos", *settings, f"out={tmp_path}/data")
    query = parse_qs(urlsplit(server.asked[0]).query)
    assert [query[k] for k in ("station", "tz", "latlon", "ets")] == [
        ["CYYZ"],
        ["Etc/UTC"],
        ["yes"],
        ["2021-01-01T00:00Z"],
    ]
    assert isotach.open_observations(tmp_path / "data/asos.*.csv").lat.tolist() == [43.7]


def test_era5_is_cut_from_a_store_and_a_lost_chunk_is_noticed(server, tmp_path):
    fields = waves(160).rename(
        msl="mean_sea_level_pressure", air="temperature", lat="latitude", lon="longitude"
    )
    fields.chunk(time=40).to_zarr(store := tmp_path / "remote/era5.zarr", zarr_format=2)
    settings = "variables=[msl,t]", "levels=[500]", "box=[0,30,-15,15]", "step_hours=12"
    command = (
        "fetch",
        "source=weatherbench2",
        f"url={server.url}/era5.zarr",
        *settings,
        "start=2020-01-05",
        "end=2020-02-02",
    )
    run(*command, f"out={tmp_path}/data")
    expected = (
        waves(160)
        .rename(air="t")
        .isel(time=slice(0, None, 2))
        .sel(level=[500], lat=[0, 15, 30], lon=[345, 0, 15])
    )
    xr.testing.assert_equal(
        isotach.open_fields(tmp_path / "data/*.nc"), expected.assign_coords(lon=[-15.0, 0, 15])
    )
    (store / "mean_sea_level_pressure/3.0.0").unlink()
    with pytest.raises(SystemExit, match="lacks some fields of msl"):
        run(*command, f"out={tmp_path}/other")
    assert not list((tmp_path / "other").iterdir())


def test_a_store_of_the_real_shape_takes_little_memory(server, tmp_path):
    expected = weatherbench_store(tmp_path / "remote/era5.zarr", written=128)
    month = {"start": "1959-01-01", "end": "1959-01-31", "url": f"{server.url}/era5.zarr"}
    tracemalloc.start()
    files = fetch(
        "weatherbench2", tmp_path, variables=["t"], levels=[500], box=[0, 9, -6, 6], **month
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    fields = isotach.open_fields(files)
    assert peak < 2**29 and fields.t.shape == (124, 1, 7, 9)
    np.testing.assert_array_equal(fields.t[-1, 0], expected(fields.lat, fields.lon % 360))


def test_arco_ends_where_it_says_and_preliminary_months_are_fetched_again(server, tmp_path):
    def fetched(start="2020-01-01"):
        url, months = f"{server.url}/arco.zarr", {"start": start, "end": "2020-03-31"}
        return isotach.open_fields(
            fetch("arco", tmp_path / "out", variables=["cc"], url=url, **months)
        )

    def publish(value, final, early):
        cloud = (0 * waves(90, step="D").msl + value).assign_attrs(short_name="cc")
        store = cloud.where(cloud.time <= np.datetime64(early)).to_dataset(name="cloud_cover")
        store.attrs = {"valid_time_stop": final, "valid_time_stop_era5t": early}
        store.to_zarr(tmp_path / "remote/arco.zarr", zarr_format=2, mode="w")

    publish(1, "2020-01-31", "2020-02-10")
    with fetched() as fields:
        assert fields.time[-1] == np.datetime64("2020-02-10") and (fields.cc == 1).all()
    with pytest.raises(isotach.InputError, match=r"no field in 2020-03; .* to 2020-02-10"):
        fetched("2020-03-01")
    publish(2, "2020-02-29", "2020-02-29")
    assert fetched().cc[:, 0, 0].values.tolist() == [1] * 31 + [2] * 29


def test_iem_is_given_a_pause_between_requests(server, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "IEM_PAUSE", 0.2)
    (tmp_path / "remote/asos.py").write_text("station,valid,vsby\nJFK,2020-01-01 00:00,1\n")
    url = f"{server.url}/asos.py?key=1"
    fetch("asos", tmp_path, stations=["JFK", "BUF"], start="2019", end="2020", url=url)
    assert len(server.times) == 4 and np.diff(server.times).min() >= 0.2
    assert server.asked[0].startswith("/asos.py?key=1&station=JFK")


@pytest.mark.parametrize("source", ["ncep2", "asos", "arco"])
@pytest.mark.parametrize(
    "form", ["me:SECRET@{}", "SECRET@{}", "me:SECRET%2F@{}", "{}/a?sig=SECRET"]
)
def test_a_failure_shows_no_password_or_token(server, tmp_path, capsys, source, form):
    server.faults += ["busy"]
    url = "http://" + form.format(server.url.removeprefix("http://"))
    wanted = {"variables": ["air"], "stations": ["JFK"], "start": "2020", "end": "2020"}
    with pytest.raises(isotach.InputError, match=r"127\.0\.0\.1.* could not be fetched") as caught:
        fetch(source, tmp_path, url=url, **wanted)
    shown = "".join([*traceback.format_exception(caught.value), *capsys.readouterr()])
    assert "SECRET" not in shown and "again" in shown and caught.value.__context__ is None


def test_a_password_that_breaks_its_url_is_hidden_too():
    for password in ("AAAA/BBBB", "AAAA?BBBB", "AAAA#BBBB", "AAAA@BBBB"):
        url = f"https://me:{password}@host/a"
        assert transfer.without_login_of(f"{url}: port AAAA", url) == "https://host/a: port …"


def test_a_file_is_closed_before_it_is_renamed(server, tmp_path, monkeypatch):
    """Windows refuses to rename one that is open."""
    replace, still_open = Path.replace, []

    def watched(path, target):
        still_open.append(str(path) in [file.path for file in psutil.Process().open_files()])
        return replace(path, target)

    (tmp_path / "remote/pressure").mkdir()
    waves(4).to_netcdf(tmp_path / "remote/pressure/air.2020.nc")
    waves(4).to_zarr(tmp_path / "remote/era5.zarr", zarr_format=2)
    monkeypatch.setattr(Path, "replace", watched)
    for source, url in {"ncep2": server.url, "arco": f"{server.url}/era5.zarr"}.items():
        fetch(source, tmp_path, variables=["air"], start="2020-01-01", end="2020-01-02", url=url)
    assert still_open == [False, False]
