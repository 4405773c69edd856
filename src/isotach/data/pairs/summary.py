"""What a retrieval model remembers of its data."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from isotach.data.layout import Channel
from isotach.data.state import is_component
from isotach.errors import InputError
from isotach.geo.grid import Grid

COORDINATES = {"lat": "degrees_north", "lon": "degrees_east"}  # may be inputs, like any variable


@dataclass(frozen=True)
class Ranges:
    """For each channel: extremes, mean, standard deviation, and typical step between pixels."""

    low: list[float]
    high: list[float]
    mean: list[float]
    std: list[float]
    slope: list[float]

    @classmethod
    def fit(cls, blocks: Iterable[Tensor], channels: Iterable[Channel]) -> Self:
        """From blocks of (sample, channel, y, x), passing over what is missing."""
        extremes, sums = [], []
        for block in blocks:
            x = block.double().transpose(0, 1)
            steps = torch.cat([x.diff(dim=dim).flatten(1) for dim in (-2, -1)], 1)
            x = x.flatten(1)
            extremes.append(torch.stack([x, -x]).nan_to_num(torch.inf).amin(2))
            terms = x.isfinite(), x, x.square(), steps.isfinite(), steps.square()
            sums.append(torch.stack([term.double().nansum(1) for term in terms]))
        count, total, squares, pairs, slopes = torch.stack(sums).sum(0)
        for channel, values in zip(channels, count, strict=True):
            if not values:
                raise InputError(f"{channel.label} is missing in every training sample.")
        low, high = torch.stack(extremes).amin(0) * torch.tensor([[1], [-1]])
        varies, mean = high > low, total / count
        std = torch.where(varies, (squares / count - mean**2).clamp(min=1e-30).sqrt(), 1)
        slope = torch.maximum((slopes / pairs.clamp(min=1)).sqrt(), 1e-4 * std)
        return cls(*(x.tolist() for x in (low, high.where(varies, low + 1), mean, std, slope)))

    def part(self, channels: slice) -> Self:
        return type(self)(*(values[channels] for values in vars(self).values()))

    def tensor(self, name: str) -> Tensor:
        return torch.tensor(getattr(self, name))[:, None, None]


@dataclass(frozen=True)
class PairSummary:
    inputs: tuple[Channel, ...]
    targets: tuple[Channel, ...]
    input_ranges: Ranges
    target_ranges: Ranges
    shape: tuple[int, int]
    spacing: tuple[float, float]  # degrees between rows, and between columns
    samples: int  # in training
    simulated: bool
    split: dict[str, Any]  # what tells the training, validation and test data apart
    fills_gaps: bool = False  # the first inputs are the targets, with holes
    mirror_south: bool = False
    # If all samples share one box: its lat and lon, and each target's mean field.
    box: dict[str, Tensor] = field(default_factory=dict)
    bounds: tuple[list[float], ...] = ()  # the targets' lower and upper ones
    # For downscaling: the coarse grid's `spacing`, the `factor` that made it, if any, each
    # target's `error` after bicubic interpolation, and any local `climate`.
    coarse: dict[str, Any] = field(default_factory=dict)

    @property
    def experiment(self) -> str:
        return "gap_filling" if self.fills_gaps else "downscaling" if self.coarse else "retrieval"

    @property
    def fitted_on(self) -> dict[str, Any]:
        """The storms, or the dates."""
        return self.split["periods"] if self.is_gridded else self.split

    @property
    def is_gridded(self) -> bool:
        """Whether the samples are patches of fields. Their first inputs then guess the targets."""
        return self.experiment != "retrieval"

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        built: dict[str, Any] = {}
        for side in ("input", "target"):
            built[f"{side}s"] = tuple(Channel(**channel) for channel in plain[f"{side}s"])
            built[f"{side}_ranges"] = Ranges(**plain[f"{side}_ranges"])
        return cls(**plain | built)

    def continued_on(self, other: PairSummary) -> Self:
        """After fine-tuning on the data of `other`. The scaling stays, as the weights expect it."""
        if self.box and not other.box:
            raise InputError("The model is for one fixed box, and these samples share none.")
        split = other.split
        if not self.is_gridded and self.simulated == other.simulated:
            split = split | {k: sorted({*self.split[k], *split[k]}) for k in ("train", "val")}
        box = other.box if self.box and not self.fits(other) else self.box
        return replace(
            self,
            shape=other.shape,
            spacing=other.spacing,
            simulated=other.simulated,
            split=split,
            box=box,
            coarse=self.coarse | {k: x for k, x in other.coarse.items() if k == "climate"},
        )

    def fits(self, other: PairSummary) -> bool:
        """Whether a model of this data has the shapes and the box for that of `other`."""
        return self.shape == other.shape and (not self.box or self.grid.matches(other.grid))

    @property
    def grid(self) -> Grid:
        return Grid(self.box["lat"].numpy(), self.box["lon"].numpy())

    @property
    def wind(self) -> list[int]:
        """The positions of the eastward and northward wind among the targets, if both are there."""
        parts = [
            [
                k
                for k, channel in enumerate(self.targets)
                if is_component(channel, direction)
                and channel.attrs.get("standard_name", "wind").endswith("wind")
            ]
            for direction in ("eastward", "northward")
        ]
        return [parts[0][0], parts[1][0]] if all(parts) else []
