"""Networks that learn the stations' events from the gradient features, and the MLP baseline."""

from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from torch import Tensor, nn
from torch.nn import functional

from isotach.data.stations.datamodule import Cases
from isotach.data.stations.events import outcomes
from isotach.data.stations.summary import StationSummary
from isotach.errors import InputError, require_between, require_count, require_positive
from isotach.geo.geometry import Sphere
from isotach.maptyping.event_model import EventModel, base_rates, log_score
from isotach.maptyping.features import MapFeatures, cycle_count, cycles
from isotach.nn.training import dropped

# By built-in phenomenon. Precipitation has a space of its own, the others share one, and the two
# visibilities share their station's slope too. A user's phenomenon shares neither.
KIND_OF, SLOPE_OF = (0, 1, 1, 1), (0, 1, 1, 2)
MOST_REGIONS = 12


class StationNetwork(EventModel):
    """An encoder puts each field at a point of a small space, for each region and kind of weather.

    An event's log odds at a station are its base rate, plus a slope along that space, plus the
    season and the hour. Slopes are shared within a region, and decay towards climatology.
    """

    name = "mlp"
    centre: Tensor
    spread: Tensor
    base_rates: Tensor  # (station, target), as log odds
    region_of: Tensor  # (station,)
    space_of: Tensor  # (station, phenomenon)

    def __init__(
        self,
        summary: StationSummary,
        *,
        width: int = 256,
        dimensions: int = 4,
        region_km: float = 300,
        dropout: float = 0.45,
        learning_rate: float = 3e-3,
        weight_decay: float = 1.0,
        **others: Any,
    ) -> None:
        super().__init__(summary, **others)
        if not self.station_count:
            raise InputError(f"{self.name} learns from stations. Without any, use batch_som.")
        require_count("model.width", width)
        require_count("model.dimensions", dimensions)
        require_positive("model.region_km", region_km)
        require_positive("model.learning_rate", learning_rate)
        require_between("model.dropout", dropout, 0, 0.9)
        require_between("model.weight_decay", weight_decay, 0, 10)
        self.dropout, self.learning_rate, self.weight_decay = dropout, learning_rate, weight_decay
        region_of, stations = _regions(summary, region_km), self.station_count
        self.regions = regions = int(region_of.max()) + 1
        own = range(len(KIND_OF), len(self.phenomena))
        kinds, slopes = [*KIND_OF, *own], [*SLOPE_OF, *(k - 1 for k in own)]
        reported = [k for k, one in enumerate(self.phenomena) if one.name in summary.phenomena]
        self.kinds = sorted({kinds[k] for k in reported}) or [0]  # each is a phenomenon's number
        kind_of = torch.tensor([self.kinds.index(k) if k in self.kinds else 0 for k in kinds])
        self.phenomenon_of = [target.phenomenon for target in self.targets]
        self.kind_of = kind_of[self.phenomenon_of].tolist()
        self.slope_of = [slopes[k] for k in self.phenomenon_of]
        self.spaces = regions * len(self.kinds)
        self.register_buffer("region_of", region_of)
        self.register_buffer("space_of", kind_of * regions + region_of[:, None])

        self.features = MapFeatures(summary.layout, "gradient", summary.by_value)
        self.register_buffer("centre", torch.zeros(self.features.count))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("base_rates", torch.zeros(stations, len(self.targets)))
        harmonics, targets, slope_count = (
            cycle_count(summary.times_of_day),
            len(self.targets),
            max(slopes) + 1,
        )
        self.encoder = nn.ModuleDict(
            {
                "field": nn.Linear(self.features.count, width),
                "cycles": nn.Linear(harmonics, width, bias=False),
                "output": nn.Linear(width, self.spaces * dimensions),
            }
        )
        self.heads = nn.ParameterDict(
            {
                "bias": torch.zeros(stations, targets),
                "region_slope": 0.3 * torch.randn(regions, slope_count, dimensions),
                "event_slope": torch.zeros(regions, targets, dimensions),
                "station_slope": torch.zeros(stations, slope_count, dimensions),
                "region_cycles": torch.zeros(regions, targets, harmonics),
                "station_cycles": torch.zeros(stations, slope_count, harmonics),
            }
        )

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        features = self.features.fit(cases.fields)(cases.fields)
        self.centre = features.mean(0)
        self.spread = (features - self.centre).std().clamp(min=1e-6)
        self.base_rates = base_rates(outcomes(cases.weather, self.targets))

    def embed(self, fields: Tensor, times: Tensor, dropout: float = 0.0) -> Tensor:
        """(batch, space, dimension). Distance in these spaces is the learned distance."""
        features = dropped((self.features(fields) - self.centre) / self.spread, dropout)
        hidden = self.encoder["field"](features) + 3 * self.encoder["cycles"](self._cycles(times))
        output = self.encoder["output"](dropped(functional.silu(hidden), dropout))
        return output.unflatten(1, (self.spaces, -1))

    def slopes(self) -> Tensor:
        """(station, target, dimension)."""
        shared = 2 * self.heads["station_slope"] + self.heads["region_slope"][self.region_of]
        return shared[:, self.slope_of] + 0.3 * self.heads["event_slope"][self.region_of]

    def log_odds(self, points: Tensor) -> Tensor:
        """(batch, station, target), before the season and the hour."""
        own = points[:, self.space_of[:, self.phenomenon_of]]
        return self.base_rates + self.heads["bias"] + (own * self.slopes()).sum(-1)

    def cycle_odds(self, times: Tensor) -> Tensor:
        weights = self.heads["station_cycles"][:, self.slope_of]
        weights = weights + self.heads["region_cycles"][self.region_of]
        return torch.einsum("bc,sec->bse", self._cycles(times), weights)

    def _cycles(self, times: Tensor) -> Tensor:
        return cycles(times, self.summary.times_of_day).to(self.centre)

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        odds = self.log_odds(self.embed(fields, times)) + self.cycle_odds(times)
        return self.ordered(odds[..., : len(self.events)].sigmoid())

    def penalty(self, points: Tensor) -> Tensor | float:
        return 0.0

    def loss(self, batch: Cases) -> Tensor:
        points = self.embed(batch.fields, batch.times, self.dropout)
        odds = self.log_odds(points) + self.cycle_odds(batch.times)
        score = log_score(odds, outcomes(batch.weather, self.targets))
        return score + self.penalty(points) + super().loss(batch)

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = self.learning_rate
        return [
            {"params": self.encoder.parameters(), "weight_decay": self.weight_decay, "lr": rate},
            {"params": self.heads.parameters(), "weight_decay": 0.1, "lr": 3 * rate},
            *super().parameter_groups(),
        ]


def _regions(summary: StationSummary, region_km: float) -> Tensor:
    """Groups of stations that are at most `region_km` across, or wider if there would be many."""
    sphere = Sphere(summary.layout.grid)
    places = sphere.positions(*(np.array(summary.stations[axis], float) for axis in ("lat", "lon")))
    if len(places) == 1:
        return torch.zeros(1, dtype=torch.long)
    tree = linkage(squareform(sphere.distance(places, places).numpy(), checks=False), "complete")
    count = min(1 + int((tree[:, 2] > region_km).sum()), MOST_REGIONS)
    return torch.from_numpy(cut_tree(tree, count)[:, 0])
