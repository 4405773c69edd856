import numpy as np
import pytest
import scores.categorical
import scores.spatial
import torch
import xarray as xr
from scipy.stats import wasserstein_distance

from isotach.scores import rain
from isotach.scores.score import Forecasts
from isotach.scores.scorer import Scorer


def showers(members=5):
    return (torch.randn(members + 1, 6, 1, 14, 17) + torch.randn(6, 1, 14, 17)).clamp(min=0) ** 2


def scored(which, batch):
    scorer = Scorer(which)
    scorer.add(None, list(range(6)), batch)
    return {row["metric"]: row["value"] for row in scorer.rows(None, ["rain"], ["mm"])}


@pytest.mark.parametrize("members", [1, 2, 30])
def test_the_energy_score_is_its_dense_formula(members):
    fields, weights = showers(members) + 1e3, torch.rand(14, 1)
    x, w = fields.double().numpy(), (weights / weights.mean()).double().numpy()
    norms = np.sqrt(((x[:, None] - x) ** 2 * w).mean((-2, -1)))
    expected = norms[0, 1:].mean(0) - norms[1:, 1:].sum((0, 1)) / max(
        2 * members * (members - 1), 1
    )
    ours = scored([rain.ENERGY], Forecasts(fields[1:], fields[0], weights))
    assert ours["energy"] == pytest.approx(expected.mean(), rel=1e-4)


def test_the_scores_at_a_threshold_are_those_of_the_scores_library():
    fields = showers(1)
    ours = scored(rain.EVENT_SCORES, rain.exceeding(fields[1:], fields[0], torch.ones(14, 17), 1.5))
    observed, forecast = (xr.DataArray(x[:, 0].numpy(), dims=["case", "y", "x"]) for x in fields)
    settings = {"event_threshold": 1.5, "window_size": (9, 9), "spatial_dims": ("y", "x")}
    assert ours["fss"] == pytest.approx(
        float(scores.spatial.fss_2d(forecast, observed, **settings)), rel=1e-5
    )
    table = scores.categorical.BinaryContingencyManager(forecast > 1.5, observed > 1.5)
    assert ours["frequency_bias"] == pytest.approx(float(table.frequency_bias()), rel=1e-5)
    assert ours["brier"] == pytest.approx(1 - float(table.accuracy()), rel=1e-5)


def test_the_distance_between_histograms_is_that_between_their_values():
    first, second = torch.rand(2, 1, 1, 60, 60)
    shares = (rain.histogram(x, torch.ones(60, 1)).numpy() for x in (first**3, second))
    expected = wasserstein_distance((first**3).flatten(), second.flatten())
    assert rain.wasserstein(*shares).item() == pytest.approx(expected, abs=1 / rain.BINS)
