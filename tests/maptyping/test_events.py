import numpy as np
import pandas as pd
import pytest
import torch
from samples import run

import isotach
from isotach.data.simulated.stations import BOX
from isotach.data.stations.events import define, milder, outcomes
from isotach.data.stations.weather import weather_at
from isotach.data.times import to_seconds
from isotach.maptyping.features import MapFeatures
from isotach.workflows.maptyping import train_maptyping
from isotach.workflows.run_folder import RunFolder


def test_each_comparison_means_what_it_says():
    words = "above", "at_least", "below", "at_most"
    phenomena, events = define({x: {"column": "t_k", x: 273.15} for x in words}, 6)
    weather = torch.tensor([273.1, 273.15, 273.2, np.nan])[:, None].expand(-1, len(phenomena))
    expected = [[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0], [np.nan] * 4]
    np.testing.assert_array_equal(outcomes(weather, events[-4:]), expected)


def test_events_of_one_measure_share_a_phenomenon_and_its_flags():
    own = {
        "heat": {"column": "temperature_k", "above": 303},
        "great_heat": {"column": "temperature_k", "above": 308, "flag": "red"},
        "frost": {"column": "temperature_k", "below": 273.15},
        "precip_severe": {"column": "precip_mm", "at_least": 30, "flag": "red"},
        "freezing_drizzle": None,
    }
    phenomena, events = define(own, 6)
    names = [phenomena[event.phenomenon].name for event in events[-4:]]
    assert names == ["heat", "heat", "frost", "precip"] and len(events) == 10
    assert events[-2].title == "frost, < 0 °C"
    assert milder(phenomena, events)[-3].nonzero()[:, 0].tolist() == [6, 7]
    with pytest.raises(isotach.InputError, match="red is milder than yellow"):
        define(own | {"heat": {"column": "temperature_k", "above": 310}}, 6)


@pytest.mark.parametrize(("word", "statistic"), [("above", "max"), ("below", "min")])
def test_a_window_matches_a_rolling_extreme(word, statistic):
    random = np.random.default_rng(0)
    times = pd.date_range("2020-01-01", periods=300, freq="3h")
    gusts = pd.Series(random.exponential(size=300), times).mask(random.random(300) < 0.05)
    reports = pd.DataFrame({"station": "A", "time": times, "gust_ms": gusts.to_numpy()})
    phenomena, _ = define({"x": {"column": "gust_ms", word: 1, "hours": 12}}, 6)
    found = weather_at(reports, ["A"], to_seconds(times.values), 6, phenomena)[:, 0, -1]
    np.testing.assert_allclose(found, gusts.rolling(4).agg(statistic).shift(-2), 1e-6)


def test_temperature_alone_as_a_dataframe_learns_from_the_fields_values(
    daily_data, reports, tmp_path
):
    table = reports[["station", "time", "lat", "lon", "temperature_k"]]
    with pytest.raises(isotach.InputError, match="Name an event"):
        train_maptyping(daily_data(table), RunFolder(tmp_path), trainer={})
    limit = float(table.temperature_k.quantile(0.4))
    events = {"warm": {"column": "temperature_k", "above": limit, "hours": 6, "flag": "red"}}
    data = daily_data(table, events=events)
    scores = train_maptyping(data, RunFolder(tmp_path), trainer={"max_epochs": 3}, baselines=[])
    assert set(scores.event) == {"warm"}
    assert scores.query("model == 'soft_som' and metric == 'bss'").value.item() > 0.2
    assert pd.read_csv(tmp_path / "flags.csv").flag.tolist() == ["red"]

    # A uniform warming has no gradient, and a uniform rise of pressure does not count.
    fields = data.cases("train").fields
    features = MapFeatures(data.layout, "gradient", data.summary.by_value).fit(fields)
    higher, warmer = (features(fields + x[:, None, None]) - features(fields) for x in torch.eye(2))
    deviation = (fields[:, 1] - fields[:, 1].mean(0)).std()
    assert higher.abs().max() < 0.01
    np.testing.assert_allclose(warmer.norm(dim=1), data.grid.size**0.5 / deviation, 1e-3)


@pytest.mark.parametrize("experiment", ["maptyping", "region_types"])
def test_a_region_with_no_stations_gets_types_and_their_frequencies(
    experiment, station_files, tmp_path
):
    fields = isotach.open_fields(station_files / "daily.nc").isel(time=slice(400))
    fields.to_netcdf(file := tmp_path / "fields.nc")
    settings = f"data.path={file}", f"data.box={list(BOX)}", "model.rows=2", "model.columns=3"
    run("train", f"experiment={experiment}", *settings, f"out={tmp_path}/a")
    dates = pd.read_csv(tmp_path / "a/dates.csv", parse_dates=["time"])
    assert (dates.time == fields.time.values).all() and dates.type.nunique() == 6
    table = pd.read_csv(tmp_path / "a/frequencies.csv").set_index(["year", "season", "type"])
    for period, chosen in {
        ("all", "JJA"): dates.time.dt.month.between(6, 8),
        ("2002", "all"): dates.time.dt.year == 2002,
        ("2002", "DJF"): dates.time >= "2001-12-01",
    }.items():
        found = table.frequency.sort_index()[period]
        expected = dates.type[chosen].value_counts(normalize=True).reindex(found.index).fillna(0)
        np.testing.assert_allclose(found, expected, 1e-5)
    assert (tmp_path / "a/atlas.html").read_text("utf-8").count('class="type"') == 6
    run("predict", f"ckpt={tmp_path}/a", f"input={file}", f"out={tmp_path}/b")
    assert (tmp_path / "b/dates.csv").read_text() == (tmp_path / "a/dates.csv").read_text()


def test_a_test_period_too_short_for_any_skill_score_still_gets_its_report(daily_data, tmp_path):
    data = daily_data(val_from="2002-05-01", test_from="2002-08-22")
    scores = train_maptyping(data, RunFolder(tmp_path), trainer={"max_steps": 1}, baselines=[])
    assert set(scores.metric) == {"brier"} and (tmp_path / "report.html").exists()
