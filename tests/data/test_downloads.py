import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import xarray as xr
from samples import run, waves

import isotach
from isotach.data.downloads import transfer


class Archive(SimpleHTTPRequestHandler):
    """Serves a folder. `faults` says how its next answers go wrong."""

    def do_GET(self):
        self.server.asked.append(self.path)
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
