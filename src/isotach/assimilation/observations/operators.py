"""Observations of any function of the state.

The function's field is appended to each member. An observation of it is then linear, so every
filter takes it unchanged, and the ensemble carries the link to the model's own variables.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from isotach.errors import InputError

# From the model's fields by name, each (member, lat, lon), to one more such field.
Operator = Callable[[Mapping[str, Tensor]], Tensor]


@dataclass(frozen=True)
class Operators:
    labels: Sequence[str] = ()
    functions: Mapping[str, Operator] = field(default_factory=dict)

    def extended(self, states: Tensor) -> Tensor:
        return torch.cat([states, self.derived(states)], 1) if self.functions else states

    def derived(self, states: Tensor) -> Tensor:
        given, derived = dict(zip(self.labels, states.unbind(1), strict=False)), []
        for name, function in self.functions.items():
            derived.append(function(given))
            if derived[-1].shape != states[:, 0].shape:
                shape = tuple(derived[-1].shape)
                raise InputError(f"The operator {name} must give (member, lat, lon), not {shape}.")
        return torch.stack(derived, 1).to(states)
