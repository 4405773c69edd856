import numpy as np
import pytest
import torch
from samples import run, score
from scipy.integrate import solve_ivp

import isotach
from isotach.forecast.lorenz96 import runge_kutta


def test_a_step_follows_the_equations():
    def tendency(_, x):
        return [(x[(k + 1) % 40] - x[k - 2]) * x[k - 1] - x[k] + 8 for k in range(40)]

    x = 3 * torch.randn(40).double()
    exact = solve_ivp(tendency, (0, 0.05), x.numpy(), rtol=1e-9).y[:, -1]
    np.testing.assert_allclose(runge_kutta(x), exact, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "published"), {"enkf": 0.22, "denkf": 0.18, "etkf": 0.18, "letkf": 0.22}.items()
)
def test_the_scores_of_dapper(name, published, tmp_path):
    run("evaluate", f"experiment=lorenz96_{name}", "cycles=1600", f"out={tmp_path}")
    assert score(tmp_path, metric="rmse", stage="analysis") == pytest.approx(published, abs=0.02)


def test_3dvar_has_the_score_of_dapper(tmp_path):
    run("evaluate", "experiment=lorenz96_3dvar", "cycles=900", "spin_up=50", f"out={tmp_path}")
    assert score(tmp_path, metric="rmse", stage="analysis") == pytest.approx(0.41, abs=0.02)


def test_the_forcing_is_learned_from_observations_alone(tmp_path):
    short = "trainer.max_steps=100", "learning.model_learning_rate=0.1", "cycles=20", "spin_up=10"
    run("train", "experiment=lorenz96_forcing", *short, f"out={tmp_path}")
    assert isotach.load(tmp_path).forcing.item() == pytest.approx(8, rel=0.03)
