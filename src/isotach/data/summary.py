"""What a model remembers of its data."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from isotach.data.layout import Layout
from isotach.data.normals import Normals
from isotach.data.state import State
from isotach.data.times import date_text, span_text
from isotach.errors import InputError

PERIOD_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Scaling:
    """For each channel: mean, standard deviation, and root mean square change in one step."""

    mean: list[float]
    std: list[float]
    change: list[float]


@dataclass(frozen=True)
class DataSummary:
    """All that a model keeps of the data it was fitted on. Times are seconds since 1970."""

    layout: Layout
    scaling: Scaling
    normals: Normals | None  # format 1 has none
    daily_cycle: bool
    step: int
    times_of_day: list[int]
    seasonal: bool
    periods: dict[str, list[int]]  # first and last time of train, val and test
    simulated: bool
    state: State
    earlier: list[dict[str, Any]]  # `periods` and `simulated` of the data before any fine-tuning

    def to_plain(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"scaling": asdict(self.scaling), "state": vars(self.state)}
        parts["normals"] = self.normals and vars(self.normals)
        return vars(self) | parts | {"layout": self.layout.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        layout, state = Layout.from_plain(plain["layout"]), plain.get("state")  # none in format 1
        built: dict[str, Any] = {"layout": layout, "scaling": Scaling(**plain["scaling"])}
        built["state"] = State(**state) if state else State.unconstrained(len(layout.channels))
        built["normals"] = Normals(**plain["normals"]) if plain.get("normals") else None
        format_1: dict[str, Any] = {"earlier": [], "daily_cycle": len(plain["times_of_day"]) > 1}
        return cls(**format_1 | plain | built)

    def continued_on(self, other: DataSummary) -> Self:
        """After fine-tuning on the data of `other`. The scaling stays, as the weights expect it."""
        own, moved = {"periods": self.periods, "simulated": self.simulated}, not self.fits(other)
        earlier, normals = [*self.earlier, own], self.normals
        if moved and normals and other.normals:
            normals = replace(other.normals, spread=normals.spread)
        return replace(
            self,
            layout=other.layout if moved else self.layout,
            normals=normals,
            state=other.state,
            periods=other.periods,
            simulated=other.simulated,
            earlier=[
                x
                for x in earlier
                if (x["periods"], x["simulated"]) != (other.periods, other.simulated)
            ],
        )

    def fits(self, other: DataSummary) -> bool:
        """Whether a model of this data has the shapes for that of `other`."""
        return self.layout.grid.matches(other.layout.grid)

    def require_unseen(self, times: np.ndarray, simulated: bool, period: str = "test") -> None:
        """Refuse to score times that the model was fitted on or, for a test, selected on."""
        for used in [*self.earlier, vars(self)]:
            first = used["periods"]["train"][0]
            last = used["periods"]["val" if period == "test" else "train"][1]
            if simulated == used["simulated"] and times[0] <= last and times[-1] >= first:
                raise InputError(
                    f"The {PERIOD_NAMES[period]} period, {span_text(times)}, overlaps the model's "
                    f"own data, {date_text(first)} to {date_text(last)}. Set a later "
                    f"data.{period}_from."
                )
