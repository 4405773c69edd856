"""The score that an ensemble of images is trained on."""

from torch import Tensor
from torch.nn.functional import avg_pool2d

from isotach.retrieval.model import channel_means

BLOCK = 8  # pixels a side
BLOCK_WEIGHT, STEP_WEIGHT = 0.5, 0.5


def pair_crps(errors: Tensor) -> Tensor:
    """The fair CRPS at each pixel, from the errors of two members."""
    return (errors.abs().sum(0) - (errors[0] - errors[1]).abs()) / 2


def textured_crps(errors: Tensor, unknown: Tensor) -> Tensor:
    """The CRPS of pixels, of their means over blocks, and of the steps between them.

    The first alone does not care how neighbouring pixels go together. Each is a proper score, and
    so is their sum. `errors` is (2, batch, target, y, x).
    """
    errors = errors * unknown
    blocks = avg_pool2d(errors.flatten(0, 1), BLOCK, ceil_mode=True).unflatten(0, (2, -1))
    steps = sum(pair_crps(errors.diff(dim=dim)).mean() for dim in (-2, -1)) / 2
    together = BLOCK_WEIGHT * pair_crps(blocks).mean() + STEP_WEIGHT * steps
    share = unknown.float().mean().clamp(min=1e-6)
    return channel_means(pair_crps(errors), unknown).mean() + together / share
