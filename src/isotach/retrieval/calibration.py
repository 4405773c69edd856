"""Fit an ensemble's spread to the errors of validation. Fields are (sample, target, y, x)."""

import torch
from torch import Tensor

from isotach.retrieval.model import channel_means
from isotach.scores.spectra import CosineTransform

ROUNDS = 8


def fit_shrinkage(
    transform: CosineTransform, output: Tensor, truth: Tensor, *, prior: float, prior_count: int
) -> Tensor:
    """The least-squares factor from `output` to `truth` in each band, (target, ring).

    A field has few large waves, so there the factor stays near `prior`, which weighs as much as
    `prior_count` coefficients.
    """
    bands = transform.bands()
    own, both, apart = (
        transform.power(x).mean(0) @ bands for x in (output, output + truth, output - truth)
    )
    member_of = (bands > 0).float()
    count = len(output) * transform.counts.float() @ member_of
    slope = ((both - apart) / 4 / own).nan_to_num(1, 1, 1).clamp(0, 1 + prior / 2)
    return (prior + (slope - prior) * count / (count + prior_count)) @ member_of.T


def fit_size_exponent(errors: Tensor, log_size: Tensor, unknown: Tensor) -> Tensor:
    """The b for which errors of a size proportional to σᵇ are likeliest, (target, 1, 1)."""
    exponents = torch.linspace(0, 1.5, 16, device=errors.device)
    negative_log_likelihoods = [
        channel_means(errors.abs() / (b * log_size).exp(), unknown).log()
        + b * channel_means(log_size, unknown)
        for b in exponents
    ]
    return exponents[torch.stack(negative_log_likelihoods).argmin(0)][:, None, None]


def fit_gains(
    transform: CosineTransform, white: Tensor, sizes: Tensor, errors: Tensor, gains: Tensor
) -> Tensor:
    """Gains by ring with which sizes · filter(white) has the errors' power in every band.

    `white` has members first. Equal power at all scales makes the spread equal the error.
    """
    bands = transform.bands()
    wanted = transform.power(errors).mean(0) @ bands
    for _ in range(ROUNDS):  # multiplying by the sizes mixes neighbouring scales
        power = transform.power(sizes * transform.filter(white, gains)).mean((0, 1)) @ bands
        gains = gains * ((wanted / power.clamp(min=1e-30)).sqrt() @ (bands > 0).float().T)
    return gains


def missing_spread(transform: CosineTransform, errors: Tensor) -> Tensor:
    """The error of the mean over the spread in each band, (target, ring), from members' errors."""
    bands, count, mean = transform.bands(), len(errors), errors.mean(0)
    variance = transform.power(errors - mean).mean((0, 1)) @ bands * count / (count - 1)
    squared = transform.power(mean).mean(0) @ bands - variance / count  # of a very large ensemble
    return (squared / variance).nan_to_num(1, 1, 1).clamp(1 / 4, 4).sqrt() @ (bands > 0).float().T
