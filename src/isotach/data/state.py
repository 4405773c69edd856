"""One description of the state: each channel's role, bounds and mask, and the static maps.

prognostic: predicted, and fed back.
diagnostic: predicted, but not fed back.
forcing: known in advance, so it is an input and is not scored.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from isotach.data.layout import Channel
from isotach.geo.filling import fill_holes
from isotach.geo.grid import Grid

PROGNOSTIC, DIAGNOSTIC, FORCING = "prognostic", "diagnostic", "forcing"


@dataclass(frozen=True)
class State:
    roles: list[str]  # by channel, as are the bounds
    low: list[float]
    high: list[float]
    masks: dict[int, Tensor] = field(default_factory=dict)  # where a channel with holes exists
    static: dict[str, Tensor] = field(default_factory=dict)  # maps, in the file's units
    static_scaling: dict[str, list[float]] = field(default_factory=dict)  # mean and deviation
    boundary_cells: int = 0  # the width of the rim that a regional model is given

    @classmethod
    def unconstrained(cls, channels: int) -> Self:
        return cls([PROGNOSTIC] * channels, [-math.inf] * channels, [math.inf] * channels)

    def without(self, role: str) -> list[int]:
        return [k for k, own in enumerate(self.roles) if own != role]

    def scored(self, labels: list[str]) -> list[str | None]:
        """The channels' labels, with None for those that are not predicted."""
        return [None if role == FORCING else x for role, x in zip(self.roles, labels, strict=True)]

    @property
    def is_driven(self) -> bool:
        """Whether a step needs values from outside the model."""
        return FORCING in self.roles or self.boundary_cells > 0

    @property
    def bounded(self) -> list[bool]:
        return [
            math.isfinite(a) or math.isfinite(b) for a, b in zip(self.low, self.high, strict=True)
        ]

    def describe(self, labels: list[str]) -> dict[str, str]:
        def having(role: str) -> list[str]:
            return [x for x, own in zip(labels, self.roles, strict=True) if own == role]

        limits = zip(labels, self.low, self.high, self.bounded, strict=True)
        facts = {
            "Static": list(self.static),
            "Forcing": having(FORCING),
            "Diagnostic": having(DIAGNOSTIC),
            "Bounds": [f"{x} from {low:g} to {high:g}" for x, low, high, has in limits if has],
            "With missing cells": [labels[k] for k in self.masks],
            "Boundary": [f"{self.boundary_cells} cells, given"] * bool(self.boundary_cells),
        }
        return {name: ", ".join(items) for name, items in facts.items() if items}


class Constraints(nn.Module):
    """A `State` as tensors, for fields of (..., channel, lat, lon).

    Inside a model or a filter, a field is continued smoothly where it does not exist. Those cells
    have no weight in any loss or score, and are NaN again in the output.
    """

    low: Tensor
    high: Tensor
    exists: Tensor
    forcing: Tensor
    prescribed: Tensor  # the forcing, and the rim of what is fed back
    loss_weights: Tensor  # each cell's area where it is predicted, and else 0
    weights: Tensor  # the same where it is scored, which the rim never is

    def __init__(self, state: State, grid: Grid) -> None:
        super().__init__()
        self.has_bounds, self.has_masks = any(state.bounded), bool(state.masks)
        self.is_driven = state.is_driven
        exists = torch.ones(
            (len(state.roles), *grid.shape) if state.masks else (), dtype=torch.bool
        )
        for channel, mask in state.masks.items():
            exists[channel] = mask
        roles = ([role == own for own in state.roles] for role in (FORCING, PROGNOSTIC))
        low, high, forcing, prognostic = (
            torch.tensor(values)[:, None, None] for values in (state.low, state.high, *roles)
        )
        edge, areas = rim(grid, state.boundary_cells), grid.area_weights() * exists
        held = {"low": low, "high": high, "exists": exists, "forcing": forcing}
        held["prescribed"] = forcing | (prognostic & edge)
        held |= {"loss_weights": areas * ~held["prescribed"], "weights": areas * ~(forcing | edge)}
        for name, value in held.items():
            self.register_buffer(name, value, persistent=False)

    def clamped(self, fields: Tensor) -> Tensor:
        return (
            fields.clamp(self.low.to(fields), self.high.to(fields)) if self.has_bounds else fields
        )

    def kept(self, members: Tensor, before: Tensor) -> Tensor:
        """A changed ensemble of states, within the bounds and with the forcing and rim it had."""
        fields, before = (x.unflatten(1, (-1, len(self.low))) for x in (members, before))
        if self.has_bounds:
            fields = within_bounds(fields, self.low, self.high)
        if self.is_driven:
            fields = before.where(self.prescribed.to(before.device), fields)
        return fields.flatten(1, 2)

    def blanked(self, fields: Tensor) -> Tensor:
        return fields.where(self.exists.to(fields.device), torch.nan) if self.has_masks else fields

    def continued(self, fields: Tensor) -> Tensor:
        """(batch, channel, lat, lon), with the masked cells made anew from the others."""
        if not self.has_masks:
            return fields
        return fields.where(self.exists, fill_holes(self.blanked(fields.detach())))


def within_bounds(members: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Clamp an ensemble, members first, and keep its mean where that is above the lower bound.

    Clamping alone would make rain out of the spread.
    """
    low, high = low.to(members), high.to(members)
    excess = members - low.nan_to_num(neginf=0)
    kept = excess.clamp(min=0)
    shrunk = kept * excess.mean(0).clamp(min=0) / kept.mean(0).clamp(min=1e-30)
    return torch.where((members < low).any(0), low + shrunk, members).clamp(low, high)


def rim(grid: Grid, cells: int) -> Tensor:
    """So many cells along each edge of the domain. A pole or a closed circle is no edge."""
    inner = torch.zeros(grid.shape, dtype=torch.bool)
    south, north = (0 if closed else cells for closed in grid.reaches_poles)
    sides = 0 if grid.wraps else cells
    inner[south : max(0, grid.shape[0] - north), sides : max(0, grid.shape[1] - sides)] = True
    return ~inner


def is_component(channel: Channel, direction: str) -> bool:
    """Whether it is the eastward or the northward part of a vector."""
    letter = {"eastward": "u", "northward": "v"}[direction]
    names: Any = (f"{letter}{x}" for x in ("", "10", "100", "wnd", "grd", "a", "as", "o"))
    names = *names, f"10{letter}", f"100{letter}"
    return (
        direction in channel.attrs.get("standard_name", "")
        or channel.variable.lower() in names
        or f"{letter}_component" in channel.variable
    )


def mirror_signs(channels: tuple[Channel, ...] | list[Channel]) -> list[int]:
    """−1 for each channel that changes its sign in a north-south mirror image, and else 1."""

    def is_vorticity(channel: Channel) -> bool:
        names = f"{channel.variable} {channel.attrs.get('standard_name', '')}".lower()
        rotates = any(word in names for word in ("vorticity", "streamfunction"))
        return rotates or channel.variable.rstrip("0123456789") in ("vo", "vor", "pv", "absv")

    return [
        -1 if c.variable == "lat" or is_component(c, "northward") or is_vorticity(c) else 1
        for c in channels
    ]
