"""The typhoon paper's denoiser: a U-Net after Dhariwal and Nichol (2021), told the noise level."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from isotach.nn.padding import pad_to_multiple
from isotach.nn.training import dropped
from isotach.nn.unet import zeroed

MULTIPLIERS, BLOCKS, HEAD_WIDTH = (1, 2, 4, 8), 2, 32
RESAMPLINGS = {
    "down": partial(functional.avg_pool2d, kernel_size=2),
    "up": partial(functional.interpolate, scale_factor=2),
}


def _norm(width: int) -> nn.Module:
    return nn.GroupNorm(math.gcd(32, width // 2), width)


class Block(nn.Module):
    """A residual block whose second norm is scaled and shifted by the noise level."""

    def __init__(self, inputs: int, width: int, code: int, dropout: float, resample: str = ""):
        super().__init__()
        self.resample = RESAMPLINGS.get(resample, nn.Identity())
        self.norm, self.first = _norm(inputs), nn.Conv2d(inputs, width, 3, padding=1)
        self.second_norm, self.modulation = _norm(width), nn.Linear(code, 2 * width)
        self.dropout, self.second = dropout, zeroed(nn.Conv2d(width, width, 3, padding=1))
        self.shortcut = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        h = self.first(self.resample(functional.silu(self.norm(x))))
        scale, shift = self.modulation(code)[..., None, None].chunk(2, 1)
        h = functional.silu(torch.addcmul(shift, self.second_norm(h), 1 + scale))
        return self.shortcut(self.resample(x)) + self.second(
            dropped(h, self.dropout * self.training)
        )


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = _norm(width)
        heads = math.gcd(width, max(1, width // HEAD_WIDTH))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        zeroed(self.attention.out_proj)

    def forward(self, x: Tensor, _: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).mT
        return x + self.attention(tokens, tokens, tokens, need_weights=False)[0].mT.reshape(x.shape)


class AttentionUNet(nn.Module):
    """(batch, inputs, y, x) and a noise level (batch,) → (batch, outputs, y, x)."""

    def __init__(self, inputs: int, outputs: int, width: int = 64, dropout: float = 0.2) -> None:
        super().__init__()
        self.width, code = width, 4 * width
        block = partial(Block, code=code, dropout=dropout)
        self.embedding = nn.Sequential(
            nn.Linear(2 * width, code), nn.SiLU(), nn.Linear(code, code), nn.SiLU()
        )
        self.stem = nn.Conv2d(inputs, width, 3, padding=1)
        self.encoder, self.decoder, self.upsamplers = (nn.ModuleList() for _ in range(3))
        skips = [width]
        for level, factor in enumerate(MULTIPLIERS, 1):
            for resample in [""] * BLOCKS + ["down"] * (level < len(MULTIPLIERS)):
                self.encoder.append(block(skips[-1], factor * width, resample=resample))
                skips.append(factor * width)
        now = skips[-1]
        self.middle = nn.ModuleList([block(now, now), Attention(now), block(now, now)])
        for level, factor in reversed(list(enumerate(MULTIPLIERS))):
            for _ in range(BLOCKS + 1):
                self.decoder.append(block(now + skips.pop(), factor * width))
                now = factor * width
            if level:
                self.upsamplers.append(block(now, now, resample="up"))
        self.head = nn.Sequential(_norm(now), nn.SiLU(), zeroed(nn.Conv2d(now, outputs, 3, 1, 1)))
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        phases = level[:, None] * torch.logspace(0, -4, self.width, device=x.device)
        code = self.embedding(torch.cat([phases.cos(), phases.sin()], 1))
        skips = [self.stem(pad_to_multiple(x, 2 ** (len(MULTIPLIERS) - 1)))]
        for block in self.encoder:
            skips.append(block(skips[-1], code))
        h, upsamplers = skips[-1], iter(self.upsamplers)
        for block in self.middle:
            h = block(h, code)
        for block in self.decoder:
            if h.shape[-2:] != skips[-1].shape[-2:]:
                h = next(upsamplers)(h, code)
            h = block(torch.cat([h, skips.pop()], 1), code)
        return self.head(h)[..., : x.shape[-2], : x.shape[-1]]
