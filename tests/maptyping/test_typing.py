import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hydra import compose, initialize_config_dir
from samples import SHORT_TYPING, run, waves

import isotach
from isotach.cli.settings import CONF
from isotach.data.layout import Layout
from isotach.data.times import to_datetimes
from isotach.geo.gradient import gradient
from isotach.geo.grid import Grid
from isotach.maptyping.features import MapFeatures
from isotach.workflows.station_warnings import station_outlook


def fields_alone(folder):
    scores = pd.read_csv(folder / "scores.csv").query("lead_hours.isna()")
    return scores.set_index(["model", "event", "metric"]).value.sort_index()


def test_the_gradient_distance_follows_its_formula():
    data = waves(10, lat=np.arange(30, 50, 5), lon=np.arange(0, 25, 5))
    layout = Layout.of(data)
    fields = torch.tensor(layout.stack(data, np.float64))
    g = np.stack(gradient(fields, layout.grid), 1)
    length = np.linalg.norm(g, axis=1, keepdims=True)
    median = np.quantile(length, 0.5, axis=(0, 1, 3, 4), keepdims=True, method="lower")
    expected = g / length * np.log(1 + length / median) * layout.grid.area_weights().sqrt().numpy()
    features = MapFeatures(layout, "gradient").fit(fields)
    np.testing.assert_allclose(features(fields + 500), expected.reshape(10, -1), atol=1e-5)


def test_scores_follow_from_the_probabilities(typed, station_files):
    reports = pd.read_parquet(station_files / "reports.parquet")
    reports = reports[reports.time.dt.hour % 12 == 0].assign(
        outcome=lambda r: r.visibility_m <= 1609.344
    )
    forecast = pd.read_csv(typed / "probabilities.csv", parse_dates=["time"])
    test = forecast.query("event == 'visibility_subsevere'").merge(reports, on=["time", "station"])
    past = reports[reports.time < test.time.min()]
    climatology = past.groupby(["station", past.time.dt.month]).outcome.mean()
    reference = climatology[list(zip(test.station, test.time.dt.month, strict=True))].to_numpy()
    own, theirs = (((p - test.outcome) ** 2).mean() for p in (test.probability, reference))
    scores = fields_alone(typed).loc[typed.name, "visibility_subsevere"]
    assert scores["brier"] == pytest.approx(own, rel=1e-4)
    assert scores["bss"] == pytest.approx(1 - own / theirs, abs=1e-4)
    flags = pd.read_csv(typed / "flags.csv", index_col="event").loc["visibility_subsevere"]
    raised = test.probability >= flags.threshold
    assert flags.hit_rate == pytest.approx(raised[test.outcome].mean(), abs=0.01)
    assert flags.false_alarm_ratio == pytest.approx(1 - test.outcome[raised].mean(), abs=0.01)


@pytest.mark.parametrize("name", ["soft_som", "batch_som"])
def test_the_types_have_skill(name, typed_runs, station_data, tmp_path):
    if name == "batch_som":  # its frequencies need more cases than one month of this record has
        settings = "model=batch_som", "model.by_month=false", "baselines=[]", f"out={tmp_path}"
        run("train", *SHORT_TYPING, *station_data, *settings)
    scores = fields_alone(tmp_path if name == "batch_som" else typed_runs(name))
    assert scores[name, "precip_wet", "bss"] > {"soft_som": 0.2, "batch_som": 0.03}[name]


def test_rare_events_get_no_skill_score(station_data, tmp_path):
    settings = "model=batch_som", "baselines=[]", "data.test_from=2002-08-15", f"out={tmp_path}"
    run("train", *SHORT_TYPING, *station_data, *settings)
    cases = pd.read_csv(tmp_path / "flags.csv", index_col="event").events
    scores = pd.read_csv(tmp_path / "scores.csv").query("metric == 'bss'")
    assert (cases < 10).any() and (cases.index.isin(scores.event) == (cases >= 10)).all()
    assert "Too rare to score" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_checkpoint_repeats_its_scores(typed, station_data, tmp_path):
    run(
        "evaluate", *SHORT_TYPING, *station_data, f"ckpt={typed}", "baselines=[]", f"out={tmp_path}"
    )
    for name in ("probabilities.csv", "flags.csv", "types.csv"):
        assert (tmp_path / name).read_text() == (typed / name).read_text()


def test_station_statistics_are_those_of_the_three_types_past_cases(typed, station_files):
    model = isotach.load(typed)
    outlook = station_outlook(model, isotach.open_fields(station_files / "run.nc"))
    reports = pd.read_parquet(station_files / "reports.parquet").set_index(["station", "time"])
    checked = 0
    for lead in (0, 4, 8):
        slot, valid = int(model.slot_of[2, 1]), outlook.warnings.time.unique()[lead]
        past = [outlook.past_cases(lead, slot, number) for number in outlook.types[lead, slot]]
        dates = pd.DatetimeIndex(to_datetimes(model.archive.times[torch.cat(past)]))
        assert (dates.hour == valid.hour).all() and (abs(dates.month - valid.month) <= 1).all()
        values = reports.visibility_m["S03"][dates]
        row = outlook.warnings.query(
            "time == @valid and station == 'S03' and phenomenon == 'visibility'"
        )
        found = row[["count", "minimum", "maximum", "mean", "frequency_severe"]].to_numpy(float)[0]
        expected = [
            len(values),
            values.min(),
            values.max(),
            values.mean(),
            (values <= 804.672).mean(),
        ]
        np.testing.assert_allclose(found, expected, 1e-5)
        if model.name == "batch_som" and len(values):
            assert row.probability_severe.item() == pytest.approx(expected[-1])
        checked += len(values)
    assert checked


