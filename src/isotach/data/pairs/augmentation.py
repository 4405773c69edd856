"""The paper's three augmentations for a whole batch at once, and the eight views of an image."""

import torch
from torch import Tensor
from torch.nn import functional

NOISE, CONTRAST = 0.01, 0.1
VIEWS = 8  # four quarter turns of the image, and four of its mirror image


def augment(images: Tensor, span: Tensor) -> Tensor:
    """Noise, a 3×3 Gaussian blur and a change of contrast, each on half of the samples.

    `images` is (batch, channel, y, x), and `span` the range of each channel. Holes stay holes.
    """
    noisy, blurred, stretched, amount = torch.rand(4, len(images), 1, 1, 1, device=images.device)
    images = images + (noisy < 0.5) * NOISE * span * torch.randn_like(images)
    smooth = functional.pad(images, (1, 1, 1, 1), "replicate")
    for _ in range(2):  # two 2×2 means make the binomial kernel
        smooth = functional.avg_pool2d(smooth, 2, stride=1)
    images = torch.where((blurred < 0.5) & smooth.isfinite(), smooth, images)
    change = (stretched < 0.5) * CONTRAST * (2 * amount - 1)
    return images + change * (images - images.nanmean((2, 3), keepdim=True))


def turned(images: Tensor, view: int) -> Tensor:
    return (images.flip(-1) if view >= 4 else images).rot90(view, (-2, -1)) if view else images


def turned_back(images: Tensor, view: int) -> Tensor:
    return turned(images, view if view >= 4 else -view % 4)  # a mirror image undoes itself
