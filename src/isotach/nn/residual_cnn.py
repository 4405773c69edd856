"""The typhoon paper's CNN and SENet: a residual encoder and four transposed convolutions."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from isotach.nn.padding import pad_to_multiple

SQUEEZE_REDUCTION = 16


class SqueezeExcitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(1, width // SQUEEZE_REDUCTION)
        self.gate = nn.Sequential(
            nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3)))[..., None, None]


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, dropout: float, squeeze: bool) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _normalized(inputs, width, 3, stride),
            nn.ReLU(),
            nn.Dropout(dropout),
            _normalized(width, width, 3, 1),
            SqueezeExcitation(width) if squeeze else nn.Identity(),
        )
        self.shortcut = nn.Identity() if stride == 1 else _normalized(inputs, width, 1, 1)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        # Not a strided 1×1 convolution: with few channels, oneDNN's overruns its memory.
        return (self.branch(x) + self.shortcut(x[..., :: self.stride, :: self.stride])).relu()


class ResidualCNN(nn.Module):
    """(batch, inputs, y, x) → (batch, outputs, y, x), before the sigmoid. It has no skips."""

    def __init__(
        self, inputs: int, outputs: int, width: int, dropout: float, squeeze: bool
    ) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 2, 4, 8)]
        layers: list[nn.Module] = []
        for before, after in pairwise([inputs, *widths]):
            layers += [Block(*sizes, dropout, squeeze) for sizes in _stage(before, after)]
        for before, after in pairwise(widths[::-1]):
            layers += [nn.ConvTranspose2d(before, after, 4, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(width, outputs, 4, 2, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(pad_to_multiple(x, 16))[..., : x.shape[-2], : x.shape[-1]]


def _stage(before: int, after: int) -> list[tuple[int, int, int]]:
    return [(before, after, 2), (after, after, 1)]


def _normalized(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
