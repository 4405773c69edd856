"""The EnKF on a modified Cholesky estimate of B⁻¹ (Nino-Ruiz, Sandu and Deng 2018).

Each point is regressed on the earlier points within `radius` cells. The coefficients make a
sparse triangle T and the residual variances a diagonal D:

    B⁻¹ = Tᵀ D⁻¹ T,    Xᵃ = Xᵇ + (B⁻¹ + Hᵀ R⁻¹ H)⁻¹ Hᵀ R⁻¹ (Y − H Xᵇ)
"""

from functools import lru_cache

import torch
from torch import Tensor

from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.banded import solve_banded
from isotach.assimilation.updates.batches import over_cases
from isotach.geo.grid import Grid

VALUES_AT_ONCE = 2**22


@over_cases
def modified_cholesky_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    grid: Grid,
    radius: int,
    ridge: float,
) -> Tensor:
    """Analyse each observed variable of (member, layer, lat, lon) on its own."""
    analysis = ensemble.clone()
    earlier = predecessors(grid.shape, grid.wraps, radius).to(ensemble.device)
    for channel, own in observations.by_channel(grid.size):
        z = root[:, channel].flatten(1).T.contiguous()
        if not z.any():  # equal members, which no observation can move
            continue
        band = z.new_zeros(grid.size, min(grid.size, (radius + 1) * grid.shape[1] + 1))
        # The published ridge is on sums of squares in kelvin or m/s. Ours follows the units.
        variance = z.square().sum(1).mean()
        penalty = ridge * variance / (len(ensemble) - 1) + 1e-200
        size = max(1, VALUES_AT_ONCE // (earlier.shape[1] * max(earlier.shape[1], z.shape[1])))
        for points in torch.arange(grid.size, device=z.device).split(size):
            _add_squares(band, *_rows_of_factor(z, points, earlier[points], penalty))
        errors = own.errors.clamp(min=1e-6 * variance.sqrt())
        h = own.weights / errors[:, None]  # R^-½ H
        _add_squares(band, own.corners, h)
        members = ensemble[:, channel : channel + 1]
        misses = own.perturbed(len(ensemble), generator, centred=True) - own.observe(members)
        terms = (h[..., None] * (misses / errors).T[:, None]).flatten(0, 1)
        right = z.new_zeros(grid.size, len(ensemble)).index_add_(0, own.corners.flatten(), terms)
        analysis[:, channel] += _solve(band, right).T.unflatten(1, grid.shape).to(analysis)
    return analysis


@lru_cache(maxsize=1)
def predecessors(shape: tuple[int, int], wraps: bool, radius: int) -> Tensor:
    """For each point, the earlier ones in its box, (point, place); −1 where there is none."""
    rows, columns = shape
    row, column = torch.arange(rows)[:, None, None, None], torch.arange(columns)[:, None, None]
    across = torch.arange(-radius, radius + 1)
    near_row = row + torch.arange(-min(radius, rows - 1), 1)[:, None]
    near_column = (column + across[:columns]) % columns if wraps else column + across
    index = near_row * columns + near_column
    valid = (near_row >= 0) & (near_column >= 0) & (near_column < columns)
    index = index.where(valid & (index < row * columns + column), -1).flatten(2).flatten(0, 1)
    return index.topk(int((index >= 0).sum(1).max())).values


def _rows_of_factor(
    z: Tensor, points: Tensor, earlier: Tensor, ridge: Tensor
) -> tuple[Tensor, Tensor]:
    """The columns and values of those rows of D^-½ T."""
    x, y = z[earlier] * (earlier >= 0)[..., None], z[points, :, None]
    few = x.shape[1] <= x.shape[2]
    gram = x @ x.mT if few else x.mT @ x
    gram.diagonal(0, 1, 2).add_(ridge)
    slopes = torch.linalg.solve(gram, x @ y) if few else x @ torch.linalg.solve(gram, y)
    variances = (y - x.mT @ slopes).square().sum(1).clamp(min=1e-6 * ridge)
    columns = torch.cat([points[:, None], earlier.where(earlier >= 0, points[:, None])], 1)
    return columns, torch.cat([torch.ones_like(variances), -slopes[..., 0]], 1) * variances.rsqrt()


def _add_squares(band: Tensor, columns: Tensor, values: Tensor) -> None:
    """Add MᵀM, for sparse rows M, to a matrix kept as band[j, i − j] for i ≥ j."""
    below = columns[:, :, None] - columns[:, None]
    products = values[:, :, None] * values[:, None] * (below >= 0)
    places = columns[:, None] * band.shape[1] + below.clamp(0, band.shape[1] - 1)
    band.view(-1).index_add_(0, places.flatten(), products.flatten())


def _solve(band: Tensor, right: Tensor) -> Tensor:
    index, width = torch.arange(len(band), device=band.device), band.shape[1]

    def block(rows: slice, columns: slice) -> Tensor:
        i, j = index[rows, None], index[columns]
        return band[torch.minimum(i, j), (i - j).abs().clamp(max=width - 1)] * (
            (i - j).abs() < width
        )

    return solve_banded(block, (index + width).clamp(max=len(band)), right)
