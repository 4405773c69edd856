"""Networks that learn the stations' events from the gradient features, and the MLP baseline."""

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from torch import Tensor, nn
from torch.nn import functional

from isotach.data.stations.datamodule import Cases, StationSummary
from isotach.data.stations.weather import EVENTS, PHENOMENA, Event, outcomes, phenomenon_of
from isotach.data.times import DAY, YEAR, apart_in_day
from isotach.errors import require_between, require_count, require_positive
from isotach.geo.geometry import Sphere
from isotach.maptyping.features import MapFeatures
from isotach.maptyping.model import EventModel
from isotach.nn.training import dropped, set_learning_rates, share_done

# Milder thresholds are common, and teach the network where the rare ones lie.
LADDER = (
    *EVENTS,
    *(Event("", "precip", mm, "") for mm in (0.2, 3, 6)),
    *(Event("", "visibility", metres, "") for metres in (3000, 6000, 12000)),
)
KINDS = ("Precipitation", "Visibility")
KIND_OF = [int(phenomenon != "precip") for phenomenon in PHENOMENA]
SLOPE_OF = [0, 1, 1, 2]  # by phenomenon: the two visibilities share their station's slope
MOST_REGIONS = 12
PRIOR_EVENTS = 2  # pull a station's base rate towards that of all stations


