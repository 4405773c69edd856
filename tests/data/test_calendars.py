from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import run, score, waves

from isotach import InputError
from isotach.data.calendars import parse_date_in, record_times
from isotach.data.splits import split_times
from isotach.data.times import MONTH, date_text, time_of_day, time_step, to_datetimes


def year_of(calendar):
    times = xr.date_range("2001", periods=720, freq="12h", calendar=calendar)
    return xr.Dataset(coords={"time": times})


@pytest.mark.parametrize(
    ("calendar", "typed", "own"),
    [
        ("360_day", "2001-03-11", "2001-03-11 00"),
        ("360_day", "2001-02-30T12", "2001-02-30 12"),
        ("360_day", 20010311, "2001-03-11 00"),
        ("360_day", "2001-10", "2001-10-01 00"),
        ("noleap", "2001-03-11T13:00+01:00", "2001-03-11 12"),
        ("standard", "2001-03-31T12", "2001-03-31 12"),
    ],
)
def test_a_typed_date_is_the_files_own(calendar, typed, own):
    fields = year_of(calendar)
    times, stamps = record_times(fields), fields.time.dt.strftime("%Y-%m-%d %H").values
    assert stamps[times == parse_date_in(fields, "start", typed)].tolist() == [own]
    assert stamps[split_times(times, None, typed, fields)["test"][0]] == own


def test_a_date_that_the_calendar_lacks_is_refused_unless_it_is_a_real_one():
    fields = year_of("360_day")
    with pytest.raises(InputError, match="360_day calendar"):
        parse_date_in(fields, "start", "2001-03-31")
    assert parse_date_in(fields, "start", np.datetime64("1970-01-02")) == 86400


@pytest.mark.parametrize(
    ("calendar", "day", "form"),
    [("standard", 0, "MS"), ("noleap", 15, "MS"), ("standard", 0, "ME")],
)
def test_monthly_steps_are_regular(calendar, day, form):
    months = xr.date_range("1901", periods=1500, freq=form, calendar=calendar) + timedelta(day)
    fields = xr.Dataset(coords={"time": months.delete(7)})
    times = record_times(fields)
    assert time_step(times) == MONTH and np.diff(times).max() == 2 * MONTH
    assert (to_datetimes(times) == pd.date_range("1901", periods=1500, freq="MS").delete(7)).all()
    assert not time_of_day(times).any() and time_of_day(86400 + 3600) == 3600
    for typed in ("2001-03", "2001-03-16T12", date_text(times[1201])):
        assert split_times(times, None, typed, fields)["test"][0] == 1201


def test_monthly_fields_train_and_have_a_seasonal_climatology(tmp_path):
    months = pd.date_range("1980", periods=240, freq="MS")
    season = xr.DataArray(np.cos(2 * np.pi * (months.month - 1) / 12), {"time": months})
    fields = waves(240)[["msl"]].assign_coords(time=months)
    fields.assign(msl=fields.msl.copy(data=(0 * fields.msl + 1e5 + 500 * season).values)).to_netcdf(
        tmp_path / "f.nc"
    )
    run("train", f"data.path={tmp_path}/f.nc", "trainer.max_steps=2", f"out={tmp_path}/a")
    assert score(tmp_path / "a", model="climatology", metric="rmse") < 1
