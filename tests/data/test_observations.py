import numpy as np
import pandas as pd
import pytest

import isotach
from isotach.data.stations.events import EVENTS, outcomes
from isotach.data.stations.weather import weather_at
from isotach.data.times import to_seconds

CLEAN = """station,time,lat,lon,visibility_m,precip_mm,precip_hours,precipitating
007,2020-01-13 12:00,45.5,-3.25,800,1.5,3,true
007,2020-01-13 15:00,45.5,-3.25,,0,3,false
B,2020-01-02 12:00,46.5,2.5,12000,,,
"""
SYNOP = """numer_sta;date;pmer;t;vv;ww;rr3;
07005;20200101090000;101000;280.5;mq;mq;9;
07005;20200101120000;101000;280.5;700;56;-0.1;
07005;20200101150000;mq;mq;5000;45;443;
"""


def opened(tmp_path, text, **options):
    (tmp_path / "o.csv").write_text(text, encoding="utf-8")
    return isotach.open_observations(tmp_path / "o.csv", **options)


def seconds(*times):
    return to_seconds(np.array(times, "datetime64[s]"))


def test_a_plain_table(tmp_path):
    reports = opened(tmp_path, CLEAN)
    assert reports.station.tolist() == ["007", "007", "B"]
    np.testing.assert_array_equal(reports.precip_mm, [1.5, 0, np.nan])
    assert reports.precipitating.tolist() == [True, False, pd.NA]
    assert reports.freezing_drizzle.isna().all() and reports.msl_pa.isna().all()
    assert opened(tmp_path, CLEAN, utc_offset=-5).time[0] == pd.Timestamp("2020-01-13 17:00")
    reports.to_parquet(tmp_path / "o.parquet")
    pd.testing.assert_frame_equal(isotach.open_observations(tmp_path / "o.parquet"), reports)


