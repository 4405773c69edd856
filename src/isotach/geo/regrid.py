"""Interpolate from any grid to a latitude-longitude grid that it covers."""

import numpy as np
from scipy.spatial import Delaunay, KDTree

from isotach.errors import InputError
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid

NEIGHBOURS = 9


class Regridder:
    """(..., y, x) on the source's coordinates → (..., lat, lon) on `target`."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray, target: Grid) -> None:
        self.corners, self.weights = interpolation(lat, lon, target)
        self.shape = target.shape

    def __call__(self, values: np.ndarray) -> np.ndarray:
        around = values.reshape(*values.shape[:-2], -1)[..., self.corners]
        sampled = np.where(self.weights > 1e-6, around * self.weights, 0).sum(-1)
        sampled /= np.where(self.weights > 1e-6, self.weights, 0).sum(-1)
        return sampled.astype(np.float32).reshape(*values.shape[:-2], *self.shape)


def interpolation(lat: np.ndarray, lon: np.ndarray, target: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices into the source and their weights, each (target point, corner).

    One-dimensional coordinates are interpolated bilinearly. Two-dimensional ones, as of a
    projected grid, are interpolated linearly on triangles.
    """
    if lat.ndim == 1:
        source = Grid(lat, lon)
        if np.isnan(sum(source.locate(*target.points()))).any():
            raise InputError(f"The input's grid ({source}) does not cover the domain ({target}).")
        return source.bilinear(*target.points())
    sphere = Sphere(target)
    wanted = sphere.grid_positions().numpy()
    given = sphere.positions(lat.ravel().astype(float), lon.ravel().astype(float)).numpy()
    reach, near = KDTree(given).query(wanted, min(NEIGHBOURS, len(given)))
    near = np.unique(near)
    # Project onto the plane that touches the middle of the domain.
    middle = wanted.mean(0) / np.linalg.norm(wanted.mean(0))
    plane = np.linalg.svd(middle[None])[2][1:].T
    points, places = (xyz @ plane / (1 + xyz @ middle)[:, None] for xyz in (given[near], wanted))
    triangles = Delaunay(points)
    found = triangles.find_simplex(places, tol=1e-6)
    cell = np.linalg.norm(np.diff(given.reshape(*lat.shape, 3), axis=0), axis=-1).max()
    if (found < 0).any() or (reach[:, 0] > 2 * cell).any():
        raise InputError(f"The input's grid does not cover the domain ({target}).")
    transform = triangles.transform[found]
    weights = np.einsum("pij,pj->pi", transform[:, :2], places - transform[:, 2])
    return near[triangles.simplices[found]], np.column_stack([weights, 1 - weights.sum(1)])
