import math

import pytest
import torch

from isotach.retrieval.calibration import fit_gains, fit_size_exponent
from isotach.retrieval.samplers import ancestral, linear_schedule, multistep
from isotach.scores.spectra import CosineTransform

MEAN, STD = 0.3, 0.5


def posterior(x, signal):
    """E[x₀ | x] and E[ε | x] for Gaussian data, where x = signal · x₀ + noise · ε."""
    noise = math.sqrt(1 - signal**2)
    surprise = (x - signal * MEAN) / (signal**2 * STD**2 + noise**2)
    return MEAN + signal * STD**2 * surprise, noise * surprise


def test_the_ancestral_sampler_draws_a_known_gaussian(device):
    def predict_noise(x, gamma):
        return posterior(x, gamma**0.5)[1]

    drawn = ancestral(predict_noise, torch.randn(20_000, device=device), linear_schedule(), limit=9)
    assert [drawn.mean().item(), drawn.std().item()] == pytest.approx([MEAN, STD], abs=0.012)


def test_the_multistep_sampler_is_of_second_order_and_calls_once_a_step(device):
    calls = []

    def velocity(x, angle):
        calls.append(angle)
        clean, noise = posterior(x, math.cos(angle))
        return math.cos(angle) * noise - math.sin(angle) * clean

    noise = torch.linspace(-2, 2, 9, dtype=torch.float64, device=device)
    errors = [(multistep(velocity, noise, n) - MEAN - STD * noise).abs().max() for n in (9, 40, 80)]
    assert errors[0] < 0.04 and 3 < errors[1] / errors[2] < 5 and len(calls) == 129


def test_calibration_finds_a_known_size_and_spectrum():
    transform = CosineTransform((16, 16))
    log_size = torch.randn(600, 1, 1, 1).expand(-1, 1, 16, 16) / 2
    truth = torch.where(torch.arange(17) > 9, 0.5, 2.0)[None]
    errors = (0.6 * log_size).exp() * transform.filter(torch.randn(600, 1, 16, 16), truth)
    exponent = fit_size_exponent(errors, log_size, torch.ones_like(errors, dtype=bool))
    assert exponent.item() == pytest.approx(0.6)
    white = torch.randn(2, 600, 1, 16, 16)
    gains = fit_gains(transform, white, (exponent * log_size).exp(), errors, torch.ones(1, 17))
    torch.testing.assert_close(gains, truth, rtol=0.1, atol=0)