SAVED_AS = {
    "continental": lambda t: t.replace(",", ";").replace(".", ","),
    "title, mark and empty rows": lambda t: (
        "\ufeffMy reports\r\n\r\n" + t.replace("\n", "\r\n,,,,,,,\r\n")
    ),
    "capitals and tabs": lambda t: t.upper().replace(",", "\t"),
    "spaces": lambda t: t.replace(",", ", "),
    "day first": lambda t: t.replace("2020-01-13", "13/01/2020").replace(
        "2020-01-02", "02/01/2020"
    ),
    "month first": lambda t: t.replace("2020-01-13", "1/13/2020").replace("2020-01-02", "1/2/2020"),
    "a zone": lambda t: t.replace("15:00", "16:00+01:00"),
    "date and time apart": lambda t: t.replace("time", "date,time").replace(" ", ","),
    "a repeated row": lambda t: t + t.splitlines()[1],
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_spreadsheets_forms_read_as_the_clean_one(tmp_path, form):
    pd.testing.assert_frame_equal(opened(tmp_path, SAVED_AS[form](CLEAN)), opened(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            CLEAN.replace("2020-01-13", "03/01/2020").replace("2020-01-02", "02/01/2020"),
            "ambiguous",
        ),
        (CLEAN.replace("12000", '"12,000"'), "thousands"),
        (CLEAN.replace("800", "fog"), "'fog' in column visibility_m"),
        (CLEAN.replace("1.5,3", "1.5,"), "needs precip_hours"),
        (CLEAN.replace("15:00", "12:00"), "two values"),
        (CLEAN.replace("time", "when"), "no column time"),
        (SAVED_AS["continental"](CLEAN).replace("12000", "12.000"), "decimal commas"),
        (CLEAN.replace("visibility_m", "msl_pa"), "Check the units"),
        ("", "is empty"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, cause):
    with pytest.raises(isotach.InputError, match=cause):
        opened(tmp_path, text)


def test_synop(tmp_path):
    (tmp_path / "s.csv").write_text("id,name,lat,lon\n7005,Abbeville,50.1,1.8\n")
    reports = opened(tmp_path, SYNOP, stations=tmp_path / "s.csv")
    np.testing.assert_array_equal(reports.precip_mm, [9, 0, np.nan])
    assert (
        reports.freezing_drizzle.tolist() == reports.precipitating.tolist() == [pd.NA, True, False]
    )
    assert reports.attrs == {"set_aside": {"precip_mm": 1}, "names": {"07005": "Abbeville"}}
    assert (reports.lat == 50.1).all()
    weather = weather_at(
        reports, ["07005"], seconds("2020-01-01T09", "2020-01-01T12", "2020-01-01T15"), 6
    )
    nan = np.nan
    expected = [[9, nan, nan, nan], [nan, 700, nan, 1], [nan, 5000, 5000, 0]]
    np.testing.assert_array_equal(weather[:, 0], expected)


@pytest.mark.parametrize("period", [1, 3])
def test_centred_totals_match_a_rolling_sum(tmp_path, period):
    random = np.random.default_rng(period)
    times = pd.date_range("2020-01-01", periods=200, freq=f"{period}h")
    amounts = pd.Series(random.exponential(size=200).round(1), times).mask(random.random(200) < 0.1)
    table = pd.DataFrame({"id": "A", "time": times, "precip_mm": amounts, "precip_hours": period})
    reports = opened(tmp_path, table.to_csv(index=False))
    expected = amounts.rolling(6 // period).sum().shift(-3 // period)
    found = weather_at(reports, ["A"], to_seconds(times.values), 6)[:, 0, 0]
    np.testing.assert_allclose(found, expected, 1e-6)


def test_a_daily_total_belongs_to_the_fields_of_its_day(tmp_path):
    reports = opened(
        tmp_path, "id,date,precip_mm\nA,2020-01-01,1\nA,2020-01-02,2\nA,2020-01-04,4\n"
    )
    times = seconds(
        "2020-01-01T00", "2020-01-01T18", "2020-01-02T00", "2020-01-03T00", "2020-01-03T18"
    )
    np.testing.assert_array_equal(
        weather_at(reports, ["A"], times, 24)[:, 0, 0], [1, 1, 2, np.nan, np.nan]
    )


def test_the_known_counts_of_france(real_data):
    reports = isotach.open_observations(
        real_data / "france/synop.csv.gz", real_data / "france/stations.csv"
    )
    times = to_seconds(isotach.open_fields(real_data / "france/fields.nc").time.values)
    totals = outcomes(weather_at(reports, list(reports.station.unique()), times, 6)).nansum((0, 1))
    counts = dict(zip((event.name for event in EVENTS), totals.tolist(), strict=True))
    known = {"visibility_subsevere": 1901, "visibility_severe": 1001, "freezing_drizzle": 1}
    assert counts.items() >= (known | {"precip_subsevere": 1478, "precip_severe": 249}).items()
    assert reports.freezing_drizzle.sum() == 59 and reports.precip_mm.max() < 443


def test_a_table_with_temperature_alone_and_with_columns_of_its_own(tmp_path):
    text = "station,time,temperature_k,gust_ms,Snow depth (cm)\nA,2020-01-01 12:00,270,999,4\n"
    text += "A,2020-01-01 13:00,271,20,\n"
    reports = opened(tmp_path, text, columns=["Snow depth (cm)", "temperature_k"])
    assert reports.temperature_k.tolist() == [270, 271] and reports.ceiling_m.isna().all()
    np.testing.assert_array_equal(reports["Snow depth (cm)"], [4, np.nan])
    assert reports.attrs["set_aside"] == {"gust_ms": 1}
    alone = opened(tmp_path, "station,time,ozone\nA,2020-01-01 12:00,31\n", columns=["ozone"])
    assert alone.ozone.tolist() == [31]
    with pytest.raises(isotach.InputError, match="no column ozone"):
        opened(tmp_path, text, columns=["ozone"])
