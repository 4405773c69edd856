"""A batch axis for the updates."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from isotach.assimilation.observations.vector import Observations


def over_cases(update: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let an update also take (case, member, layer, lat, lon), with a Z for each case.

    The cases have one set of observations, whose values may be (case, observation), or a list of
    sets. They are analysed in turn, since one analysis is work enough for a device.
    """

    @wraps(update)
    def batched(
        ensemble: Tensor, observations: Any, root: Tensor, *others: Any, **settings: Any
    ) -> Tensor:
        if ensemble.ndim == 4:
            return update(ensemble, observations, root, *others, **settings)
        cases = zip(ensemble, _by_case(observations, len(ensemble)), root, strict=True)
        return torch.stack([update(*case, *others, **settings) for case in cases])

    return batched


def _by_case(observations: Observations | list[Any], cases: int) -> list[Any]:
    if isinstance(observations, Observations):
        return [replace(observations, values=x) for x in observations.values.expand(cases, -1)]
    return observations