class StationNetwork(EventModel):
    """An encoder puts each field at a point of a small space, for each region and kind of weather.

    An event's log odds at a station are its base rate, plus a slope along that space, plus the
    season and the hour. Slopes are shared within a region, and decay towards climatology.
    """

    name = "mlp"
    learns_by_gradient = True
    centre: Tensor
    spread: Tensor
    base_rates: Tensor  # (station, event), as log odds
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
    ) -> None:
        super().__init__(summary)
        require_count("model.width", width)
        require_count("model.dimensions", dimensions)
        require_positive("model.region_km", region_km)
        require_positive("model.learning_rate", learning_rate)
        require_between("model.dropout", dropout, 0, 0.9)
        require_between("model.weight_decay", weight_decay, 0, 10)
        self.dropout, self.learning_rate, self.weight_decay = dropout, learning_rate, weight_decay
        region_of, stations = _regions(summary, region_km), self.station_count
        self.regions = regions = int(region_of.max()) + 1
        self.kinds = sorted({KIND_OF[list(PHENOMENA).index(name)] for name in summary.phenomena})
        kind_of = torch.tensor([self.kinds.index(k) if k in self.kinds else 0 for k in KIND_OF])
        self.spaces = regions * len(self.kinds)
        self.register_buffer("region_of", region_of)
        self.register_buffer("space_of", kind_of * regions + region_of[:, None])

        self.features = MapFeatures(summary.layout, "gradient")
        self.register_buffer("centre", torch.zeros(self.features.count))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("base_rates", torch.zeros(stations, len(LADDER)))
        cycles = 4 if len(summary.times_of_day) == 1 else 8
        self.encoder = nn.ModuleDict(
            {
                "field": nn.Linear(self.features.count, width),
                "cycles": nn.Linear(cycles, width, bias=False),
                "output": nn.Linear(width, self.spaces * dimensions),
            }
        )
        self.heads = nn.ParameterDict(
            {
                "bias": torch.zeros(stations, len(LADDER)),
                "region_slope": 0.3 * torch.randn(regions, 3, dimensions),
                "event_slope": torch.zeros(regions, len(LADDER), dimensions),
                "station_slope": torch.zeros(stations, 3, dimensions),
                "region_cycles": torch.zeros(regions, len(LADDER), cycles),
                "station_cycles": torch.zeros(stations, 3, cycles),
            }
        )

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        features = self.features.fit(cases.fields)(cases.fields)
        self.centre = features.mean(0)
        self.spread = (features - self.centre).std().clamp(min=1e-6)
        happened = outcomes(cases.weather, LADDER)
        events, known = happened.nansum(0), happened.isfinite().sum(0)
        overall = (events.sum(0) + 0.5) / (known.sum(0) + 1)
        self.base_rates = ((events + PRIOR_EVENTS) / (known + PRIOR_EVENTS / overall)).logit(1e-6)

    def cycles(self, times: Tensor) -> Tensor:
        """Two harmonics of the year and, if training has several, of the nearest trained hour."""
        hours = times.new_tensor(self.summary.times_of_day)
        turns = [times % YEAR / YEAR]
        if len(hours) > 1:
            turns.append(hours[apart_in_day(times[:, None], hours).argmin(1)] / DAY)
        angles = torch.stack([2 * torch.pi * k * turn for turn in turns for k in (1, 2)], 1)
        return torch.cat([angles.sin(), angles.cos()], 1)

    def embed(self, fields: Tensor, times: Tensor) -> Tensor:
        """(batch, space, dimension). Distance in these spaces is the learned distance."""
        features = self._dropped((self.features(fields) - self.centre) / self.spread)
        hidden = self.encoder["field"](features) + 3 * self.encoder["cycles"](self.cycles(times))
        output = self.encoder["output"](self._dropped(functional.silu(hidden)))
        return output.unflatten(1, (self.spaces, -1))

    def slopes(self) -> Tensor:
        """(station, event, dimension)."""
        heads, own = self.heads, [SLOPE_OF[k] for k in phenomenon_of(LADDER)]
        shared = 2 * heads["station_slope"] + heads["region_slope"][self.region_of]
        return shared[:, own] + 0.3 * heads["event_slope"][self.region_of]

    def log_odds(self, points: Tensor) -> Tensor:
        """(batch, station, event), before the season and the hour."""
        own = points[:, self.space_of[:, phenomenon_of(LADDER)]]
        return self.base_rates + self.heads["bias"] + (own * self.slopes()).sum(-1)

    def cycle_odds(self, times: Tensor) -> Tensor:
        own = [SLOPE_OF[k] for k in phenomenon_of(LADDER)]
        weights = self.heads["station_cycles"][:, own] + self.heads["region_cycles"][self.region_of]
        return torch.einsum("bc,sec->bse", self.cycles(times), weights)

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        odds = self.log_odds(self.embed(fields, times)) + self.cycle_odds(times)
        probabilities = odds[..., : len(EVENTS)].sigmoid()
        # A higher threshold is never the more likely.
        ladders = probabilities.split([phenomenon_of().count(k) for k in range(len(PHENOMENA))], -1)
        return torch.cat([ladder.cummin(-1).values for ladder in ladders], -1)

    def penalty(self, points: Tensor) -> Tensor | float:
        return 0.0

    def training_step(self, batch: Cases, _: int) -> Tensor:
        points, happened = self.embed(batch.fields, batch.times), outcomes(batch.weather, LADDER)
        odds, known = self.log_odds(points) + self.cycle_odds(batch.times), happened.isfinite()
        scores = functional.binary_cross_entropy_with_logits(
            odds, happened.nan_to_num(), reduction="none"
        )
        log_score = (scores * known).sum() / known.sum().clamp(min=1)
        self.log("train_loss", log_score, on_step=False, on_epoch=True, batch_size=len(points))
        return log_score + self.penalty(points)

    def parameter_groups(self) -> list[dict[str, object]]:
        return [
            {"params": self.encoder.parameters(), "weight_decay": self.weight_decay},
            {"params": self.heads.parameters(), "weight_decay": 0.1, "lr": 3 * self.learning_rate},
        ]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameter_groups(), self.learning_rate, fused=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        set_learning_rates(optimizer, share_done(self.trainer), decay=1.0)

    def _dropped(self, x: Tensor) -> Tensor:
        return dropped(x, self.dropout * self.training)


def _regions(summary: StationSummary, region_km: float) -> Tensor:
    """Groups of stations that are at most `region_km` across, or wider if there would be many."""
    sphere = Sphere(summary.layout.grid)
    places = sphere.positions(*(np.array(summary.stations[axis], float) for axis in ("lat", "lon")))
    if len(places) == 1:
        return torch.zeros(1, dtype=torch.long)
    tree = linkage(squareform(sphere.distance(places, places).numpy(), checks=False), "complete")
    count = min(1 + int((tree[:, 2] > region_km).sum()), MOST_REGIONS)
    return torch.from_numpy(cut_tree(tree, count)[:, 0])
