"""The events that a user asks to have scored."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotach.errors import InputError, require_choice, require_mapping


def events_of(
    labels: Sequence[str | None], thresholds: Mapping[str, Any] | None
) -> list[tuple[int, float]]:
    """Each variable's position, with each of its thresholds."""
    events = []
    for name, given in require_mapping("thresholds", thresholds, "{pr:[1,10]}").items():
        require_choice("variable for thresholds", name, list(filter(None, labels)))
        try:
            values = np.unique(np.array(given, float)).tolist()
        except TypeError, ValueError:
            raise InputError(f"thresholds needs numbers for {name}, not {given}.") from None
        events += [(labels.index(name), value) for value in values]
    return events
