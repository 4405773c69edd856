"""The published method (Lagerquist and Ling): a batch SOM for each month, merged into types."""

from calendar import month_abbr, month_name
from collections.abc import Iterator

import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor

from isotach.data.stations.datamodule import Cases
from isotach.data.stations.events import outcomes
from isotach.data.stations.summary import StationSummary
from isotach.data.times import month_of
from isotach.errors import require_between, require_count
from isotach.maptyping.event_model import frequencies
from isotach.maptyping.features import MapFeatures
from isotach.maptyping.model import TypeMap, TypingModel
from isotach.maptyping.som import SOM


class BatchSOMTyping(TypingModel):
    """A probability is the event's frequency in the past cases of the three nearest types.

    Args:
        types: Into how many each map's neurons are merged. With None, each neuron is a type.
        by_month: A map for each month, or else one for the whole year.
        reports: The settings of `TypingModel`.
    """

    name = "batch_som"
    explanation = "The map types' chance is the frequency in the three nearest types' past cases."
    prototypes: Tensor  # (map, neuron, feature)
    neuron_types: Tensor  # (map, neuron)
    neuron_hits: Tensor

    def __init__(
        self,
        summary: StationSummary,
        *,
        distance: str = "gradient",
        rows: int = 8,
        columns: int = 8,
        types: int | None = 20,
        by_month: bool = True,
        topology: str = "hexagonal",
        toroidal: bool = False,
        start: str = "pca",
        epochs: int = 20,
        **reports: float,
    ) -> None:
        super().__init__(summary, **reports)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.som = SOM(
            rows, columns, epochs=epochs, topology=topology, toroidal=toroidal, start=start
        )
        types = rows * columns if types is None else types
        require_count("model.types", types, least=2)
        require_between("model.types", types, 2, rows * columns)
        self.by_month, maps = by_month, 12 if by_month else 1
        self.types_per_map, self.type_count = types, maps * types
        self.season_months = 0 if by_month else 1
        self.features = MapFeatures(summary.layout, distance, summary.by_value)
        self.register_buffer("prototypes", torch.zeros(maps, rows * columns, self.features.count))
        for name in ("neuron_types", "neuron_hits"):
            self.register_buffer(name, torch.zeros(maps, rows * columns, dtype=torch.long))

    def _map_of(self, times: Tensor) -> Tensor:
        return month_of(times) * self.by_month

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        if not self.by_month and not self.station_count:
            self.months.fill_(True)  # nothing depends on the month
        features, maps = self.features.fit(cases.fields)(cases.fields), self._map_of(cases.times)
        for k in maps.unique().tolist():
            own, self.som.seed = features[maps == k], int(torch.randint(2**31, ()))
            self.prototypes[k] = self.som.fit(own).prototypes
            self.neuron_hits[k] = self.som.predict(own).bincount(minlength=len(self.som.lattice))
            merged = cut_tree(linkage(self.prototypes[k].cpu(), "ward"), self.types_per_map)[:, 0]
            self.neuron_types[k] = k * self.types_per_map + self.neuron_types.new_tensor(merged)
        self.remember(cases)

    def distances(self, fields: Tensor, times: Tensor) -> Tensor:
        """A type is as near as its nearest neuron."""
        features, maps = self.features(fields), self._map_of(times)
        result = features.new_full((len(fields), self.type_count), torch.inf)
        for k in maps.unique().tolist():
            own = maps == k
            to_neurons = torch.cdist(features[own], self.prototypes[k])
            types = self.neuron_types[k].expand_as(to_neurons)
            result[own] = result[own].scatter_reduce(1, types, to_neurons, "amin")
        return result[:, None]

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        cases = self.past_cases(self.nearest(fields, times), times)[:, 0]
        observed = outcomes(self.archive.weather, self.events)
        return frequencies(cases, observed, self.climatology_at(times))

    def maps(self) -> Iterator[TypeMap]:
        for k in self.neuron_hits.sum(1).nonzero()[:, 0].tolist():
            parts = (part[k] for part in (self.prototypes, self.neuron_types, self.neuron_hits))
            title = month_name[k + 1] if self.by_month else "The whole year"
            yield TypeMap(title, 0, self.som.lattice, *parts)

    def type_name(self, slot: int, number: int) -> str:
        month, within = divmod(number, self.types_per_map)
        return f"{month_abbr[month + 1]}-" * self.by_month + f"type{within + 1}"
