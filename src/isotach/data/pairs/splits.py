"""Share storms out between training, validation and test."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from isotach.errors import InputError

FOLDS = 5
VAL_SHARE = 0.15  # of what is not test


def linked_storms(storms: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """A group number for each sample. Storms that share a scene share their targets too."""
    storm, scene = (np.unique(x, axis=0, return_inverse=True)[1].ravel() for x in (storms, scenes))
    shows = coo_array((np.ones(len(storm)), (storm, scene))).tocsr()
    return connected_components(shows @ shows.T)[1][storm]


def split_groups(groups: np.ndarray, fold: int, seed: int) -> dict[str, np.ndarray]:
    """Positions of each period. Over the five folds, every group is in the test once."""
    names = np.random.default_rng(seed).permutation(np.unique(groups))
    if len(names) < FOLDS:
        raise InputError(f"A split needs at least {FOLDS} storms; the data has {len(names)}.")
    folds = np.array_split(names, FOLDS)
    rest = np.concatenate(folds[fold + 1 :] + folds[:fold])
    val, train = np.split(rest, [max(1, round(VAL_SHARE * len(rest)))])
    parts = {"train": train, "val": val, "test": folds[fold]}
    return {name: np.flatnonzero(pd.Index(groups).isin(part)) for name, part in parts.items()}
