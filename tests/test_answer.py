import numpy as np
import pytest

from isotach.report.answer import answer
from isotach.report.page import Cell, Report, Table
from isotach.report.tables import pivot
from isotach.report.terminal import print_tables
from isotach.scores.table import scores_table

WOBBLE = np.random.default_rng(0).normal(size=(2, 1000))


def row(model, variable, value, own_noise=0.0, **keys):
    """All rows share a large error of sampling, which only a paired test sees through."""
    resamples = value + 30 * WOBBLE[0] + own_noise * WOBBLE[1]
    cells = {"value": value, "low": np.nan, "high": np.nan, "resamples": resamples}
    names = {"model": model, "baseline": model != "unet", "variable": variable, "units": "Pa"}
    return names | {"metric": "rmse", "stage": "forecast", "lead_hours": 24} | keys | cells


@pytest.mark.parametrize(
    ("value", "noise", "words"),
    [
        (
            80,
            0,
            "20% better than the strongest baseline, climatology (100.0 Pa); the difference is sig",
        ),
        (80, 50, "the difference is not significant"),
        (
            110,
            0,
            "10% worse than the strongest baseline, climatology (100.0 Pa); the difference is sig",
        ),
        (80, np.nan, "too few cases"),
    ],
)
def test_the_margin_is_over_the_strongest_baseline_and_is_tested_in_pairs(value, noise, words):
    rows = [row("unet", "msl", 1, lead_hours=6), row("unet", "msl", value, noise)]
    rows += [row("persistence", "msl", 200), row("climatology", "msl", 100)]
    first, second = answer(scores_table(rows), ["era5.nc"])
    assert "era5.nc" in first and "RMSE at 24 h" in second and words in second


def test_a_variable_that_loses_is_named():
    rows = [row("unet", "msl", 80), row("unet", "sp", 120)]
    rows += [row("persistence", name, 100) for name in ("msl", "sp")]
    assert answer(scores_table(rows), [])[-1] == (
        "It beats the strongest baseline for 1 of 2 variables, significantly for 1, but not for sp."
    )


def test_the_lead_at_which_a_forecast_loses_its_skill_is_stated():
    errors = {24: 50, 48: 99, 72: 101, 96: 110}
    rows = [row("unet", "msl", value, lead_hours=lead) for lead, value in errors.items()]
    rows += [row("climatology", "msl", 100, lead_hours=lead) for lead in errors]
    assert answer(scores_table(rows), [])[-1] == "By 72 h it is no better than climatology."


def test_each_stage_has_its_own_best_and_baselines_are_marked():
    rows = [row("unet", "msl", 1, stage="+6 h"), row("no_model", "msl", 2, stage="+6 h")]
    rows += [row("unet", "msl", 4, stage="+12 h"), row("no_model", "msl", 3, stage="+12 h")]
    table = pivot("", scores_table(rows), ["model", "stage"], "metric")
    assert [line[2].best for line in table.rows] == [True, False, False, True]
    assert [line[0].interval for line in table.rows] == ["", "baseline"] * 2


def test_a_wide_table_is_printed_in_parts_with_whole_numbers(capsys):
    values = [f"{k}.125" for k in range(1000, 1060)]
    header = ["model", *(f"analysis gh_{k} RMSE (m)" for k in range(60))]
    table = Table("wide", header, [[Cell("unet+enkf"), *map(Cell, values)]])
    print_tables(Report("", False, {}, tables=[table]))
    lines = [x.split() for x in capsys.readouterr().out.splitlines() if "unet+enkf" in x]
    assert len(lines) > 1 and [x for line in lines for x in line[1:]] == values
