"""A self-organizing map as a differentiable layer."""

import torch
from torch import Tensor, nn

from isotach.nn.lattice import Lattice


class SOMLayer(nn.Module):
    """Soft assignment to prototypes: (..., features) → (..., neuron), summing to one.

    With `maps`, it is that many maps side by side: (..., maps, features) → (..., maps, neuron).
    Add `loss` to a network's loss to keep the map ordered.
    """

    lattice_distances: Tensor

    def __init__(
        self, lattice: Lattice, features: int, *, maps: int | None = None, temperature: float = 1.0
    ) -> None:
        super().__init__()
        self.lattice, self.temperature = lattice, temperature
        shape = (len(lattice), features) if maps is None else (maps, len(lattice), features)
        # A flat sheet with a little noise is ordered from the start.
        sheet = lattice.positions - lattice.positions.mean(0)
        sheet = nn.functional.pad(sheet / sheet.std().clamp(min=1e-6), (0, features))[:, :features]
        self.prototypes = nn.Parameter(sheet + 0.1 * torch.randn(shape))
        self.register_buffer("lattice_distances", lattice.squared_distances, persistent=False)

    def squared_distances(self, x: Tensor) -> Tensor:
        products = torch.einsum("...f,...nf->...n", x, self.prototypes)
        return x.square().sum(-1, keepdim=True) - 2 * products + self.prototypes.square().sum(-1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.squared_distances(x) / -self.temperature).softmax(-1)

    def loss(self, x: Tensor, sigma: float) -> Tensor:
        """Σₖ aₖ Σⱼ hₖⱼ ‖x − wⱼ‖², with a Gaussian neighbourhood h whose rows sum to one.

        This is the energy of Heskes (1999), with the soft assignment a in place of a winner.
        """
        squares = self.squared_distances(x)
        neighbourhood = (self.lattice_distances.to(x) / (-2 * sigma**2)).softmax(-1)
        assignment = (squares / -self.temperature).softmax(-1)
        return (assignment @ neighbourhood * squares).sum(-1).mean()
