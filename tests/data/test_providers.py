"""Station reports as weather services deliver them."""

import gzip

import numpy as np
import pandas as pd
import pytest

import isotach

MILE = 1609.344
FRENCH = """"Nom de la Station","ÎLE TEST"
"Latitude","45,5"
"Longitude","-73,25"
"ID climatologique","700001"

"Date/Heure","Temp (°C)","Visibilité (km)","Temps"
"2017-11-01 00:00","-2,5","0,8","Bruine verglaçante,Brouillard"
"2017-11-01 01:00","2,0","24,1","ND"
"2017-11-01 02:00","2,0","1,6","Poudrerie élevée"
"2017-11-01 03:00"
"""
ASOS = """station,valid,tmpf,p01i,mslp,vsby,wxcodes,metar
abc,2020-01-01 00:20,32,0.10,M,0.50,-FZDZ BR,KABC 010020Z
ABC,2020-01-01 00:53,41,0.20,1000.5,1.00,+TSRA,KABC 010053Z
ABC,2020-01-01 01:53,M,T,1001.0,10.00,VCSH BLSN,KABC 010153Z
ABC,2020-01-01 02:53,50,M,1002.0,M,M,KABC 010253Z
"""


def flags(column):
    return column.to_numpy(float, na_value=np.nan)


def test_eccc_in_french_with_title_rows(tmp_path):
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(FRENCH.encode("utf-8-sig")))
    with pytest.raises(isotach.InputError, match=r"local standard time\. Give utc_offset"):
        isotach.open_observations(tmp_path / "f.csv.gz")
    reports = isotach.open_observations(f"{tmp_path}/*.gz", utc_offset=-5)
    assert reports.iloc[0, :4].tolist() == [
        "0700001",
        pd.Timestamp("2017-11-01 05:00"),
        45.5,
        -73.25,
    ]
    np.testing.assert_allclose(reports.visibility_m, [800, 24100, 1600, np.nan])
    np.testing.assert_array_equal(flags(reports.precipitating), [1, 0, 0, np.nan])
    np.testing.assert_array_equal(flags(reports.freezing_drizzle), [1, 0, 0, np.nan])
    assert reports.temperature_k[0] == 270.65 and reports.precip_mm.isna().all()
    assert reports.attrs["names"] == {"0700001": "ÎLE TEST"}


def test_asos_counts_each_hours_rain_once(tmp_path):
    (file := tmp_path / "f.csv").write_text(ASOS)
    reports = isotach.open_observations(file)
    np.testing.assert_allclose(reports.precip_mm, [np.nan, 5.08, 0, np.nan])
    np.testing.assert_allclose(reports.visibility_m, [MILE / 2, MILE, 10 * MILE, np.nan])
    np.testing.assert_array_equal(flags(reports.precipitating), [1, 1, 0, np.nan])
    np.testing.assert_array_equal(flags(reports.freezing_drizzle), [1, 0, 0, np.nan])
    assert reports.msl_pa[1] == 100_050 and reports.temperature_k[0] == 273.15
    file.write_text(ASOS.replace("0.10", "0.00").replace("0.20", "0.00").replace(",T,", ",0.00,"))
    assert isotach.open_observations(file).precip_mm.isna().all()  # it rained, so it has no gauge
    file.write_text(ASOS.replace("KABC 010", "KABC 011"))
    with pytest.raises(isotach.InputError, match="not those of the METARs"):
        isotach.open_observations(file)


def test_the_known_values_of_toronto_and_new_york(real_data):
    toronto = isotach.open_observations(real_data / "toronto/*.gz", utc_offset=-5)
    counts = [(toronto.visibility_m <= miles * MILE).sum() for miles in (1, 0.5)]
    assert [*counts, toronto.freezing_drizzle.sum()] == [563, 234, 44]
    assert toronto.precipitating[toronto.visibility_m.notna()].notna().all()
    jfk = isotach.open_observations(real_data / "formats/stations/iem_asos_jfk.csv")
    assert jfk.precip_mm.sum() == pytest.approx(221.0, abs=0.05)


def test_every_layout_is_read(real_data):
    folder = real_data / "formats/stations"
    eccc = isotach.open_observations(folder / "eccc*", utc_offset=-5)
    assert eccc.groupby("station").size().to_dict() == {
        "1163781": 744,
        "6158355": 744,
        "6158731": 672,
        "7025251": 720,
    }
    assert eccc.lat.between(43, 51).all() and eccc.temperature_k.dropna().between(240, 315).all()
    synop = isotach.open_observations(folder / "meteofrance*")
    assert synop.station[0] == "07005" and synop.msl_pa[0] == 102_760


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "station,valid,tmpf,dwpf,drct,sknt,gust,skyc1,skyc2,skyl1,skyl2\n"
            "A,2020-01-01 00:51,50,41,180,18,36,SCT,BKN,500,1000\n"
            "A,2020-01-01 01:51,50,M,180,18,M,CLR,M,M,M\n",
            [[278.15, 9.26, 180, 18.52, 304.8], [np.nan, 9.26, 180, 9.26, 22000]],
        ),
        (
            "numer_sta;date;pmer;td;dd;ff;raf10;rafper;n;nnuage1;hnuage1;nnuage2;hnuage2\n"
            "07005;20200101090000;101000;280;260;3.1;4;5.1;90;3;360;7;1380\n"
            "07005;20200101120000;101000;280;260;3.1;mq;mq;90;mq;mq;mq;mq\n",
            [[280, 3.1, 260, 5.1, 1380], [280, 3.1, 260, np.nan, np.nan]],
        ),
        (
            "Climate ID,Date/Time (UTC),Dew Point Temp (°C),Wind Dir (10s deg),Wind Spd (km/h)\n"
            "6158731,2019-02-01 01:00,-24,26,27\n",
            [[249.15, 7.5, 260, np.nan, np.nan]],
        ),
    ],
    ids=["ASOS", "SYNOP", "ECCC"],
)
def test_dew_point_wind_and_ceiling(tmp_path, text, expected):
    (tmp_path / "f.csv").write_text(text, encoding="utf-8")
    names = ["dew_point_k", "wind_speed_ms", "wind_direction_deg", "gust_ms", "ceiling_m"]
    np.testing.assert_allclose(isotach.open_observations(tmp_path / "f.csv")[names], expected)
