"""What a forecast model is trained on. Errors are (member, batch, step, channel, lat, lon)."""

import torch
from torch import Tensor

from isotach.precision import exact_float32

GROWTH = 0.75  # errors grow as about this power of the lead
STRAY = 5  # times the better member's mean error along the row
FLOOR = 0.05  # of a variable's change in one step; no smaller error is worth more weight


def rmse(errors: Tensor, weights: Tensor, leads: Tensor) -> Tensor:
    """Of the first member, by channel. `weights` sum to one over the batch and the grid.

    Each case has its own root, or the few that are shown a short history would outweigh the rest.
    """
    squares = (errors[0].square() * weights).sum((3, 4)) / leads[..., None] ** (2 * GROWTH)
    return (squares * weights.sum((3, 4)) + 1e-12).sqrt().sum(0).mean(0)


def fair_crps(errors: Tensor, weights: Tensor, leads: Tensor, reward: float = 1.0) -> Tensor:
    """Of two members, by channel: (|e₁| + |e₂| − |e₁ − e₂|) / 2, with `reward` on the last term.

    A reward would pay for a member that blows up, so it ends far beyond the other's errors.
    """
    sizes, apart = errors.abs(), (errors[0] - errors[1]).abs()
    crps = (sizes.sum(0) - reward * apart) / 2
    if reward != 1:
        limits = STRAY * sizes.detach().mean(-1, keepdim=True).amin(0)
        crps = crps + (reward - 1) * (apart - limits).relu()
    return ((crps * weights).sum((3, 4)) / leads[..., None] ** GROWTH).sum(0).mean(0)


def over_channels(losses: Tensor) -> Tensor:
    """A geometric mean, so that a per cent counts alike for pressure and for rain."""
    return (losses.clamp(min=0) + FLOOR).log().mean().exp() - FLOOR


@exact_float32()
def spectral_mismatch(forecast: Tensor, observed: Tensor, weights: Tensor) -> Tensor:
    """The squared logarithm of the ratio of two batches' zonal spectra, over the shorter waves.

    Noise in the shortest waves costs a pointwise score almost nothing, and so piles up.
    """
    spectra = []
    for fields in (forecast, observed):
        change = fields.diff(dim=-1, append=fields[..., :1]) * weights.sqrt()
        power = torch.view_as_real(torch.fft.rfft(change)).square().sum(-1).mean((0, 2))
        spectra.append(power[:, power.shape[1] // 4 :])
    floor = 1e-3 * spectra[1].mean(1, keepdim=True) + 1e-12
    return ((spectra[0] + floor) / (spectra[1] + floor)).log().square().mean()