def test_a_run_on_another_grid_gives_the_same_probabilities(typed, station_files):
    model, fields = isotach.load(typed), isotach.open_fields(station_files / "run.nc").load()
    finer = fields.interp(lat=np.linspace(*fields.lat.values[[0, -1]], 47))
    lat, lon = (axis.variable for axis in xr.broadcast(finer.lat, finer.lon))
    projected = finer.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    projected = projected.assign_coords(lat=(("y", "x"), lat.values), lon=(("y", "x"), lon.values))
    expected = station_outlook(model, fields).probabilities
    for other in (finer, projected):
        torch.testing.assert_close(
            station_outlook(model, other).probabilities, expected, atol=1e-3, rtol=0
        )


def test_bad_values_are_refused_before_interpolation_hides_them(typed_runs, station_files):
    model = isotach.load(typed_runs("batch_som"))
    fields = isotach.open_fields(station_files / "run.nc").load()
    with pytest.raises(isotach.InputError, match="likely hPa"):
        station_outlook(model, fields.assign(msl=fields.msl.copy(data=fields.msl / 100)))
    grid = model.summary.layout.grid
    place = {"lat": grid.lat[3], "lon": fields.lon.sel(lon=grid.lon[8], method="nearest")}
    fields.msl.loc[{"time": fields.time[2]} | place] = -9999
    with pytest.raises(isotach.InputError, match=f"msl is -9999 Pa.*latitude {grid.lat[3]:g}"):
        station_outlook(model, fields)


def test_warnings_flag_by_the_thresholds_and_mark_untrained_hours(typed, predicted):
    warnings = pd.read_csv(predicted / "warnings.csv", parse_dates=["time"])
    assert warnings.lead_hours.unique().tolist() == list(range(0, 55, 3))
    assert (warnings.trained_hour == (warnings.time.dt.hour % 12 == 0)).all()
    assert "'=<script>alert(1)</script>" in set(warnings.name)
    limits = pd.read_csv(typed / "flags.csv", index_col="event").threshold
    fog = warnings.query("phenomenon == 'visibility'")
    raised = [fog[f"probability_{k}"] >= limits[f"visibility_{k}"] for k in ("severe", "subsevere")]
    assert (fog.flag == np.select(raised, ["red", "yellow"], "none")).all()
    assert (
        warnings.flag.nunique() > 1 and (fog.probability_severe <= fog.probability_subsevere).all()
    )
    assert ((fog.observed_flag != "none") == (fog.observed <= 1609.344)).all()


def test_the_test_period_does_not_reach_the_model(station_files, station_data, tmp_path, device):
    reports = pd.read_parquet(station_files / "reports.parquet")
    reports.loc[reports.time >= "2002-07-02", ["visibility_m", "precip_mm"]] = 30
    reports.to_parquet(tmp_path / "changed.parquet")
    short = "trainer.max_steps=5", "baselines=[]", "data.test_from=2002-07-01", "model.rows=2"
    short += ("data.report_ages=[6]",)
    for name, folder in (("reports", station_files), ("changed", tmp_path)):
        settings = f"data.observations={folder}/{name}.parquet", f"trainer.accelerator={device}"
        run("train", *SHORT_TYPING, *station_data, *short, *settings, f"out={tmp_path}/{name}")
    states = [isotach.load(tmp_path / name).state_dict() for name in ("reports", "changed")]
    torch.testing.assert_close(*states, equal_nan=True)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("data.box=[20,30,100,150]", "None of the 12 stations"),
        ("data.val_from=2001-10-01", "has no October, November, December"),
        ("data.precip_hours=4", "Totals of 3 h do not add up"),
        ("data.path=null", "needs data.path"),
        ("data.report_ages=[0]", "from 1 to 72"),
        ("data.by_value=[rh]", "Available: msl, gh"),
        ("+data.events.frost={column:temperature_k,below:0}", "never happens.*Check the units"),
        ("+data.events.gale={column:gust_ms,above:20}", "no report of gust_ms"),
        ("+data.events.x={column:ozone,above:20}", "no column ozone"),
        ("+data.events.x={column:gust_ms}", "exactly one of above"),
        ("+data.events.x={column:gust_ms,above:9,flag:blue}", "Available: yellow, red"),
        ("baselines=[oracle]", "Available: gradient_som"),
        ("domain=narnia", "Available: mackenzie_valley"),
    ],
)
def test_mistakes_are_named_before_training(station_data, tmp_path, setting, cause):
    with pytest.raises(SystemExit, match=cause):
        run("train", *SHORT_TYPING, *station_data, setting, f"out={tmp_path}/run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", [file.stem for file in (CONF / "domain").iterdir()])
def test_each_preset_is_about_a_million_square_km(name):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        south, north, west, east = compose(
            "train", ["experiment=maptyping", f"domain={name}"]
        ).data.box
    area = Grid(np.linspace(south, north, 99), np.linspace(west, east, 99)).cell_areas.sum()
    assert area == pytest.approx(1e6, rel=0.15)
