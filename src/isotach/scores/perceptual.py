"""LPIPS and FID, from networks pretrained on ImageNet."""

import warnings
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

VGG, INCEPTION = "vgg16.tv_in1k", "inception_v3.tv_in1k"
SMALLEST_SIDE = 16  # VGG halves an image four times
IMAGES_PER_CALL = 8


class Perception(nn.Module):
    """Takes grey images in [0, 1], (..., y, x). Building it fetches weights from Hugging Face."""

    def __init__(self) -> None:
        super().__init__()
        import lpips  # slow to import, and most jobs do without them
        import timm

        vgg = timm.create_model(VGG, pretrained=True).get_submodule("features").state_dict()
        self.inception: Any = timm.create_model(INCEPTION, pretrained=True, num_classes=0)
        with warnings.catch_warnings(action="ignore"):
            self.lpips = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        # The file is part of the package, and in a format that torch reads only if it is trusted.
        with (files(lpips) / "weights/v0.1/vgg.pth").open("rb") as file:
            self.lpips.load_state_dict(torch.load(file, "cpu", weights_only=False), strict=False)
        layers = self.lpips.net.state_dict()  # named slice1.0.weight, where VGG has 0.weight
        self.lpips.net.load_state_dict({name: vgg[name.partition(".")[2]] for name in layers})
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def distance(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """LPIPS (Zhang et al. 2018) of each pair of images."""
        pairs = zip(_coloured(estimate), _coloured(truth), strict=True)
        distances = [self.lpips(one, other, normalize=True) for one, other in pairs]
        return torch.cat(distances).float().view(truth.shape[:-2])

    def features(self, images: Tensor) -> Tensor:
        """What FID compares, (..., 2048)."""
        settings = self.inception.pretrained_cfg
        mean, std = (images.new_tensor(settings[name])[:, None, None] for name in ("mean", "std"))
        large = (functional.interpolate(x, 299, mode="bilinear") for x in _coloured(images))
        features = [self.inception((x - mean) / std) for x in large]
        return torch.cat(features).float().unflatten(0, images.shape[:-2])


def _coloured(images: Tensor) -> list[Tensor]:
    grey = images.flatten(0, -3)[:, None].clamp(0, 1)
    if min(grey.shape[-2:]) < SMALLEST_SIDE:
        grey = functional.interpolate(grey, scale_factor=2, mode="bilinear")
    colour = grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
    return list(colour.split(IMAGES_PER_CALL))


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """|μ₁ − μ₂|² + tr(Σ₁ + Σ₂ − 2 √(Σ₁ Σ₂)) of two sets of features (Heusel et al. 2017).

    With Σ = AᵀA, the trace of the root is the sum of the singular values of A₁A₂ᵀ. That is exact
    with fewer samples than features, where the root itself is ill-conditioned.
    """
    a, b = (_root(x) for x in (first, second))
    shift = np.square(first.mean(0) - second.mean(0)).sum()
    return float(shift + (a**2).sum() + (b**2).sum() - 2 * np.linalg.norm(a @ b.T, "nuc"))


def _root(features: np.ndarray) -> Any:
    return np.linalg.qr((features - features.mean(0)) / np.sqrt(len(features) - 1), "r")
