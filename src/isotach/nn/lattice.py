"""The arrangement of a self-organizing map's neurons."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from isotach.errors import InputError, require_choice, require_count

HEXAGONAL_ROW = 3**0.5 / 2


@dataclass(frozen=True)
class Lattice:
    """Neurons are numbered row by row, one unit apart. Hexagonal maps shift their odd rows."""

    rows: int
    columns: int
    topology: str = "rectangular"
    toroidal: bool = False

    def __post_init__(self) -> None:
        require_count("The number of rows", self.rows)
        require_count("The number of columns", self.columns)
        require_choice("topology", self.topology, ("rectangular", "hexagonal"))
        if self.hexagonal and self.toroidal and self.rows % 2:
            raise InputError("A hexagonal torus needs an even number of rows.")

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def hexagonal(self) -> bool:
        return self.topology == "hexagonal"

    @cached_property
    def positions(self) -> Tensor:
        """(neuron, 2): down, then across."""
        row, column = torch.cartesian_prod(torch.arange(self.rows), torch.arange(self.columns)).T
        if self.hexagonal:
            return torch.stack([row * HEXAGONAL_ROW, column + row % 2 / 2], 1)
        return torch.stack([row, column], 1).float()

    @cached_property
    def squared_distances(self) -> Tensor:
        apart = (self.positions[:, None] - self.positions).abs()
        if self.toroidal:
            size = torch.tensor(
                [self.rows * (HEXAGONAL_ROW if self.hexagonal else 1), self.columns]
            )
            apart = torch.minimum(apart, size - apart)
        return apart.square().sum(-1)

    @cached_property
    def adjacent(self) -> Tensor:
        """Which neurons touch: eight on a rectangular map, six on a hexagonal one."""
        return (self.squared_distances > 0) & (self.squared_distances < 2.1)

    def u_matrix(self, prototypes: Tensor) -> Tensor:
        """The mean distance from each prototype to those of the neurons that it touches."""
        adjacent = self.adjacent.to(prototypes.device)
        return (torch.cdist(prototypes, prototypes) * adjacent).sum(-1) / adjacent.sum(-1).clamp(
            min=1
        )
