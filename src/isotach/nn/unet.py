"""A residual U-Net for fields of any size."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from isotach.nn.padding import Edges, pad_to_multiple


class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, edges: Edges, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride)
        self.edges = edges

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.edges.pad(x))


class ResidualBlock(nn.Module):
    def __init__(self, width: int, edges: Edges, dropout: float) -> None:
        super().__init__()
        # Without it, units that training never woke give huge outputs on a stronger storm.
        self.norm = nn.GroupNorm(math.gcd(4, width), width)
        self.branch = nn.Sequential(
            Convolution(width, width, edges),
            nn.SiLU(),
            nn.Dropout2d(dropout),
            zeroed(Convolution(width, width, edges)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(self.norm(x))


class UNet(nn.Module):
    """(batch, inputs, y, x) → (batch, outputs, y, x). Each width has half the last's resolution.

    The output starts at zero, so that a residual model starts as the identity.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        edges: Edges = Edges(),  # noqa: B008  (frozen)
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.stem = Convolution(inputs, widths[0], edges)
        self.encoder = nn.ModuleList(
            nn.Sequential(
                Convolution(fine, coarse, edges, 2), ResidualBlock(coarse, edges, dropout)
            )
            for fine, coarse in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(ResidualBlock(width, edges, dropout) for width in widths[:-1])
        self.head = zeroed(Convolution(widths[0], outputs, edges))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        x = levels.pop()
        for depth, skip in reversed(list(enumerate(levels))):
            coarse = functional.interpolate(self.narrow[depth](x), size=skip.shape[-2:])
            x = self.decoder[depth](skip + coarse)
        return self.head(x)


class WholeImage(nn.Module):
    """Tells every pixel about the mean of all."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), zeroed(nn.Linear(width, width))
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(x.mean((2, 3)))[..., None, None]


class FoldedUNet(UNet):
    """For images: each 2×2 block of pixels is folded into channels, for a third of the cost."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], dropout: float = 0.0):
        super().__init__(4 * inputs, 4 * outputs, widths, dropout=dropout)
        for stage in self.encoder[-1:]:
            stage.add_module("2", WholeImage(widths[-1]))

    def forward(self, x: Tensor) -> Tensor:
        folded = super().forward(functional.pixel_unshuffle(pad_to_multiple(x, 2), 2))
        return functional.pixel_shuffle(folded, 2)[..., : x.shape[-2], : x.shape[-1]]


def zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
