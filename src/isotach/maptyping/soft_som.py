"""The default: differentiable maps, trained end to end on the stations' events."""

from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

import torch
from torch import Tensor

from isotach.data.stations.summary import StationSummary
from isotach.errors import require_between, require_positive
from isotach.maptyping.model import TypeMap, TypingModel
from isotach.maptyping.station_network import StationNetwork
from isotach.nn.lattice import Lattice
from isotach.nn.som import SOMLayer


class SoftSOMTyping(StationNetwork, TypingModel):
    """One map for each region and kind of weather. Each neuron is a type.

    A probability is Σₖ aₖ pₖ, the types' own probabilities p under the field's soft assignment a,
    with its odds then adjusted for the season and the hour. The field acts through a alone.

    Args:
        temperature: Lower values put more of the weight on the nearest types.
        order: The weight of the neighbourhood loss, beside the log score.
        network: The settings of `StationNetwork` and `TypingModel`.
    """

    name = "soft_som"
    explanation = (
        "The map types' chance weighs every type by its nearness, and is learned from all seasons "
        "and the whole region. The three nearest types have few cases, so their share can differ."
    )
    season_months = 1

    def __init__(
        self,
        summary: StationSummary,
        *,
        rows: int = 8,
        columns: int = 8,
        temperature: float = 0.3,
        order: float = 0.0005,
        **network: Any,
    ) -> None:
        super().__init__(summary, **network)
        self.save_hyperparameters(ignore="summary", logger=False)
        require_positive("model.temperature", temperature)
        require_between("model.order", order, 0, 100)
        dimensions = self.heads["region_slope"].shape[-1]
        self.som = SOMLayer(
            Lattice(rows, columns), dimensions, maps=self.spaces, temperature=temperature
        )
        self.order, self.type_count, self.slot_of = order, rows * columns, self.space_of.clone()

    def type_probabilities(self) -> Tensor:
        """(station, target, type)."""
        prototypes = self.som.prototypes[self.space_of[:, self.phenomenon_of]]
        along = torch.einsum("sekd,sed->sek", prototypes, self.slopes())
        return (along + (self.base_rates + self.heads["bias"])[..., None]).sigmoid()

    def log_odds(self, points: Tensor) -> Tensor:
        assignment, tables = self.som(points), self.type_probabilities()
        by_kind = assignment.unflatten(1, (len(self.kinds), self.regions))[:, :, self.region_of]
        mixed = torch.einsum("bmsk,sek->bsem", by_kind, tables)
        return mixed[:, :, range(len(self.kind_of)), self.kind_of].logit(1e-6)

    def penalty(self, points: Tensor) -> Tensor:
        return self.order * self.som.loss(points, sigma=1.0)

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = {"params": self.som.parameters(), "weight_decay": 0.0, "lr": 5 * self.learning_rate}
        return [*super().parameter_groups(), own]

    def distances(self, fields: Tensor, times: Tensor) -> Tensor:
        return self.som.squared_distances(self.embed(fields, times)).clamp(min=0).sqrt()

    def maps(self) -> Iterator[TypeMap]:
        types, hits = torch.arange(self.type_count), self.archive.hits(self.type_count)
        for slot, prototypes in enumerate(self.som.prototypes):
            yield TypeMap(
                self.slot_title(slot), slot, self.som.lattice, prototypes, types, hits[slot]
            )

    def slot_title(self, slot: int) -> str:
        kind, region = divmod(slot, self.regions)
        return f"{self.phenomena[self.kinds[kind]].title}, region {ascii_uppercase[region]}"

    def type_name(self, slot: int, number: int) -> str:
        kind, region = divmod(slot, self.regions)
        name = self.phenomena[self.kinds[kind]].name
        prefix = {"precip": "P", "visibility": "V"}.get(name, name)
        return f"{prefix}-{ascii_uppercase[region]}{number + 1}"
