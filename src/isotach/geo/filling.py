"""Continue a field smoothly into its holes."""

from torch import Tensor
from torch.nn import functional


def fill_holes(fields: Tensor) -> Tensor:
    """Replace NaN in (batch, channel, y, x) smoothly, from coarse scales to fine."""
    known = fields.isfinite()
    if known.all() or max(fields.shape[-2:]) == 1:
        return fields.nan_to_num()
    half = -(-fields.shape[-2] // 2), -(-fields.shape[-1] // 2)
    total, cover = (
        functional.adaptive_avg_pool2d(x, half) for x in (fields.nan_to_num(), known.float())
    )
    guess = functional.interpolate(fill_holes(total / cover), fields.shape[-2:], mode="bilinear")
    around = functional.pad(fields.where(known, guess), (1, 1, 1, 1), "replicate")
    return fields.where(known, functional.avg_pool2d(around, 3, stride=1))
