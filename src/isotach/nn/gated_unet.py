"""A U-Net whose blocks multiply two convolutions, and which takes noise at every resolution."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from isotach.nn.dropout import PairedDropout
from isotach.nn.padding import Edges
from isotach.nn.unet import Convolution, zeroed

COARSE_BLOCKS = 2  # in each stage but the finest, where a block costs most
NOISE_GAIN = 30  # the noise's kernels must learn quickly, for they start when the rate is low


class GatedBlock(nn.Module):
    """Advection is a wind times a gradient, which a product of two convolutions can be."""

    def __init__(self, width: int, edges: Edges, dropout: float, noise: int) -> None:
        super().__init__()
        self.edges, self.norm = edges, nn.GroupNorm(math.gcd(4, width), width)
        self.value, self.gate = nn.Conv2d(width, width, 3), nn.Conv2d(width, width, 1)
        self.dropout, self.mix = PairedDropout(dropout), zeroed(nn.Conv2d(width, width, 1))
        self.noise_kernel = nn.Parameter(0.002 * torch.randn(width, noise, 1, 1)) if noise else None

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        normalized = self.norm(x)
        value = self.value(self.edges.pad(normalized))
        if self.noise_kernel is not None:  # not in the gate too, or the block would square it
            value = value + functional.conv2d(noise, NOISE_GAIN * self.noise_kernel)
        return x + self.mix(self.dropout(value * functional.silu(self.gate(normalized))))


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        for block in self:
            x = block(x, noise)
        return x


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
        self.noise, self.stem = noise, nn.Conv2d(inputs - noise, widths[0], 1)
        self.halve = nn.ModuleList(Convolution(a, b, edges, 2) for a, b in pairwise(widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in pairwise(widths))

        def stage(depth: int) -> Stage:
            count = COARSE_BLOCKS if depth else 1
            return Stage(GatedBlock(widths[depth], edges, dropout, noise) for _ in range(count))

        self.encoder = nn.ModuleList(map(stage, range(1, len(widths))))
        self.decoder = nn.ModuleList(map(stage, range(len(widths) - 1)))
        self.head = zeroed(Convolution(widths[0], outputs, edges))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x, noise = x.split([x.shape[1] - self.noise, self.noise], 1)
        noises = [noise[..., :: 2**depth, :: 2**depth] for depth in range(len(self.halve) + 1)]
        # The convolution would change the type and the layout in two passes, and twice over.
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        levels = [self.stem(x.to(dtype, memory_format=torch.channels_last))]
        for halve, stage, own in zip(self.halve, self.encoder, noises[1:], strict=True):
            levels.append(stage(halve(levels[-1]), own))
        x = levels.pop()
        for depth, skip in reversed(list(enumerate(levels))):
            coarse = self.enlarge[depth](x)[..., : skip.shape[-2], : skip.shape[-1]]
            x = self.decoder[depth](skip + coarse, noises[depth])
        return self.head(x)
