"""Localization by scale (Buehner 2012): broad errors are correlated over a longer distance.

Z is split into its smooth part and the rest, and each gets a taper of its own:

    B = L_long ∘ (Z_broadᵀ Z_broad) + L_short ∘ (Z_fineᵀ Z_fine)

So the reach follows each variable's scales at each place. A sum of such terms is a covariance,
whatever the weights in Z, which a cutoff that varied from place to place would not promise.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from isotach.assimilation.localization import Localization, Strip, gaspari_cohn
from isotach.geo.smoothing import Smoother


@dataclass(frozen=True, kw_only=True)
class Multiscale(Localization):
    """`cutoff` is the long one.

    Args:
        angles: (layer or 1, lat, lon). The smooth part goes to the long taper times their cosine,
            and to the short one times their sine.
        blend: (lat, lon). The LETKF has one taper for each point: so much of it is the long one.
        variables: (2, rank, layer), unit vectors. For the long taper and for the short, their
            products are the taper between two layers. By default that is 1.
    """

    short_cutoff: float | Tensor
    smoother: Smoother = field(compare=False)
    angles: Tensor
    blend: Tensor
    variables: Tensor | None = None

    @cached_property
    def tapers(self) -> list[Localization]:
        shared = self.vertical_cutoff, self.layer_heights, self.shared
        return [Localization(self.geometry, x, *shared) for x in (self.cutoff, self.short_cutoff)]

    def terms(self, root: Tensor) -> list[tuple[Tensor, Localization]]:
        smooth, angles = self.smoother(root), self.angles.to(root)
        parts = [smooth * angles.cos(), torch.addcmul(root, smooth, angles.sin() - 1)]
        if self.variables is not None:
            factors = self.variables.to(root)[:, :, None, :, None, None]
            parts = [(x * own).flatten(0, 1) for x, own in zip(parts, factors, strict=True)]
        return list(zip(parts, self.tapers, strict=True))

    def tapered(self, distances: Strip) -> Strip:
        long, short = (gaspari_cohn(distances.taper, x.cutoff) for x in self.tapers)
        blend = distances.read(self.blend.to(long)[None, None])[:, 0]
        return distances._replace(taper=short.lerp(long, blend))
