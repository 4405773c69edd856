"""Tables as people save them, and observations in the terms of a model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import waves

import isotach
from isotach.data.layout import Layout
from isotach.data.tables.observations import checked, observation_table
from isotach.data.typhoon.archive import Storm

FAULTS = Path(__file__).parents[1] / "fixtures/faults"
FIELDS = (
    waves(6).assign(u10=lambda d: d.msl.assign_attrs(units="m s**-1")).assign(v10=lambda d: d.u10)
)
LAYOUT = Layout.of(FIELDS)
NAMED = "station,name,time,temperature_k\nA,Montélimar,2020-01-01 12:00,280\n"


def saved(tmp_path, text, name="f.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Montélimar", "Île d’Yeu – Köln", "A – B"])
def test_the_encodings_of_excel(tmp_path, encoding, name):
    file = saved(tmp_path, NAMED.replace("Montélimar", name), encoding=encoding)
    assert isotach.open_observations(file).attrs["names"] == {"A": name}


def test_a_list_of_stations_from_excel_that_lacks_some(tmp_path):
    rows = [f"{id_};20200101000000;101000" for id_ in ("07577", "07434", "61968")]
    file = saved(tmp_path, "\n".join(["numer_sta;date;pmer", *rows]))
    reports = isotach.open_observations(file, FAULTS / "stations_excel.csv")
    assert reports.lat.tolist() == [46.87, 44.58]
    assert reports.attrs["names"] == {"07577": "Montélimar", "07434": "Châteauroux"}
    assert list(reports.attrs["set_aside"].values()) == [1]
    with pytest.raises(isotach.InputError, match="lists none of the stations"):
        isotach.open_observations(saved(tmp_path, NAMED), FAULTS / "stations_excel.csv")


@pytest.mark.parametrize("written", ["1 013,2", "1,013.2", "1.013,2", "1'013.2", "１０１３.２"])
def test_thousands_where_their_mark_is_clear(tmp_path, written):
    text = f"station;time;lon;slp\nA;01/01/2020 12:00;−5;{written}"
    row = isotach.open_observations(saved(tmp_path, text)).iloc[0]
    assert row.msl_pa == pytest.approx(101_320) and row.lon == -5


def test_a_blank_position_is_that_of_its_station_if_it_has_one(tmp_path):
    rows = ["id,time,lat,lon,msl_pa", "A,T0,1,2,1e5", "A,T1,,2,1e5", "B,T0,,,1e5"]
    file = saved(tmp_path, "\n".join(rows).replace("T", "2020-01-01T0"))
    reports = isotach.open_observations(file)
    assert reports.lat.tolist() == [1, 1]
    assert f"B in {file} line 4" in next(iter(reports.attrs["set_aside"]))


def test_a_workbook(tmp_path):
    table = pd.read_csv(saved(tmp_path, NAMED), parse_dates=["time"])
    apart = table.assign(date=table.time.dt.normalize(), time=table.time.dt.time)
    for form in (table, apart):
        with pd.ExcelWriter(tmp_path / "f.xlsx") as book:
            pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
            form.to_excel(book, index=False, startrow=2)
        found = isotach.open_observations(tmp_path / "f.xlsx")
        pd.testing.assert_frame_equal(found, isotach.open_observations(tmp_path / "f.csv"))


def test_zones(tmp_path):
    assert isotach.open_observations(FAULTS / "zones.csv").time.dt.hour.tolist() == [5, 11, 5, 5]
    india = saved(tmp_path, NAMED.replace("12:00", "12:00 GMT+5:30 (India Standard Time)"))
    assert isotach.open_observations(india, utc_offset=3).time[0] == pd.Timestamp("2020-01-01 6:30")
    with pytest.raises(isotach.InputError, match="line 2: '2020-01-01 12:00 CST'"):
        isotach.open_observations(saved(tmp_path, NAMED.replace("12:00", "12:00 CST")))


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("date,hour", "2020-01-14,18"),
        ("date,time", "2020-01-14,18:00"),
        ("date,time", "20200114,1800"),
        ("Date,Time", "1/14/2020,6:00 PM"),
        ("date,time", "2020-01-14,19:00+01:00"),
        ("year,month,day,hour,minute", "2020,1,14,18,0"),
    ],
)
def test_both_kinds_of_table_take_separate_dates_and_times_and_providers_names(
    tmp_path, names, cells
):
    long = f"{names},lat,lon,variable,value,error\n{cells},48,6,slp,101100,50"
    wide = f"{names},lat,lon,station,SLP\n{cells},48,6,A,1011"
    for text in (long, wide):
        row = observation_table(saved(tmp_path, text), LAYOUT).iloc[0]
        assert row[["time", "variable", "value"]].tolist() == [
            pd.Timestamp("2020-01-14 18:00"),
            "msl",
            101_100,
        ]


def test_each_hour_of_a_date_is_its_own():
    table = observation_table(FAULTS / "date_and_hour.csv", LAYOUT)
    assert table.time.dt.hour.tolist() == [0, 6, 12, 18]


def test_a_columns_name_states_its_units(tmp_path):
    text = "station,time,Temp (°F),visibility_km,wind_speed_kt,gust\nA,2020-01-01 12:00,50,8,18,30"
    row = isotach.open_observations(saved(tmp_path, text)).iloc[0]
    found = row[["temperature_k", "visibility_m", "wind_speed_ms", "gust_ms"]].astype(float)
    np.testing.assert_allclose(found, [283.15, 8000, 9.26, np.nan])


def test_visibility_in_kilometres_is_refused_and_fog_is_not(tmp_path):
    def opened(*stations):
        rows = [
            f"S{k},{time},{value}"
            for k, values in enumerate(stations)
            for time, value in zip(pd.date_range("2020", periods=len(values)), values, strict=True)
        ]
        return isotach.open_observations(
            saved(tmp_path, "\n".join(["id,time,visibility_m", *rows]))
        )

    for stations in ([[24.1, 0.8, 16]], [[10]], [[9000] * 2000, [24] * 100]):
        with pytest.raises(isotach.InputError, match="likely in kilometres"):
            opened(*stations)
    assert len(opened([50, 0])) == 2 and len(opened([30, 60, 90, 400])) == 4


def test_a_column_of_units_is_converted(tmp_path):
    rows = {
        ("msl", None, "hPa", 1011, 0.5): (101_100, 50),
        ("t", 850, "°C", 7, 1): (280.15, 1),
        ("u10", None, "knots", 18, 3.6): (9.26, 1.852),
        ("speed", None, "km/h", 36, 3.6): (10, 1),
        ("v10", None, None, 3, 1): (3, 1),
    }
    table = pd.DataFrame(list(rows), columns=["variable", "level", "units", "value", "error"])
    table = table.assign(time="2020-01-01", lat=30, lon=45)
    table.to_csv(tmp_path / "f.csv", index=False)
    for source in (table, tmp_path / "f.csv"):
        found = observation_table(source, LAYOUT)
        np.testing.assert_allclose(found[["value", "error"]], list(rows.values()))
        assert found["variable"].tolist() == ["msl", "air", "u10", "speed", "v10"]
    ensemble = FIELDS.rename(time="member").drop_vars("member")
    analyses = [isotach.analyse(ensemble, x[:3]) for x in (table, found)]
    xr.testing.assert_allclose(*analyses)
    with pytest.raises(isotach.InputError, match="are in K, which do not convert"):
        observation_table(table.assign(units="K"), LAYOUT)


def test_station_winds_feed_the_filter():
    reports = pd.DataFrame({"wind_speed_ms": [10, 0, 5], "wind_direction_deg": [270, None, None]})
    table = observation_table(reports.assign(time=0, lat=0, lon=0), LAYOUT)
    assert table["variable"].tolist() == ["u10", "u10", "v10", "v10"]
    np.testing.assert_allclose(table["value"], [10, 0, 0, 0], atol=1e-12)


def test_rows_with_no_position_or_error_are_set_aside_with_their_lines(tmp_path):
    rows = ["Title", "time,lat,lon,variable,value,error", "T,1,2,msl,101000,50,", "", " "]
    rows += ["T,,2,msl,101000,50", "T,1,2,msl,101000,", "T,3,2,msl,101000,50"]
    file = saved(tmp_path, "\r\n".join(rows).replace("T,", "2020-01-01,"))
    table = checked(observation_table(file, LAYOUT))
    assert table.lat.tolist() == [1, 3]
    assert table.attrs["set_aside"] == {
        f"with no position ({file} line 6)": 1,
        f"with no error ({file} line 7)": 1,
    }


@pytest.mark.parametrize("separator", ["\t", " "])
def test_an_empty_cell_in_a_best_track_shifts_nothing(tmp_path, separator):
    (tmp_path / "jma").mkdir()
    rows = "1987|04|09|18|2|7.1|144.9|1006|0\n1987|04|09|19||7.2|144.8|1006|0\n"
    saved(tmp_path, rows.replace("|", separator), "jma/198702.tsv")
    storm = Storm("198702", [tmp_path / "image/198702/1987040919-198702-GMS3-1.h5"])
    if separator == " ":
        with pytest.raises(isotach.InputError, match="line 2: the row has 8 cells, not 9"):
            storm.frames()
    else:
        assert storm.frames()[["lat", "lon"]].values.tolist() == [[7.2, 144.8]]


def test_iem_in_metric_units():
    reports = isotach.open_observations(FAULTS / "iem_metric.csv")
    np.testing.assert_allclose(reports.temperature_k, [278.15, 279.15, 280.15, 281.15])
    np.testing.assert_allclose(reports.precip_mm, [0, 2.54, 12.7, 0])


def test_meteo_frances_present_layout_and_its_corrections(tmp_path):
    text = (FAULTS / "synop_2026.csv").read_text()
    earlier = text.splitlines()[1].replace("00:02:31", "00:01:00").replace("102150", "102000")
    reports = isotach.open_observations(saved(tmp_path, text + earlier))
    assert reports[["station", "time", "lat", "msl_pa"]].values.tolist() == [
        ["07999", pd.Timestamp("2026-01-01"), 44.83, 102_150]
    ]


def test_ecccs_geomet(tmp_path):
    text = (
        "x,y,STATION_NAME,CLIMATE_IDENTIFIER,ID,LOCAL_DATE,UTC_DATE,TEMP,DEW_POINT_TEMP,"
        "PRECIP_AMOUNT,STATION_PRESSURE,VISIBILITY,WEATHER_ENG_DESC,WIND_DIRECTION,WIND_SPEED\n"
        "-79.6,43.7,TORONTO,6158731,6158731.2020.1.1.0,2020-01-01 00:00:00,2020-01-01T05:00:00,"
        '-1,-3,0.4,98.5,1.6,"Freezing Drizzle,Fog",26,36\n'
    )
    row = isotach.open_observations(saved(tmp_path, text)).iloc[0]
    assert row[:4].tolist() == ["6158731", pd.Timestamp("2020-01-01 05:00"), 43.7, -79.6]
    expected = [1600, 0.4, 1, 1, 1, np.nan, 272.15, 270.15, 10, 260, np.nan, np.nan]
    np.testing.assert_allclose(row[4:].astype(float), expected)


def test_isd(tmp_path):
    names = ["visibility_m", "temperature_k", "msl_pa", "precip_mm", "precip_hours"]
    expected = [[20_000, 278.35, 101_320, 0, 6], [800, 272.05, 100_980, 12.4, 6], [np.nan] * 5]
    text = (FAULTS / "isd_global_hourly.csv").read_text()
    first = text.splitlines()[1]
    metar = first.replace("FM-12", "FM-15").replace("+0052", "+0050")
    summary = first.replace("FM-12", "SOD  ").replace("T00:00", "T04:59")
    suspect = first.replace("T00", "T12").replace(",1,9,9", ",3,9,9").replace(',1"', ',2"')
    more = text.replace(first, "\n".join([metar, first, summary, suspect]))
    for file in (FAULTS / "isd_global_hourly.csv", saved(tmp_path, more)):
        reports = isotach.open_observations(file)
        np.testing.assert_allclose(reports[names], expected)
        assert reports.freezing_drizzle.tolist() == [False, True, pd.NA]


def test_isd_agrees_with_its_own_metars(real_data):
    file = real_data / "formats/stations/isd_toronto_2024.csv.gz"
    reports = isotach.open_observations(file).set_index("time")
    raw = pd.read_csv(file, usecols=["DATE", "REM"], parse_dates=["DATE"], index_col=0)
    pattern = r"METAR CYYZ \d+Z (\d{3})(\d\d)(?:G\d+)?KT .* (M?\d\d)/"
    metars = raw.REM.str.extract(pattern).dropna().replace("M", "-", regex=True).astype(float)
    metars = metars[metars.index.hour % 3 > 0]  # where no SYNOP comes first
    own = reports.loc[metars.index]
    assert len(own) > 5000 and reports.index.is_unique
    assert (abs(own.wind_speed_ms - metars[1] * 0.5144) > 0.6).mean() < 0.01
    assert (abs(own.temperature_k - 273.15 - metars[2]) > 0.6).mean() < 0.01
