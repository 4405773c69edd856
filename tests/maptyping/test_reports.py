import numpy as np
import pandas as pd
import pytest
import torch
from samples import score

import isotach
from isotach.data.stations.events import PHENOMENA
from isotach.data.stations.latest import ages_and_values, latest_reports
from isotach.data.times import HOUR, to_seconds
from isotach.maptyping.baselines import Persistence
from isotach.workflows.station_warnings import station_outlook


@pytest.fixture(scope="module")
def forecast(typed_runs, station_files):
    model = isotach.load(typed_runs("soft_som"))
    fields = isotach.open_fields(station_files / "run.nc").load()
    return lambda reports: station_outlook(model, fields, reports=reports)


def test_the_latest_reports_are_those_that_were_known():
    times = pd.date_range("2020-01-01", periods=40, freq="3h")
    amounts = {"precip_mm": np.arange(40.0), "precip_hours": 3, "visibility_m": np.arange(40.0)}
    reports = pd.DataFrame({"station": "A", "time": times, **amounts}).drop(index=[18, 19])
    valid = to_seconds(times.values[[12, 20, 39]]) + HOUR * np.array([0, 0, 73])
    latest = latest_reports(reports, ["A", "B"], PHENOMENA[:2], valid, valid - 6 * HOUR)
    ages, values = ages_and_values(latest)
    np.testing.assert_array_equal(ages, [[6, np.nan], [9, np.nan], [np.nan, np.nan]])
    np.testing.assert_array_equal(values[:2, 0, :, 1], [[10, 9, 8, 2, 4], [17, 16, 15, 9, 12]])
    np.testing.assert_array_equal(values[:2, 0, 0, 0], [9 + 10, 16 + 17])


def test_a_daily_total_is_not_known_until_its_day_ends():
    days = pd.date_range("2020-01-02", periods=3)
    reports = pd.DataFrame(
        {"station": "A", "time": days, "precip_mm": [1, 2, 3], "precip_hours": 24}
    )
    valid = to_seconds(days.values[1:]) - HOUR
    latest = latest_reports(reports, ["A"], [PHENOMENA[0]._replace(hours=24)], valid, valid - HOUR)
    assert ages_and_values(latest)[1][:, 0, 0, 0].tolist() == [1, 2]


def test_a_special_report_does_not_borrow_the_next_routine_ones_total():
    times = pd.to_datetime(["2020-01-01T00:53", "2020-01-01T01:45", "2020-01-01T01:53"])
    columns = {"precip_mm": [1, np.nan, 9], "precip_hours": 1, "visibility_m": 500}
    reports, cutoff = (
        pd.DataFrame({"station": "A", "time": times, **columns}),
        to_seconds(times.values[[1]]),
    )
    predictors = PHENOMENA[0]._replace(hours=1), PHENOMENA[1]
    latest = latest_reports(reports, ["A"], predictors, cutoff + 6 * HOUR, cutoff)
    assert ages_and_values(latest)[1][0, 0, 0].tolist() == [1, 500]


def test_reports_add_skill_that_fades_with_age(typed_runs):
    folder = typed_runs("soft_som")
    scores = pd.read_csv(folder / "scores.csv").query("metric == 'bss' and event == 'cold'")
    alone = scores.query("model == 'soft_som' and lead_hours.isna()").value.item()
    young, old, persistence = (
        score(folder, model=name, metric="bss", event="cold", lead_hours=age)
        for name, age in (("soft_som", 3), ("soft_som", 24), ("persistence", 3))
    )
    assert young > max(alone, old, persistence) and persistence > 0


def test_persistence_is_the_least_squares_blend(daily_data, reports):
    data = daily_data(report_ages=[3])
    model = Persistence(data.summary)
    model.prepare(cases := data.cases("train"))
    fog = (reports.pivot(index="time", columns="station", values="visibility_m") <= 1609.344) * 1.0
    times = pd.to_datetime(cases.times.numpy(), unit="s")
    climatology = fog.loc[times].groupby(times.month).transform("mean")
    before, after = ((x.loc[times] - climatology).to_numpy()[1:] for x in (fog.shift(1), fog))
    expected = climatology.to_numpy()[1:] + before * (before * after).sum() / (before**2).sum()
    found = model(cases.fields, cases.times, cases.latest[:, 0])[1:, :, 3]
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_forecast_reads_no_report_after_its_start(forecast, reports):
    replay = forecast(reports)
    live = forecast(reports[reports.time <= pd.Timestamp(replay.start, unit="s")])
    assert torch.equal(live.probabilities, replay.probabilities)
    assert "observed" in replay.warnings and "observed" not in live.warnings
    assert (live.warnings.report_age_hours == live.warnings.lead_hours.clip(lower=3)).all()
    added = (live.probabilities - forecast(None).probabilities).abs().amax((1, 2))
    assert added.min() > 0 and (added.numpy() < 0.9 * np.exp(-np.arange(0, 55, 3) / 48)).all()


def test_a_missing_report_leaves_the_fields_alone(forecast, reports):
    alone, others = forecast(None), forecast(reports[reports.station != "S03"])
    same = (alone.probabilities == others.probabilities).all(2).all(0)
    assert same.nonzero()[:, 0].tolist() == [2]
    stale = reports[reports.time < pd.Timestamp(alone.start - 80 * HOUR, unit="s")]
    assert torch.equal(forecast(stale).probabilities, alone.probabilities)
    with pytest.raises(isotach.InputError, match="No station of"):
        forecast(reports.assign(station="elsewhere"))
