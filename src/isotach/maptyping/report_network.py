"""The events' probabilities from the stations' latest reports, read with the local fields.

    log odds = base rate + network(own reports, reports upstream, fields at the station, season)

One small network serves all stations. It learns apart from the map types: on their own training
cases those seem better than they are, and a correction to them learns to undervalue the reports.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from isotach.data.meaning import conversion, quantity
from isotach.data.stations.datamodule import Cases
from isotach.data.stations.events import Event, outcomes
from isotach.data.stations.latest import LAGS, ages_and_values
from isotach.data.stations.summary import StationSummary
from isotach.geo.gradient import gradient
from isotach.geo.grid import EARTH_RADIUS_KM
from isotach.maptyping.event_model import base_rates, log_score
from isotach.maptyping.features import cycle_count, cycles

# Chosen on France, with training until 2004 and validation on 2005 to 2007.
WIDTH, MESSAGE, EMBEDDING = 64, 16, 8
REACHES_KM = (120, 250)  # of the two views upstream, before training
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.4
WITHHELD = 0.1  # the share of stations, and of their columns, that training hides
LINEAR_BELOW = {"mm": 0.2, "m": 200}  # amounts and distances count by their logarithm above it


class ReportNetwork(nn.Module):
    base_rates: Tensor  # (station, target), as log odds
    centre: Tensor
    spread: Tensor
    linear_below: Tensor
    corners: Tensor  # (station, 4): the grid points around it, and their weights
    weights: Tensor
    offsets: Tensor  # (station, other station, 2): east and north, in 100 km

    def __init__(self, summary: StationSummary, targets: Sequence[Event]) -> None:
        super().__init__()
        self.grid, self.times_of_day = summary.layout.grid, summary.times_of_day
        self.targets, self.pressures = targets, _pressures(summary)
        predictors, stations = summary.predictors, len(summary.stations["station"])
        self.reported = LAGS * len(predictors) + len(self.pressures)
        local = 4 * len(summary.layout.channels)
        limits = torch.tensor([LINEAR_BELOW.get(one.units, 0.0) for one in predictors])
        for name, value in {"linear_below": limits, **_geometry(summary)}.items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer("base_rates", torch.zeros(stations, len(targets)))
        self.register_buffer("centre", torch.zeros(stations, self.reported + local))
        self.register_buffer("spread", torch.ones(self.reported + local))

        context = local + cycle_count(self.times_of_day) + EMBEDDING
        self.station = nn.Parameter(0.3 * torch.randn(stations, EMBEDDING))
        self.own = nn.Linear(self.reported + len(predictors) + 1 + context, WIDTH)
        self.message = nn.Linear(WIDTH, MESSAGE)
        self.upstream = nn.Linear(local, 2 * len(REACHES_KM))
        self.log_reach = nn.Parameter((torch.tensor(REACHES_KM) / 100).log())
        self.hidden = nn.Linear(WIDTH + MESSAGE * len(REACHES_KM), WIDTH)
        self.output = nn.Linear(WIDTH, len(targets))
        for layer in (self.upstream, self.output):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def prepare(self, cases: Cases) -> None:
        self.base_rates = base_rates(outcomes(cases.weather, self.targets))
        inputs = self._inputs(cases.fields, cases.latest[:, 0])
        self.centre = inputs.nanmean(0)
        spread = (inputs - self.centre).square().nanmean((0, 1)).sqrt()
        self.spread = torch.where(spread > 0, spread, 1)

    def forward(self, fields: Tensor, times: Tensor, latest: Tensor) -> Tensor:
        """Log odds, (batch, station, target). They mean nothing at a station with no report."""
        ages, values = ages_and_values(latest)
        present, days = ages.isfinite(), ages.nan_to_num() / 24
        inputs = ((self._inputs(fields, latest) - self.centre) / self.spread).nan_to_num()
        inputs = 3 * (inputs / 3).asinh()  # a wild report must not give wild odds
        season = cycles(times, self.times_of_day)[:, None].expand(-1, len(self.station), -1)
        parts = [inputs, values[..., 0, :].isnan(), days[..., None].sqrt(), season]
        own = silu(self.own(torch.cat([*parts, self.station.expand(len(times), -1, -1)], -1)))
        others = self._from_upstream(self.message(own), inputs[..., self.reported :], present)
        return self.base_rates + self.output(silu(self.hidden(torch.cat([own, others], -1))))

    def loss(self, batch: Cases) -> Tensor:
        latest, observed = _drawn(batch.latest), outcomes(batch.weather, self.targets)
        observed = observed.masked_fill(ages_and_values(latest)[0].isnan()[..., None], torch.nan)
        return log_score(self(batch.fields, batch.times, latest), observed)

    def _from_upstream(self, messages: Tensor, local: Tensor, present: Tensor) -> Tensor:
        """Means over the stations near a point whose offset follows the local fields."""
        points = self.upstream(local).unflatten(-1, (-1, 2))  # (batch, station, view, 2)
        # −‖offset − point‖² / 2, less the term that is the same for all other stations
        nearness = torch.einsum("bsvd,sod->bsvo", points, self.offsets)
        nearness = nearness - self.offsets.square().sum(-1)[:, None] / 2
        nearness = nearness * (-2 * self.log_reach).exp()[:, None] - 1e4 * ~present[:, None, None]
        shares = nearness.clamp(min=-60).softmax(-1)  # far smaller ones are slow, as subnormals
        return (shares.flatten(1, 2) @ messages).view(*present.shape, -1)

    def _inputs(self, fields: Tensor, latest: Tensor) -> Tensor:
        """The latest values, their changes, and each field with its gradient and curvature."""
        _, values = ages_and_values(latest)
        east, north = gradient(fields, self.grid)
        curvature = gradient(east, self.grid)[0] + gradient(north, self.grid)[1]
        maps = torch.cat([fields, east, north, curvature], 1).flatten(2)
        local = (maps[..., self.corners] * self.weights).sum(-1).transpose(1, 2)
        # The change of pressure since the report tells whether a front has passed.
        since = [pa * local[..., k, None] - values[..., 0, j, None] for k, j, pa in self.pressures]
        values = torch.where(self.linear_below > 0, (values / self.linear_below).asinh(), values)
        return torch.cat([values[..., 0, :], values.diff(dim=-2).flatten(2), *since, local], -1)

    def parameter_group(self) -> dict[str, Any]:
        return {"params": self.parameters(), "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}


def _drawn(latest: Tensor) -> Tensor:
    """For training: each case's reports at one of their ages, most often the youngest."""
    count, ages = latest.shape[:2]
    age = torch.randint(-ages, ages, (count,), device=latest.device).clamp(min=0)
    ages_of, values = ages_and_values(latest[torch.arange(count, device=latest.device), age])
    values = values.masked_fill(torch.rand_like(values[..., :1, :]) < WITHHELD, torch.nan)
    ages_of = ages_of.masked_fill(torch.rand_like(ages_of) < WITHHELD, torch.nan)
    return torch.cat([ages_of[..., None], values.flatten(2)], -1)


