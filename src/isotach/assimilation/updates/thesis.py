"""The thesis's stochastic filter: dense, with a Gaussian decorrelation matrix, B = L ∘ P.

The Woodbury identity gives three forms of one update. With D = Y − H Xᵇ:

    observation   Xᵃ = Xᵇ + B Hᵀ (H B Hᵀ + R)⁻¹ D
    increment     Xᵃ = Xᵇ + (B⁻¹ + Hᵀ R⁻¹ H)⁻¹ Hᵀ R⁻¹ D
    state         Xᵃ = (B⁻¹ + Hᵀ R⁻¹ H)⁻¹ (B⁻¹ Xᵇ + Hᵀ R⁻¹ Y)

Here, as in the thesis, members are columns: Xᵇ is (n, members) and Y is (m, members).
"""

import torch
from torch import Tensor
from torch.linalg import inv, solve

from isotach.assimilation.localization import gaussian
from isotach.assimilation.observations.vector import Observations
from isotach.assimilation.updates.batches import over_cases
from isotach.geo.geometry import Geometry

ROWS_AT_ONCE = 256


def observation_form(xb: Tensor, y: Tensor, hb: Tensor, h: Tensor, r: Tensor) -> Tensor:
    """Takes H B, (m, n), since it needs no more of B. `r` is the diagonal of R."""
    return xb + hb.T @ solve(h @ hb.T + r.diag(), y - h @ xb)


def increment_form(xb: Tensor, y: Tensor, b: Tensor, h: Tensor, r: Tensor) -> Tensor:
    weighted = h.to_dense().T / r  # Hᵀ R⁻¹
    return xb + solve(inv(b) + weighted @ h.to_dense(), weighted @ (y - h @ xb))


def state_form(xb: Tensor, y: Tensor, b: Tensor, h: Tensor, r: Tensor) -> Tensor:
    weighted, precision = h.to_dense().T / r, inv(b)
    return solve(precision + weighted @ h.to_dense(), precision @ xb + weighted @ y)


FORMS = {"observation": observation_form, "increment": increment_form, "state": state_form}


@over_cases
def thesis_update(
    ensemble: Tensor,
    observations: Observations,
    root: Tensor,
    generator: torch.Generator,
    geometry: Geometry,
    radius: float | Tensor,
    form: str = "observation",
) -> Tensor:
    """Analyse each observed variable of (member, layer, lat, lon) on its own."""
    analysis, points = ensemble.clone(), geometry.grid_positions().to(ensemble.device)
    for channel, own in observations.by_channel(len(points)):
        background = ensemble[:, channel].flatten(1).double()
        z, h = root[:, channel].flatten(1), _operator(own, len(points))

        def covariance(rows: Tensor, z: Tensor = z) -> Tensor:
            result = z.new_empty(len(rows), len(points))
            for start in range(0, len(rows), ROWS_AT_ONCE):
                part = rows[start : start + ROWS_AT_ONCE]
                taper = gaussian(geometry.distance(points[part], points), radius)
                result[start : start + ROWS_AT_ONCE] = (z[:, part].T @ z) * taper
            return result

        if form == "observation":
            touched = h.indices()[1].unique()
            b = h.index_select(1, touched) @ covariance(touched)
        else:
            b = covariance(torch.arange(len(points), device=points.device))
        # The update does not care where zero is, and B⁻¹ Xᵇ loses fewer digits about the mean.
        mean = background.mean(0)[:, None]
        y = own.perturbed(len(ensemble), generator, centred=False).T - h @ mean
        updated = FORMS[form](background.T - mean, y, b, h, own.errors.square()) + mean
        analysis[:, channel] = updated.T.unflatten(1, ensemble.shape[-2:])
    return analysis


def _operator(observations: Observations, points: int) -> Tensor:
    """H as a sparse matrix, (m, n)."""
    used = observations.weights != 0
    index = torch.stack([used.nonzero()[:, 0], observations.corners[used]])
    size = (len(observations), points)
    weights = observations.weights[used]
    return torch.sparse_coo_tensor(index, weights, size, check_invariants=True).coalesce()
