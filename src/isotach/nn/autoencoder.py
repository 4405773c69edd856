"""The thesis's convolutional autoencoder: no skips, zero padding, a linear output."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (16, 32, 64, 128)


class Autoencoder(nn.Module):
    """(batch, 1, y, x) → (batch, 1, y, x)."""

    def __init__(self, kernel: Sequence[int], slope: float) -> None:
        super().__init__()
        height, width = kernel
        # An even kernel takes its extra zero after the field, as Keras's "same" padding does.
        padding = ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2)

        def convolution(inputs: int, outputs: int) -> nn.Module:
            layer = nn.Conv2d(inputs, outputs, (height, width))
            nn.init.xavier_uniform_(layer.weight)  # Keras's start
            nn.init.zeros_(cast(Tensor, layer.bias))
            return nn.Sequential(nn.ZeroPad2d(padding), layer)

        self.encoder = nn.ModuleList(convolution(*pair) for pair in pairwise((1, *WIDTHS)))
        mirrored = (WIDTHS[-1], *reversed(WIDTHS))
        self.decoder = nn.ModuleList(convolution(*pair) for pair in pairwise(mirrored))
        self.output = convolution(WIDTHS[0], 1)
        self.activation = nn.LeakyReLU(slope)

    def forward(self, x: Tensor) -> Tensor:
        sizes = []
        for layer in self.encoder:
            sizes.append(x.shape[-2:])
            x = functional.avg_pool2d(self.activation(layer(x)), 2, ceil_mode=True)
        for layer, (height, width) in zip(self.decoder, reversed(sizes), strict=True):
            x = functional.interpolate(self.activation(layer(x)), scale_factor=2)
            x = x[..., :height, :width]
        return self.output(x)
