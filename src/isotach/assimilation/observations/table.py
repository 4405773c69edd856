"""Place the rows of a table of observations on the levels and the grid of a model."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from isotach.assimilation.observations.vector import Observations
from isotach.data.layout import Layout
from isotach.errors import require_choice
from isotach.geo.geometry import Geometry


def channel_heights(layout: Layout) -> np.ndarray:
    return _heights(layout, np.array([channel.level or np.nan for channel in layout.channels]))


def _heights(layout: Layout, levels: np.ndarray) -> np.ndarray:
    """In scale heights above the lowest level. What has no level lies there too."""
    lowest = max((channel.level for channel in layout.channels if channel.level), default=np.nan)
    return np.nan_to_num(np.log(lowest / np.where(levels > 0, levels, np.nan)))


def place_on_levels(
    table: pd.DataFrame, layout: Layout, derived: Collection[str] = ()
) -> pd.DataFrame:
    """channel, other, share and height of each row. The channel is missing beyond the levels."""
    heights, levels = channel_heights(layout), table["level"].to_numpy()
    placed = np.zeros((4, len(table)))
    codes, names = pd.factorize(table["variable"], use_na_sentinel=False)
    for code, name in enumerate(names):
        require_choice("variable", name, [*layout.variables, *derived])
        rows = codes == code
        own = {c.level or 0: k for k, c in enumerate(layout.channels) if c.variable == name}
        if not own or 0 in own:
            placed[:2, rows] = own[0] if own else list(derived).index(name) - len(derived)
            placed[3, rows] = 0 if own else _heights(layout, levels[rows])
            continue
        known, channels = np.array(sorted(own.items())).T
        wanted = np.where(np.isnan(levels[rows]) & (len(own) == 1), known[0], levels[rows])
        inside = (wanted > known[0] * (1 - 1e-6)) & (wanted < known[-1] * (1 + 1e-6))
        logs = np.log(np.where(inside, wanted, known[0]))
        position = np.interp(logs, np.log(known), np.arange(len(known)))
        nearer = position.round()
        other = channels[(nearer + np.sign(position - nearer)).astype(int)]
        channel = np.where(inside, channels[nearer.astype(int)], np.nan)
        height = np.interp(logs, np.log(known), heights[channels.astype(int)])
        placed[:, rows] = channel, other, abs(position - nearer), height
    return pd.DataFrame(placed.T, table.index, ["channel", "other", "share", "height"])


def to_observations(table: pd.DataFrame, geometry: Geometry) -> Observations:
    """Takes a checked table, joined with its place on the levels."""
    return Observations.at(
        geometry,
        lat=table["lat"].to_numpy(),
        lon=table["lon"].to_numpy(),
        channels=table["channel"].to_numpy(int),
        values=table["value"].to_numpy(),
        errors=table["error"].to_numpy(),
        heights=table["height"].to_numpy(),
        other_levels=(table["other"].to_numpy(int), table["share"].to_numpy()),
        levels=table["level"].to_numpy(float),
        offsets=table["offset"].to_numpy(float) if "offset" in table else None,
    )
