import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml
from samples import run, score, waves
from scipy import stats

from isotach.scores.score import FIELD_SCORES
from isotach.scores.scorer import Scorer
from isotach.scores.table import scores_table
from isotach.workflows.compare import compare
from isotach.workflows.run_folder import RunFolder

WEATHER = np.random.default_rng(0).lognormal(size=(100, 1))  # how hard each case is, for everyone


def field_rows(terms, **keys):
    scorer = Scorer(FIELD_SCORES)
    scorer.keep("own", range(100), {name: torch.tensor(x) for name, x in terms.items()})
    return scorer.rows("own", **keys)


def fake_run(folder, factor, test="same", model="unet", **settings):
    noise = np.random.default_rng(list(folder.name.encode())).normal(0, 0.01, (100, 1))
    noise -= np.average(noise, weights=WEATHER)
    keys = {"labels": ["msl"], "units": ["Pa"], "stage": "forecast", "lead_hours": 6}
    own = {"squared": (factor + noise) * WEATHER, "acc": 1 / (factor + 0 * noise)}
    rows = [*field_rows(own, **keys, model=model, baseline=False)]
    rows += field_rows({"squared": 9 * WEATHER}, **keys, model="persistence", baseline=True)
    run = RunFolder(folder, yaml.safe_dump({"out": str(folder), "fixed": 1} | settings))
    run.start({}, {"scored": test})
    run.write_scores(scores_table(rows))


def test_seeds_are_pooled_and_only_differing_settings_are_shown(tmp_path):
    for seed, factor in enumerate([1.0, 1.1, 1.3]):
        fake_run(tmp_path / f"a{seed}", factor, seed=seed, rate=1)
    fake_run(tmp_path / "b", 4, seed=0, rate=2)
    (comparison,) = compare([tmp_path], metrics=["rmse", "acc"])
    table = comparison.table()
    assert table.header == ["model", "rate", "seeds", "msl RMSE 6 h (Pa)", "msl ACC 6 h"]
    assert [[cell.text for cell in row[:3]] for row in table.rows] == [
        ["unet", "1", "3"],
        ["unet", "2", "1"],
        ["persistence", "", "1"],
    ]
    assert [[cell.best for cell in row[3:]] for row in table.rows] == [
        [True] * 2,
        [False] * 2,
        [False] * 2,
    ]
    values = [score(tmp_path / f"a{seed}", model="unet", metric="rmse") for seed in range(3)]
    expected = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert comparison.scores.loc[0, ["low", "high"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("factor", "significant"), [(1.02, True), (1.0005, False)])
def test_a_small_but_steady_lead_is_significant_because_cases_are_paired(
    factor, significant, tmp_path
):
    fake_run(tmp_path / "a", 1, rate=1)
    fake_run(tmp_path / "b", factor, rate=2)
    scores = compare([tmp_path])[0].scores.query("metric == 'rmse' and not baseline")
    assert scores.low.max() < scores.high.min()
    assert (scores.p_value.min() < 0.05) == significant
    best, second = compare([tmp_path])[0].answer()
    assert best.endswith("of unet rate=1.") and "of unet rate=2" in second
    assert second.endswith("the lead is significant.") == significant


def test_other_test_data_is_ranked_apart_and_text_stays_text(tmp_path, capsys):
    name = r"=a_b & <i>|\x"
    fake_run(tmp_path / "runs/a", 1, model=name)
    fake_run(tmp_path / "runs/b", 2, test="other")
    run("compare", tmp_path / "runs", "format=latex", f"out={tmp_path}")
    assert (
        r"=a\_b \& \textless{}i\textgreater{}\textbar{}\textbackslash{}x" in capsys.readouterr().out
    )
    table = pd.read_csv(tmp_path / "comparison.csv").query("metric == 'rmse' and not baseline")
    assert table.best.tolist() == [True, True] and table.model.iloc[0] == f"'{name}"
    assert "&lt;i&gt;" in (tmp_path / "comparison.html").read_text("utf-8")
    assert r"\<i\>\|" in (tmp_path / "comparison.md").read_text("utf-8")
    with pytest.raises(SystemExit, match="No run with a scores"):
        run("compare", tmp_path / "runs/a/unfinished")


def test_someone_elses_forecast_gets_a_row(trained, waves_file, tmp_path):
    """As WeatherBench 2 lays it out, in hPa, on a finer grid, and off by 1 hPa for each 12 h."""
    fine, leads = waves(), pd.to_timedelta([0, 12, 24], unit="h")
    fine = fine.interp(lon=np.arange(0, 346, 7.5)).interp(lat=np.linspace(-90, 90, 25))
    runs = [fine.shift(time=-2 * k) + xr.Dataset({"msl": 100 * k, "air": 0}) for k in range(3)]
    stored = xr.concat(runs, pd.Index(leads, name="prediction_timedelta")).fillna(0)
    stored["mean_sea_level_pressure"] = (stored.msl / 100).assign_attrs(units="hPa")
    stored["air"].attrs["units"] = "K"
    stored = stored.drop_vars("msl").rename(lat="latitude", lon="longitude")
    stored.to_zarr(tmp_path / "ifs.zarr", consolidated=False)
    data = f"data.path={waves_file}", "data.val_from=2020-01-13", "data.test_from=2020-01-16"
    run("evaluate", f"forecast={tmp_path}/ifs.zarr", *data, f"out={tmp_path}/ifs")
    errors = [
        score(tmp_path / "ifs", model="ifs", variable="msl", metric="rmse", lead_hours=h)
        for h in (12, 24)
    ]
    assert errors == pytest.approx([100, 200], rel=1e-3)
    (comparison,) = compare([trained, tmp_path / "ifs"])
    assert {"unet", "ifs", "persistence"} <= set(comparison.scores.model)

    stored.isel(time=slice(0, None, 2)).to_netcdf(tmp_path / "half.nc")
    run(
        "evaluate", f"forecast={tmp_path}/half.nc", f"ckpt={trained}", *data, f"out={tmp_path}/both"
    )
    assert set(pd.read_csv(tmp_path / "both/scores.csv").model) == {
        "unet",
        "half",
        "persistence",
        "climatology",
    }
    prints = [
        json.loads((k / "provenance.json").read_text())["fingerprints"]
        for k in (trained, tmp_path / "both")
    ]
    assert prints[0]["scored"] != prints[1]["scored"]


def test_a_heading_names_the_job_and_its_file_and_rows_lead_to_their_runs(trained, tmp_path):
    (comparison,) = compare([trained], tmp_path / "table")
    assert comparison.title == "Forecasts on waves.nc: 1 run"
    own, *baselines = (row[0] for row in comparison.table().rows)
    assert (tmp_path / "table" / own.link).samefile(trained / "report.html")
    assert not own.interval and {x.interval for x in baselines} == {"baseline"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_wide_table_compiles_within_the_page(trained, tmp_path):
    fake_run(tmp_path / "odd", 1, model=r"[a_b & 100% ≥ #1 ~\x")
    compare([trained, tmp_path / "odd"], tmp_path, metrics=["rmse", "acc"])
    body = r"\begin{document}Table \ref{tab:comparison1}.\input{comparison}\end{document}"
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(start + body)
    for _ in range(2):
        command = "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"
        log = subprocess.check_output(command, cwd=tmp_path).decode(errors="replace")
    assert "Overfull" not in log and "undefined" not in log and "too large" not in log
    assert (tmp_path / "comparison.tex").read_text("utf-8").count("continued") > 2
