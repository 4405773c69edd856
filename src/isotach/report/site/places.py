"""The map of the stations: the part of the domain that it shows, and where the names go."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.report.site.charts import Charts

UNITS_ACROSS = 36  # a unit is the height of a name, which must still be legible on a phone
LONGEST_NAME = 18
LETTER_WIDTH = 0.68  # of capitals in a wide font
# Around a symbol, nearest first: below, above, right, left, and then the corners.
DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)])
GAPS = np.arange(0.85, 14, 1.1)


class Places:
    """Positions are in units of the map, from its top left corner."""

    def __init__(self, charts: Charts, stations: dict[str, list[Any]]) -> None:
        points = charts.project(stations["lat"], stations["lon"])
        side = max(1.3 * np.ptp(points, axis=0).max(), 0.3 * charts.width)
        size = np.maximum(np.ptp(points, axis=0) + 0.2 * side, [side, 0.6 * side])
        corner, unit = (points.min(0) + points.max(0) - size) / 2, side / UNITS_ACROSS
        self.size, self.points = (size / unit).round(2), ((points - corner) / unit).round(2)
        self.from_chart = f"scale({1 / unit:.5f}) translate({-corner[0]:.1f} {-corner[1]:.1f})"
        self.names = [
            name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
            for name in map(str, stations["name"])
        ]

    def labels(self, must: Sequence[int], may: Sequence[int]) -> dict[int, dict[str, Any]]:
        """A name for each station that `must` have one, and for those that `may`, if it fits."""
        boxes = [(*self.points[k], 0.8, 0.8) for k in (*must, *may)]  # centre and half size
        labels = {}
        for k in (*must, *may):
            half = np.array([LETTER_WIDTH * len(self.names[k]), 1.2]) / 2
            gaps = GAPS if k in must else GAPS[:1]
            offsets = (DIRECTIONS * (half + gaps[:, None, None])).reshape(-1, 2)
            centres, taken = (
                (self.points[k] + offsets).clip(half, self.size - half),
                np.array(boxes),
            )
            overlaps = (half + taken[:, 2:] - abs(centres[:, None] - taken[:, :2])).clip(min=0)
            covered = overlaps.prod(-1).sum(1)
            if covered.min() == 0 or k in must:
                centre = centres[best := covered.argmin()]
                boxes.append((*centre, *half))
                edge = self.points[k].clip(centre - half, centre + half)
                far = best >= len(DIRECTIONS) // 2  # it needs a line to its symbol
                labels[k] = {
                    "text": self.names[k],
                    "centre": centre.round(2),
                    "edge": edge.round(2) if far else None,
                }
        return labels
