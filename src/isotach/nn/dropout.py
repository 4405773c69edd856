"""Dropout for a network that is trained on two members at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn import functional


class PairedDropout(nn.Module):
    """Drops whole channels. Within `pairs`, the two halves of a batch lose the same ones."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.is_paired = share, False

    def forward(self, x: Tensor) -> Tensor:
        if not self.share or not (self.training or self.is_paired):
            return x
        copies = 2 if self.is_paired else 1
        kept = functional.dropout(x.new_ones(len(x) // copies, x.shape[1], 1, 1), self.share)
        return x * kept.repeat(copies, 1, 1, 1)


@contextmanager
def pairs(network: nn.Module) -> Iterator[None]:
    """Train on two members of each case, with no dropout that could set them apart.

    That would give them a spread which forecasts then lack.
    """
    paired = [module for module in network.modules() if isinstance(module, PairedDropout)]
    network.eval()
    for module in paired:
        module.is_paired = True
    try:
        yield
    finally:
        network.train()
        for module in paired:
            module.is_paired = False