def _pressures(summary: StationSummary) -> list[tuple[int, int, float]]:
    """The channel and the predictor that hold sea-level pressure, and the channel's unit in Pa."""
    return [
        (k, j, conversion(channel.variable, channel.units, "Pa")[0])
        for k, channel in enumerate(summary.layout.channels)
        for j, predictor in enumerate(summary.predictors)
        if quantity(channel.variable, channel.attrs, False) == "sea-level pressure"
        and channel.units
        and predictor.name == "msl_pa"
    ]


def _geometry(summary: StationSummary) -> dict[str, Tensor]:
    grid, middle = summary.layout.grid, summary.layout.grid.eastward.mean()
    lat, lon = (np.array(summary.stations[axis], float) for axis in ("lat", "lon"))
    # A station may lie just outside the outermost grid points.
    inside = (middle + (lon - middle + 180) % 360 - 180).clip(*grid.eastward[[0, -1]])
    corners, weights = grid.bilinear(lat.clip(*grid.lat[[0, -1]]), inside)
    east = ((lon - lon[:, None] + 180) % 360 - 180) * np.cos(np.deg2rad(lat))[:, None]
    offsets = np.deg2rad(np.stack([east, lat - lat[:, None]], -1)) * EARTH_RADIUS_KM / 100
    floats = {"weights": weights, "offsets": offsets}
    return {"corners": torch.tensor(corners)} | {
        k: torch.tensor(x).float() for k, x in floats.items()
    }
