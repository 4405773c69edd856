"""The published method (Lagerquist and Ling): a batch SOM for each month, merged into types."""

from calendar import month_abbr, month_name
from collections.abc import Iterator

import torch
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor

from isotach.data.stations.datamodule import Cases, StationSummary
from isotach.data.stations.weather import outcomes
from isotach.data.times import month_of
from isotach.errors import require_between, require_count
from isotach.maptyping.features import MapFeatures
from isotach.maptyping.model import TypeMap, TypingModel, frequencies
from isotach.maptyping.som import SOM


class BatchSOMTyping(TypingModel):
    """A probability is the event's frequency in the past cases of the three nearest types."""

    name = "batch_som"
    season_months = 0
    prototypes: Tensor  # (month, neuron, feature)
    neuron_types: Tensor  # (month, neuron)
    neuron_hits: Tensor

    def __init__(
        self,
        summary: StationSummary,
        *,
        distance: str = "gradient",
        rows: int = 8,
        columns: int = 8,
        types: int = 20,
        topology: str = "hexagonal",
        toroidal: bool = False,
        start: str = "pca",
        epochs: int = 20,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.som = SOM(
            rows, columns, epochs=epochs, topology=topology, toroidal=toroidal, start=start
        )
        require_count("model.types", types, least=2)
        require_between("model.types", types, 2, rows * columns)
        self.types_per_month, self.type_count = types, 12 * types
        self.features = MapFeatures(summary.layout, distance)
        self.register_buffer("prototypes", torch.zeros(12, rows * columns, self.features.count))
        for name in ("neuron_types", "neuron_hits"):
            self.register_buffer(name, torch.zeros(12, rows * columns, dtype=torch.long))

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        features, months = self.features.fit(cases.fields)(cases.fields), month_of(cases.times)
        for month in months.unique().tolist():
            own = features[months == month]
            self.som.seed = int(torch.randint(2**31, ()))
            self.prototypes[month] = self.som.fit(own).prototypes
            self.neuron_hits[month] = self.som.predict(own).bincount(
                minlength=len(self.som.lattice)
            )
            tree = linkage(self.prototypes[month].cpu(), "ward")
            merged = torch.from_numpy(cut_tree(tree, self.types_per_month)[:, 0])
            self.neuron_types[month] = month * self.types_per_month + merged

    def distances(self, fields: Tensor, times: Tensor) -> Tensor:
        """A type is as near as its nearest neuron."""
        features, months = self.features(fields), month_of(times)
        result = features.new_full((len(fields), self.type_count), torch.inf)
        for month in months.unique().tolist():
            own = months == month
            to_neurons = torch.cdist(features[own], self.prototypes[month])
            types = self.neuron_types[month].expand_as(to_neurons)
            result[own] = result[own].scatter_reduce(1, types, to_neurons, "amin")
        return result[:, None]

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        cases = self.past_cases(self.nearest(fields, times), times)[:, 0]
        return frequencies(cases, outcomes(self.archive.weather), super().estimate(fields, times))

    def maps(self) -> Iterator[TypeMap]:
        for month in self.months.nonzero()[:, 0].tolist():
            parts = (part[month] for part in (self.prototypes, self.neuron_types, self.neuron_hits))
            yield TypeMap(month_name[month + 1], 0, self.som.lattice, *parts)

    def type_name(self, slot: int, number: int) -> str:
        month, within = divmod(number, self.types_per_month)
        return f"{month_abbr[month + 1]}-type{within + 1}"
