"""A U-Net whose blocks multiply two convolutions, and which takes noise at every resolution."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from isotach.nn.padding import Edges
from isotach.nn.unet import Convolution, zeroed

NOISE_GAIN = 3  # speeds the learning of the noise's kernels


class GatedBlock(nn.Module):
    """Advection is a wind times a gradient, which a product of two convolutions can be."""

    def __init__(self, width: int, edges: Edges, dropout: float, noise: int) -> None:
        super().__init__()
        self.edges, self.norm = edges, nn.GroupNorm(math.gcd(4, width), width)
        self.value, self.gate = nn.Conv2d(width, width, 3), nn.Conv2d(width, width, 3)
        self.dropout, self.mix = nn.Dropout2d(dropout), zeroed(nn.Conv2d(width, width, 1))
        self.noise_kernel = nn.Parameter(0.02 * torch.randn(width, noise, 1, 1)) if noise else None

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        padded = self.edges.pad(self.norm(x))
        value = self.value(padded)
        if self.noise_kernel is not None:  # not in the gate too, or the block would square it
            value = value + functional.conv2d(noise, NOISE_GAIN * self.noise_kernel)
        return x + self.mix(self.dropout(value * functional.silu(self.gate(padded))))


class GatedUNet(nn.Module):
    """(batch, inputs, y, x) → (batch, outputs, y, x). Each width has half the last's resolution.

    The output starts at zero, so that a residual model starts as the identity. The last `noise`
    inputs are white noise, which enters every block at its own resolution.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int],
        edges: Edges,
        dropout: float = 0.0,
        noise: int = 0,
    ) -> None:
        super().__init__()
        self.noise, self.stem = noise, Convolution(inputs - noise, widths[0], edges)
        self.halve = nn.ModuleList(Convolution(a, b, edges, 2) for a, b in pairwise(widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))
        self.encoder, self.decoder = (
            nn.ModuleList(GatedBlock(width, edges, dropout, noise) for width in part)
            for part in (widths[1:], widths[:-1])
        )
        self.head = zeroed(Convolution(widths[0], outputs, edges))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x, noise = x.split([x.shape[1] - self.noise, self.noise], 1)
        noises = [noise[..., :: 2**depth, :: 2**depth] for depth in range(len(self.halve) + 1)]
        levels = [self.stem(x)]
        for halve, block, own in zip(self.halve, self.encoder, noises[1:], strict=True):
            levels.append(block(halve(levels[-1]), own))
        x = levels.pop()
        for depth, skip in reversed(list(enumerate(levels))):
            coarse = self.enlarge[depth](x)[..., : skip.shape[-2], : skip.shape[-1]]
            x = self.decoder[depth](skip + coarse, noises[depth])
        return self.head(x)
