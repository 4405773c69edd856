"""The typhoon paper's scores, for each image of fields scaled to [0, 1].

Each takes (batch, channel, y, x) and reduces the last two axes, over the pixels where `scored`
is true.
"""

import torch
from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure

WINDOW = 7
GREY_LEVELS, TOLERATED_LEVELS = 255, 26
DARKEST = 1e-6  # keeps logarithms finite


def image_scores(estimate: Tensor, truth: Tensor, *, scored: Tensor) -> dict[str, Tensor]:
    squared = _mean((estimate - truth).square(), scored)
    return {
        "kl": kl_divergence(estimate, truth, scored=scored),
        "rmse": squared.sqrt(),
        "mae": _mean((estimate - truth).abs(), scored),
        "psnr": -10 * squared.clamp(min=DARKEST**2).log10(),
        "ssim": structural_similarity(estimate, truth, scored=scored),
        "mismatch": pixel_mismatch(estimate, truth, scored=scored),
    }


def kl_divergence(estimate: Tensor, truth: Tensor, *, scored: Tensor) -> Tensor:
    """Σ p log(p / q), where p is the truth and q the estimate, each normalized to sum to one."""
    p, q = (image.double().clamp(min=DARKEST) for image in (truth, estimate))
    p, q = (image / (image * scored).sum((-2, -1), keepdim=True) for image in (p, q))
    return (p * (p / q).log() * scored).sum((-2, -1)).float()


def structural_similarity(estimate: Tensor, truth: Tensor, *, scored: Tensor) -> Tensor:
    """SSIM (Wang et al. 2004) with a 7×7 uniform window, as scikit-image computes it."""
    _, similarity = structural_similarity_index_measure(
        estimate,
        truth,
        gaussian_kernel=False,
        kernel_size=WINDOW,
        data_range=1.0,
        k2=0.03 * (1 - WINDOW**-2) ** 0.5,  # the same as taking sample covariances
        return_full_image=True,
    )
    inner = slice(WINDOW // 2, -(WINDOW // 2))
    return _mean(similarity[..., inner, inner], scored[..., inner, inner])


def pixel_mismatch(estimate: Tensor, truth: Tensor, *, scored: Tensor) -> Tensor:
    """The number of pixels that differ by more than 26 of 255 grey levels."""
    grey, true_grey = ((GREY_LEVELS * image.clamp(0, 1)).round() for image in (estimate, truth))
    return (((grey - true_grey).abs() > TOLERATED_LEVELS) & scored).sum((-2, -1)).float()


def _mean(values: Tensor, scored: Tensor) -> Tensor:
    return torch.where(scored, values, 0).sum((-2, -1)) / scored.sum((-2, -1)).clamp(min=1)
