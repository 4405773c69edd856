import numpy as np
import pytest
import torch

from isotach.scores.gridded import crps_of_errors, rank_histogram
from isotach.scores.intervals import estimate
from isotach.scores.scorer import Scorer


@pytest.fixture
def weights():
    weights = torch.rand(5, 6, dtype=torch.float64)
    return weights / weights.mean()


@pytest.mark.parametrize("members", [2, 7])
def test_crps_matches_the_sum_over_pairs(members, weights):
    ensemble, truth = torch.randn(members, 3, 5, 6).double(), torch.randn(3, 5, 6).double()
    pairs = (ensemble - ensemble[:, None]).abs().sum((0, 1)) / (2 * members * (members - 1))
    expected = (((ensemble - truth).abs().mean(0) - pairs) * weights).mean((1, 2))
    torch.testing.assert_close(crps_of_errors(ensemble - truth, weights=weights), expected)


def test_crps_of_a_few_members_is_that_of_their_gaussian():
    crps = crps_of_errors(torch.randn(4, 300, 300) - torch.zeros(300, 300), weights=torch.ones(1))
    assert crps == pytest.approx((2**0.5 - 1) / np.pi**0.5, rel=0.02)


def test_rank_histogram_weighs_by_area(weights):
    ensemble = torch.arange(3.0).view(3, 1, 1).expand(3, 5, 6)
    truth = torch.full((5, 6), 0.5).index_fill(0, torch.tensor(0), 9)
    top = weights[0].sum() / 30
    expected = torch.tensor([0, 1 - top, 0, top])
    torch.testing.assert_close(rank_histogram(ensemble, truth, weights=weights), expected)


def test_intervals_cover_the_mean_of_correlated_series():
    noise = np.random.default_rng(0).normal(size=(403, 300))
    series = noise[3:] + noise[2:-1] + noise[1:-2] + noise[:-3]
    value, low, high = estimate(np.positive, series)[:3]
    np.testing.assert_allclose(value, series.mean(0))
    assert 0.87 < ((low < 0) & (high > 0)).mean() < 0.98  # resampling single cases gives 0.67


@pytest.mark.parametrize("times", [[7], [7, 3, 7]])
def test_cases_come_in_order_and_count_once(times):
    scorer = Scorer([])
    for time in times:
        scorer.keep("own", [time], {"error": torch.tensor([[2.0 * time]])})
    assert scorer.stacked("own")["error"].tolist() == [[2 * time] for time in sorted(set(times))]
