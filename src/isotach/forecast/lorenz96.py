"""The Lorenz-96 system as a transition model. It has nothing to learn."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.times import HOUR, to_datetimes
from isotach.forecast.transition import TransitionModel

SIZE, FORCING, STEP = 40, 8.0, 0.05  # a step stands for six hours
TRANSIENT_STEPS = 500


class Lorenz96(TransitionModel):
    name = "lorenz96"

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        return runge_kutta(state)


def tendency(x: Tensor) -> Tensor:
    return (x.roll(-1, -1) - x.roll(2, -1)) * x.roll(1, -1) - x + FORCING


def runge_kutta(x: Tensor) -> Tensor:
    first = tendency(x)
    second = tendency(x + STEP / 2 * first)
    third = tendency(x + STEP / 2 * second)
    return x + STEP / 6 * (first + 2 * second + 2 * third + tendency(x + STEP * third))


def simulate_lorenz96(steps: int, seed: int = 0) -> xr.Dataset:
    """The ring is the equator, where great-circle distance is distance along it."""
    states = [FORCING + torch.randn(1, SIZE, generator=torch.Generator().manual_seed(seed))]
    for _ in range(TRANSIENT_STEPS + steps):
        states.append(runge_kutta(states[-1]))
    times = to_datetimes(6 * HOUR * np.arange(steps))
    coords = {"time": times, "lat": [0.0], "lon": np.arange(SIZE) * 360 / SIZE}
    x = ("time", "lat", "lon"), torch.stack(states[-steps:]).numpy(), {"units": "1"}
    return xr.Dataset({"x": x}, coords, {SIMULATED: "true"})
