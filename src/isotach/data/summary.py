"""What a model remembers of its data."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from isotach.data.layout import Layout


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
    step: int
    times_of_day: list[int]
    seasonal: bool
    periods: dict[str, list[int]]  # first and last time of train, val and test
    simulated: bool

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"layout": self.layout.to_plain(), "scaling": asdict(self.scaling)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        layout, scaling = Layout.from_plain(plain["layout"]), Scaling(**plain["scaling"])
        return cls(**{**plain, "layout": layout, "scaling": scaling})
