"""Scores for patchy fields such as rain, where a pointwise error rewards a blur.

Members are (member, case, variable, y, x). Each function gives terms of (case, variable, ...),
whose means over the cases go into the formula beside it.
"""

import numpy as np
import torch
from torch import Tensor

from isotach.scores.score import Forecasts, Score, squared

WINDOW = 9  # pixels a side, of the neighbourhood in which fractions are compared
BINS = 256  # across the training range


def energy(batch: Forecasts) -> Tensor:
    """The fair energy score (Gneiting and Raftery 2007), the CRPS of whole fields.

    It is mean ‖eᵢ‖ − Σ ‖eᵢ − eⱼ‖ / (2 N (N − 1)), where ‖·‖ is the root of the mean square.
    """
    count, pixels = len(batch.members), batch.observed[0, 0].numel()
    errors = (batch.errors * (batch.weights / pixels).sqrt()).flatten(-2).movedim(0, 2)
    # Departures from the mean keep their differences in float32, however large the error is.
    spread = errors - errors.mean(2, keepdim=True)
    apart = torch.cdist(spread, spread).triu(1).sum((2, 3))
    return errors.norm(dim=3).mean(2) - apart / max(count * (count - 1), 1)


ENERGY = Score("energy", energy)
# Of the members' share above a threshold, against 1 or 0, the squared error is Brier's score.
BRIER = Score("brier", squared, units="1")


def _forecast_share(batch: Forecasts) -> Tensor:
    return batch.average(batch.mean)


def _observed_share(batch: Forecasts) -> Tensor:
    return batch.average(batch.observed)


def _window_means(fields: Tensor, side: int) -> Tensor:
    return fields.unfold(-2, side, 1).sum(-1).unfold(-1, side, 1).sum(-1) / side**2


def _fractions(batch: Forecasts) -> tuple[Tensor, Tensor, Tensor]:
    """In every window that lies within the field, and the weight of its middle."""
    side = min(WINDOW, *batch.observed.shape[-2:])
    forecast, observed = (_window_means(x, side) for x in (batch.mean, batch.observed))
    middles = batch.weights.expand_as(batch.observed)[..., side // 2 :, side // 2 :]
    return forecast, observed, middles[..., : forecast.shape[-2], : forecast.shape[-1]]


def _fractions_shared(batch: Forecasts) -> Tensor:
    forecast, observed, weights = _fractions(batch)
    return (2 * forecast * observed * weights).mean((-2, -1))


def _fractions_squared(batch: Forecasts) -> Tensor:
    forecast, observed, weights = _fractions(batch)
    return ((forecast.square() + observed.square()) * weights).mean((-2, -1))


# The fractions skill score (Roberts and Lean 2008) is 1 − Σ (f − o)² / Σ (f² + o²).
EVENT_SCORES = (
    BRIER,
    Score(
        "fss", _fractions_shared, _fractions_squared, formula=np.divide, best="highest", units="1"
    ),
    Score(
        "frequency_bias", _forecast_share, _observed_share, formula=np.divide, best=1.0, units="1"
    ),
)


def exceeding(members: Tensor, observed: Tensor, weights: Tensor, threshold: float) -> Forecasts:
    """What `EVENT_SCORES` take."""
    outcome = (observed > threshold).float().where(observed.isfinite(), torch.nan)
    return Forecasts((members > threshold).float(), outcome, weights)


def histogram(unit_fields: Tensor, weights: Tensor) -> Tensor:
    """The share of the area in each bin, of fields scaled to [0, 1]. The end bins are open."""
    bins = (BINS * unit_fields).floor().clamp(0, BINS - 1).long().flatten(-2)
    shares = weights.expand_as(unit_fields).flatten(-2)
    shares = shares / shares.sum(-1, keepdim=True).clamp(min=1e-12)
    return shares.new_zeros(*bins.shape[:-1], BINS).scatter_add_(-1, bins, shares)


def wasserstein(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far the values of one histogram must move, on average, to become the other's."""
    return abs((first - second).cumsum(-1)).mean(-1)
