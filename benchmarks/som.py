"""`isotach.SOM` beside XPySom, MiniSom and torchsom, on two kinds of simulated fields.

python benchmarks/som.py

All run 20 epochs, ending at a neighbourhood width of one neuron, and one function scores all.
"""

import sys
from contextlib import redirect_stdout

import numpy as np
import torch
from minisom import MiniSom
from scipy.ndimage import gaussian_filter
from timing import median_time, print_header
from torchsom import SOM as TorchSOM

import isotach
from isotach.data.simulated.atmosphere import cached_atmosphere

with redirect_stdout(sys.stderr):  # it prints warnings, which would land in the page
    from xpysom import XPySom

EPOCHS = 20


def ours(x, side):
    return isotach.SOM(side, side, epochs=EPOCHS).fit(x).prototypes


def xpysom(x, side):
    # Its Gaussian has half the width that it is given, and it stops one epoch short of sigmaN.
    first = 2 * side / 3
    last = first * (2 / first) ** (EPOCHS / (EPOCHS - 1))
    som = XPySom(side, side, x.shape[1], sigma=first, sigmaN=last, random_seed=0)
    som.train(x, EPOCHS)
    return som.get_weights()


def minisom(x, side):
    som = MiniSom(
        side, side, x.shape[1], side / 3, sigma_decay_function="linear_decay_to_one", random_seed=0
    )
    som.train(x, EPOCHS, use_epochs=True)
    return som.get_weights()


def torchsom(x, side):
    width = {"sigma": side / 3, "sigma_decay_function": "sig_linear_decay_to_one"}
    som = TorchSOM(side, side, x.shape[1], EPOCHS, 1024, neighborhood_order=side, **width)
    som.initialize_weights(torch.from_numpy(x), "random")
    som.fit(torch.from_numpy(x), verbose=False)
    return som.weights.detach().cpu().numpy()


def smooth_noise(count):
    noise = np.random.default_rng(0).standard_normal((count, 6, 17, 17), np.float32)
    smooth = gaussian_filter(noise, (0, 2, 3, 3))
    return (smooth / smooth.std() + 0.2 * noise).reshape(count, -1)


def pressure(count):
    """Of the quasi-geostrophic atmosphere, which played no part in choosing any setting."""
    maps = isotach.open_fields(cached_atmosphere(1461)).msl.values[:count].astype(np.float32)
    anomalies = (maps - maps.mean(0)).reshape(count, -1)
    return anomalies / anomalies.std()


# Fields, samples, the side of the map, and the peers. MiniSom would take minutes at full size.
CASES = [
    (smooth_noise, 744, 8, (xpysom, torchsom, minisom)),
    (smooth_noise, 7_440, 20, (xpysom, torchsom)),
    (smooth_noise, 74_400, 20, (xpysom,)),
    (pressure, 744, 8, (xpysom,)),
    (pressure, 5_800, 20, (xpysom,)),
]


def errors(x, prototypes, side):
    prototypes = torch.tensor(prototypes, dtype=torch.float32).reshape(side**2, -1)
    distances, nearest = torch.cdist(torch.from_numpy(x), prototypes).topk(2, largest=False)
    apart = torch.maximum((nearest // side).diff().abs(), (nearest % side).diff().abs())
    return distances[:, 0].mean(), (apart > 1).float().mean()


def main():
    print_header("fields", "samples", "map", "tool", "time", "ratio", "quantization", "topographic")
    for fields, count, side, peers in CASES:
        x, own = fields(count), None
        for tool in (ours, *peers):
            repeats = 1 if count > 10_000 or tool in (torchsom, minisom) else 5
            seconds, prototypes = median_time(repeats, tool, x, side)
            own = own or seconds
            quantization, topographic = errors(x, prototypes, side)
            print(
                f"| {fields.__name__} | {count:,} | {side}×{side} | {tool.__name__} "
                f"| {seconds:.3g} s | {seconds / own:.1f}× "
                f"| {quantization:.2f} | {topographic:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
