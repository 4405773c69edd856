import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from isotach.scores.events import Contingency, reliability


@pytest.fixture
def calibrated():
    random = np.random.default_rng(0)
    probability = random.beta(1, 4, 20_000).round(2)
    return probability, (random.random(20_000) < probability).astype(float)


def test_roc_area_is_the_rank_statistic(calibrated):
    said, seen = calibrated
    expected = (
        mannwhitneyu(said[seen == 1], said[seen == 0]).statistic / seen.sum() / (1 - seen).sum()
    )
    assert Contingency.of(said, seen).roc_area() == pytest.approx(expected)


def test_the_threshold_has_the_best_critical_success_index(calibrated):
    said, seen = calibrated
    best = max(
        np.unique(said), key=lambda t: seen[said >= t].sum() / ((said >= t) | (seen == 1)).sum()
    )
    assert Contingency.of(np.append(said, 0.9), np.append(seen, np.nan)).best_threshold() == best


def test_calibrated_probabilities_lie_on_the_diagonal(calibrated):
    np.testing.assert_allclose(*reliability(*calibrated)[:2], atol=0.06)
