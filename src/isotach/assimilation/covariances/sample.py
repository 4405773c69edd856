"""The ensemble's own covariance."""

from torch import Tensor


def anomalies(ensemble: Tensor) -> Tensor:
    """Z, such that Zᵀ Z is the sample covariance; in float64."""
    departures = ensemble.double() - ensemble[0]  # so that equal members give exactly zero
    return departures.sub_(departures.mean(0)).div_((len(ensemble) - 1) ** 0.5)
