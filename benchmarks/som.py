"""`isotach.SOM` beside XPySom, MiniSom and torchsom, on simulated smooth fields.

python benchmarks/som.py

All run 20 epochs, ending at a neighbourhood width of one neuron, and one function scores all.
"""

import numpy as np
import torch
from minisom import MiniSom
from scipy.ndimage import gaussian_filter
from timing import median_time, print_header
from torchsom import SOM as TorchSOM
from xpysom import XPySom

import isotach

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


# Samples, side of the map, and the peers. MiniSom takes one sample at a time: minutes at full size.
CASES = [
    (744, 8, (xpysom, torchsom, minisom)),
    (7_440, 20, (xpysom, torchsom)),
    (74_400, 20, (xpysom,)),
]


def fields(count):
    noise = np.random.default_rng(0).standard_normal((count, 6, 17, 17), np.float32)
    smooth = gaussian_filter(noise, (0, 2, 3, 3))
    return (smooth / smooth.std() + 0.2 * noise).reshape(count, -1)


def errors(x, prototypes, side):
    prototypes = torch.tensor(prototypes, dtype=torch.float32).reshape(side**2, -1)
    distances, nearest = torch.cdist(torch.from_numpy(x), prototypes).topk(2, largest=False)
    apart = torch.maximum((nearest // side).diff().abs(), (nearest % side).diff().abs())
    return distances[:, 0].mean(), (apart > 1).float().mean()


def main():
    print_header("samples", "map", "tool", "time", "ratio", "quantization", "topographic")
    for count, side, peers in CASES:
        x, own = fields(count), None
        for tool in (ours, *peers):
            repeats = 1 if count > 10_000 or tool in (torchsom, minisom) else 3
            seconds, prototypes = median_time(repeats, tool, x, side)
            own = own or seconds
            quantization, topographic = errors(x, prototypes, side)
            print(
                f"| {count:,} | {side}×{side} | {tool.__name__} | {seconds:.3g} s "
                f"| {seconds / own:.1f}× | {quantization:.2f} | {topographic:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
