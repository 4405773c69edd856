"""Inputs that set the state against its normals."""

import torch
from torch import Tensor, nn

from isotach.data.normals import harmonics, zonal_waves
from isotach.data.summary import DataSummary
from isotach.errors import InputError
from isotach.precision import exact_float32

# Standard deviations within which the longest and the shortest zonal wave is weather and not drift.
# Noise gathers in the short waves, which have little skill to lose. Fitted to SPEEDY.
USUAL = 2.5, 1.5


class Anomalies(nn.Module):
    """The departure from the normal field and, with a daily cycle, the normal's next change.

    In a field scaled as a whole, mountains and latitude take nearly all the range, and bfloat16
    would round the weather away.
    """

    coefficients: Tensor
    spread: Tensor
    change: Tensor
    usual: Tensor

    def __init__(self, summary: DataSummary) -> None:
        super().__init__()
        if (normals := summary.normals) is None:
            raise InputError("This checkpoint has no normals. Leave model.anomalies as it is.")
        self.waves, self.step = (normals.daily, normals.annual), summary.step
        self.groups = 1 + summary.daily_cycle
        spread, change = torch.tensor([normals.spread, summary.scaling.change])[..., None, None]
        held = {"coefficients": normals.coefficients, "spread": spread, "change": change}
        limits = torch.linspace(*USUAL, normals.wave_spread.shape[-1])
        held["usual"] = (limits * normals.wave_spread)[..., None]
        for name, value in held.items():
            self.register_buffer(name, value, persistent=False)

    def normal(self, time: Tensor) -> Tensor:
        terms = harmonics(time, *self.waves).to(self.coefficients)
        with exact_float32():
            return torch.tensordot(terms, self.coefficients, 1)

    def drift(self, anomalies: Tensor) -> Tensor:
        """The part of each zonal wave that lies beyond its usual size, in the data's units."""
        waves = zonal_waves(self.spread * anomalies)
        sizes = (waves.square().sum(-1, keepdim=True) + 1e-24).sqrt()
        beyond = torch.view_as_complex(waves * (1 - self.usual / sizes).relu())
        return torch.fft.irfft(beyond, anomalies.shape[-1], norm="forward")

    def forward(self, fields: Tensor, time: Tensor) -> list[Tensor]:
        normal = self.normal(time)
        inputs = [(fields - normal) / self.spread]
        if self.groups > 1:
            inputs.append((self.normal(time + self.step) - normal) / self.change)
        return inputs
