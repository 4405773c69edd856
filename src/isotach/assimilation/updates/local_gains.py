"""W S f(A) z for every point of many tiles, where A = I + Sᵀ W S and f is 1/λ or 1/(λ + √λ).

The points of a tile share S, the union of their observations, and differ only in the taper W.
"""

import math

import torch
from torch import Tensor

from isotach.assimilation.updates.local_transforms import solved_both

TOLERANCE = 1e-3  # on a pessimistic estimate of the relative error
FLOAT32_CONDITION = 4000
NEGLIGIBLE = 1e-7  # an observation's tapered weight, beside the background's
POINTS_PER_SOLVE = {"cpu": 32, "cuda": 4096}
EIGH_COST = 1100  # for an n×n matrix, in n² multiplications of a large matrix product


def transform_functions(eigenvalues: Tensor) -> Tensor:
    return torch.stack([eigenvalues, eigenvalues + eigenvalues.sqrt()]).reciprocal()


def local_gains(s: Tensor, taper: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Two of (tile, layer × point, near), by whichever way is cheaper.

    `s` is (tile, near, sample), `taper` (tile, point, near), and `z` (tile, layer × point, sample).
    """
    (_, near, samples), layers = s.shape, z.shape[1] // taper.shape[1]
    sizes = s.square().sum(2).float()
    taper = taper * (taper * sizes[:, None] > NEGLIGIBLE)
    bound = _largest_eigenvalue(s, taper, sizes)
    dtype = torch.float32 if bound < FLOAT32_CONDITION else torch.float64
    rate = 2 * math.atanh(bound**-0.5)  # at which Chebyshev coefficients fall
    degree = max(2, math.ceil(math.log(bound**0.5 / TOLERANCE) / rate))
    direct = EIGH_COST * float(((taper > 0).sum(2).clamp(max=samples) + 8.0).square().mean())
    if degree * layers * near * samples * dtype.itemsize / 2 < direct:
        s, taper, z = (x.to(dtype).contiguous() for x in (s, taper, z))
        for_mean, for_anomalies = _by_iteration(s, taper, z, bound, degree)
    else:  # in float32, LAPACK can return NaN for so wide a range of values
        for_mean, for_anomalies = _by_points(s.double(), taper.double(), z.double(), bound)
    return for_mean, for_anomalies


def _largest_eigenvalue(s: Tensor, taper: Tensor, sizes: Tensor) -> float:
    """A bound on that of any A: the trace, or the Frobenius norm where that repays its cost."""
    bound = float((taper @ sizes[..., None]).max())
    if 20 < bound < 1e6 and s.shape[1] < 8 * s.shape[2]:
        bound = float(((taper @ (s.float() @ s.float().mT).square_()) * taper).sum(2).max()) ** 0.5
    return 1.01 + bound


def _by_iteration(s: Tensor, taper: Tensor, z: Tensor, bound: float, degree: int) -> list[Tensor]:
    """Chebyshev series of both functions on [1, bound]. Each term costs two matrix products."""
    angles = torch.pi * (torch.arange(degree + 1, dtype=torch.float64) + 0.5) / (degree + 1)
    values = transform_functions(1 + (bound - 1) * (1 + angles.cos()) / 2)
    series = values @ (angles[:, None] * torch.arange(degree + 1)).cos() * 2 / (degree + 1)

    def weighted(x: Tensor) -> Tensor:
        return (x @ s.mT).unflatten(1, (-1, taper.shape[1])).mul_(taper[:, None]).flatten(1, 2)

    before, now = z.clone(), torch.baddbmm(z, weighted(z), s, beta=-1, alpha=2 / (bound - 1))
    sums = [torch.add(z * (c[0] / 2), now, alpha=c[1]) for c in series.tolist()]
    for coefficients in series.T[2:].tolist():
        before.add_(now, alpha=2).baddbmm_(weighted(now), s, beta=-1, alpha=4 / (bound - 1))
        before, now = now, before
        for total, coefficient in zip(sums, coefficients, strict=True):
            total.add_(now, alpha=coefficient)
    return [weighted(total) for total in sums]


def _by_points(s: Tensor, taper: Tensor, z: Tensor, bound: float) -> list[Tensor]:
    """Point by point, among its observations or among the samples, whichever are fewer."""
    (tiles, points, near), samples = taper.shape, s.shape[2]
    taper, z = taper.flatten(0, 1), z.unflatten(1, (-1, points)).permute(0, 2, 3, 1).flatten(0, 1)
    counts = (taper > 0).sum(1)

    def solve(chosen: Tensor) -> Tensor:
        weights, index = taper[chosen].topk(max(1, int(counts[chosen].max())), sorted=False)
        roots = weights.sqrt()[..., None]
        b = s[chosen[:, None] // points, index].mul_(roots)  # √W S
        few = b.shape[1] <= samples
        gram, right = (b @ b.mT, b @ z[chosen]) if few else (b.mT @ b, z[chosen])
        gains = torch.stack([x if few else b @ x for x in _applied(gram, right, bound)]) * roots
        whole = gains.new_zeros(2, len(chosen), near, z.shape[2])
        return whole.scatter_(2, index[None, ..., None].expand_as(gains), gains)

    order = counts.argsort(descending=True)
    gains = torch.cat([solve(x) for x in order.split(POINTS_PER_SOLVE[s.device.type])], 1)
    return list(gains[:, order.argsort()].unflatten(1, (tiles, points)).movedim(4, 2).flatten(2, 3))


def _applied(gram: Tensor, right: Tensor, bound: float) -> tuple[Tensor, ...]:
    """Both functions of I + `gram`, times `right`."""
    if not gram.is_cpu:  # a GPU is slow to decompose many small matrices, and fast to multiply them
        return solved_both(gram, right, right, bound)
    eigenvalues, vectors = torch.linalg.eigh(gram)
    functions = transform_functions(1 + eigenvalues.clamp(min=0))[..., None]
    return tuple(vectors @ x for x in functions * (vectors.mT @ right))
