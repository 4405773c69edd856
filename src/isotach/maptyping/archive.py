"""The past cases of each map type, and the weather that came with them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from isotach.data.stations.events import Event, outcomes
from isotach.data.times import DAY, apart_in_day, month_of

LEVELS = {"yellow": "subsevere", "red": "severe"}


class Archive(nn.Module):
    """A slot is one way of typing a field; a model with several maps at once has several."""

    times: Tensor  # (case,)
    types: Tensor  # (case, slot)
    weather: Tensor  # (case, station, phenomenon)
    composites: Tensor  # (slot, type, shown channel, lat, lon)

    def __init__(self) -> None:
        super().__init__()
        for name in ("times", "types", "weather", "composites"):
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        state, prefix = arguments[:2]
        for name in self._buffers:  # their sizes depend on the data
            setattr(self, name, torch.empty_like(state[prefix + name]))
        super()._load_from_state_dict(*arguments, **options)

    def fill(
        self, times: Tensor, types: Tensor, weather: Tensor, fields: Tensor, count: int
    ) -> None:
        self.times, self.types, self.weather = times, types, weather
        mean = fields.mean(0)
        sums = fields.new_zeros(types.shape[1], count, *mean.shape)
        for own, total in zip(types.T, sums, strict=True):
            total.index_add_(0, own, fields - mean)
        self.composites = mean + sums / self.hits(count)[..., None, None, None]  # NaN if empty

    def hits(self, count: int) -> Tensor:
        return torch.stack([own.bincount(minlength=count) for own in self.types.T])

    def trained_hour(self, times: Tensor) -> Tensor:
        """The nearest time of day that has cases, in seconds."""
        hours = (self.times % DAY).unique()
        return hours[apart_in_day(times[:, None], hours).argmin(1)]

    def in_season(self, times: Tensor, months: int) -> Tensor:
        """(time, case): the cases of the same hour, and at most `months` calendar months away."""
        apart = (month_of(times)[:, None] - month_of(self.times) + 6) % 12 - 6
        return (apart.abs() <= months) & (self.trained_hour(times)[:, None] == self.times % DAY)

    def statistics(self, member: Tensor, events: Sequence[Event]) -> dict[str, Tensor]:
        """Each (station, phenomenon), over the cases that `member` marks, (case, …)."""
        rows = member.flatten(1).any(1)
        weather = torch.where(member[rows], self.weather[rows], torch.nan)
        weather = torch.cat([weather, self.weather[:1] * torch.nan])  # there may be no case
        count = weather.isfinite().sum(0)
        extremes = {
            "minimum": weather.nan_to_num(torch.inf).amin(0),
            "maximum": weather.nan_to_num(-torch.inf).amax(0),
        }
        return {
            "count": count,
            **{name: torch.where(count > 0, value, torch.nan) for name, value in extremes.items()},
            "mean": weather.nanmean(0),
            **by_level("frequency", outcomes(weather, events).nanmean(0), events, count.shape[1]),
        }


def by_level(
    name: str, values: Tensor, events: Sequence[Event], phenomena: int
) -> dict[str, Tensor]:
    """(..., event) → a sub-severe and a severe (..., phenomenon), NaN where there is none."""
    levels = {flag: values.new_full((*values.shape[:-1], phenomena), torch.nan) for flag in LEVELS}
    for k, event in enumerate(events):
        if event.flag:
            levels[event.flag][..., event.phenomenon] = values[..., k]
    return {f"{name}_{LEVELS[flag]}": level for flag, level in levels.items()}
