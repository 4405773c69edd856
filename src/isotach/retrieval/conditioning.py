"""What every retrieval network is shown of its inputs."""

import torch
from torch import Tensor, nn

from isotach.data.pairs.augmentation import turned
from isotach.data.pairs.summary import COORDINATES, PairSummary
from isotach.geo.filling import fill_holes


class Conditioning(nn.Module):
    """Inputs in the file's units → (batch, features, y, x).

    First come the standardized inputs with their holes filled. Then come their slopes, where they
    are known, each pixel's place and, for a fixed box, the targets' mean fields.
    """

    mean: Tensor
    std: Tensor
    slope: Tensor
    maps: Tensor

    def __init__(self, summary: PairSummary) -> None:
        super().__init__()
        self.gridded = [k for k, c in enumerate(summary.inputs) if c.variable not in COORDINATES]
        mean, std, slope = map(summary.input_ranges.tensor, ("mean", "std", "slope"))
        axes = (torch.linspace(-1, 1, side) for side in summary.shape)
        maps = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        if summary.box:
            climatology = summary.box["mean"] - summary.target_ranges.tensor("mean")
            maps = torch.cat([maps, (climatology / summary.target_ranges.tensor("std")).asinh()])
        held = {"mean": mean, "std": std, "slope": (slope / std)[self.gridded], "maps": maps}
        for name, value in held.items():
            self.register_buffer(name, value, persistent=False)
        self.features = len(summary.inputs) + 3 * len(self.gridded) + len(maps)

    def forward(self, inputs: Tensor, view: int = 0) -> Tensor:
        """In a `view` other than 0 the places turn with the image, and so tell where north is."""
        inputs = turned(inputs, view)
        filled = fill_holes((inputs - self.mean) / self.std)
        slopes = torch.gradient(filled[:, self.gridded], dim=(-2, -1))
        return torch.cat(
            [
                filled,
                *(_asinh(slope / self.slope) for slope in slopes),  # a core is far steeper
                inputs[:, self.gridded].isnan(),
                turned(self.maps, view).expand(len(inputs), -1, -1, -1),
            ],
            1,
        )


def _asinh(x: Tensor) -> Tensor:
    """torch's own is not vectorized on a CPU, and took a tenth of a prediction."""
    return (x.abs() + (x.square() + 1).sqrt()).log().copysign(x)
