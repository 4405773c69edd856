"""The Lorenz-96 system as a transition model. It has nothing to learn."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.summary import DataSummary
from isotach.data.times import HOUR, to_datetimes
from isotach.forecast.transition import TransitionModel

SIZE, FORCING, STEP = 40, 8.0, 0.05  # a step stands for six hours
TRANSIENT_STEPS = 500


class Lorenz96(TransitionModel):
    """`substeps` make one step of the data. The `forcing` can be learned through a filter."""

    name = "lorenz96"

    def __init__(self, summary: DataSummary, forcing: float = FORCING, substeps: int = 1) -> None:
        super().__init__(summary)
        self.forcing, self.substeps = nn.Parameter(torch.tensor(float(forcing))), substeps

    def next_fields(self, state: Tensor, time: Tensor) -> Tensor:
        for _ in range(self.substeps):
            state = runge_kutta(state, self.forcing)
        return state


def tendency(x: Tensor, forcing: Tensor | float) -> Tensor:
    return (x.roll(-1, -1) - x.roll(2, -1)) * x.roll(1, -1) - x + forcing


def runge_kutta(x: Tensor, forcing: Tensor | float = FORCING) -> Tensor:
    first = tendency(x, forcing)
    second = tendency(x + STEP / 2 * first, forcing)
    third = tendency(x + STEP / 2 * second, forcing)
    return x + STEP / 6 * (first + 2 * second + 2 * third + tendency(x + STEP * third, forcing))


def simulate_lorenz96(steps: int, seed: int = 0, substeps: int = 1) -> xr.Dataset:
    """The ring is the equator, where great-circle distance is distance along it."""
    states = [FORCING + torch.randn(1, SIZE, generator=torch.Generator().manual_seed(seed))]
    for _ in range(TRANSIENT_STEPS + steps * substeps):
        states.append(runge_kutta(states[-1]))
    times = to_datetimes(6 * HOUR * substeps * np.arange(steps))
    coords = {"time": times, "lat": [0.0], "lon": np.arange(SIZE) * 360 / SIZE}
    x = ("time", "lat", "lon"), torch.stack(states[::substeps][-steps:]).numpy(), {"units": "1"}
    return xr.Dataset({"x": x}, coords, {SIMULATED: "true"})
