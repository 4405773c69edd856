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
LINE_SHARES, LINE_HALF = np.linspace(0.1, 0.95, 8), np.array([0.05, 0.05])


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
            edges = self.points[k].clip(centres - half, centres + half)
            # A far name needs a line to its symbol, which should cross no other name or symbol.
            lines = self.points[k] + LINE_SHARES[:, None, None] * (edges - self.points[k])
            others = taken[(taken[:, :2] != self.points[k]).any(1)]
            crossed = (_covered(lines, LINE_HALF, others) > 0).any(0)
            covered = _covered(centres, half, taken)
            best = int((100 * covered + crossed).argmin())
            if covered[best] == 0 or k in must:
                far = best >= len(DIRECTIONS) // 2
                boxes += [
                    (*centres[best], *half),
                    *((*x, *LINE_HALF) for x in lines[:, best] if far),
                ]
                labels[k] = {"text": self.names[k], "centre": centres[best].round(2)}
                labels[k]["edge"] = edges[best].round(2) if far else None
        return labels


def _covered(centres: np.ndarray, half: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The area by which a box at each centre overlaps the others."""
    overlaps = half + boxes[:, 2:] - abs(centres[..., None, :] - boxes[:, :2])
    return overlaps.clip(min=0).prod(-1).sum(-1)
