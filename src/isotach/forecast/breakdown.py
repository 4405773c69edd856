"""Where and how forecasts go wrong: by region, at thresholds, in their ranks and by scale."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from isotach.data.grids.coordinates import points_in
from isotach.data.layout import Layout
from isotach.data.state import Constraints, State
from isotach.data.times import HOUR
from isotach.errors import InputError, require_mapping
from isotach.geo.filling import fill_holes
from isotach.geo.grid import Grid
from isotach.precision import exact_float32
from isotach.scores.gridded import rank_histogram
from isotach.scores.rain import BRIER, exceeding
from isotach.scores.score import FIELD_SCORES, Forecasts, Score
from isotach.scores.scorer import Scorer
from isotach.scores.spectra import CosineTransform, zonal_power
from isotach.scores.thresholds import events_of

TROPIC = 20  # degrees
OBSERVED = "observed"  # among the models, in the table of spectra

Series = tuple[str, int]  # a model, and a lead in seconds


class Breakdown(nn.Module):
    """
    Args:
        regions: Boxes by name, [south, north, west, east], beside the three bands of latitude.
        thresholds: By variable, the values that make an event when they are exceeded.
    """

    def __init__(
        self,
        layout: Layout,
        state: State,
        scores: Sequence[Score] = (),
        regions: Mapping[str, Sequence[float]] | None = None,
        thresholds: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.layout, self.labels = layout, state.scored(layout.labels)
        self.constraints = Constraints(state, layout.grid)
        regions = require_mapping("regions", regions, "{alps:[44,48,5,16]}")
        self.regions = dict(regions_of(layout.grid, regions))
        self.events = events_of(self.labels, thresholds)
        self.regional, self.brier = Scorer([*FIELD_SCORES, *scores]), Scorer([BRIER])
        self.transform = None if layout.grid.wraps else CosineTransform(layout.grid.shape)
        self.sums: dict[str, dict[Series, tuple[Tensor, int]]] = {"share": {}, "power": {}}

    @exact_float32()
    def add(
        self,
        series: Series,
        starts: list[int],
        members: Tensor,
        observed: Tensor,
        climatology: Tensor,
    ) -> None:
        weights = self.constraints.weights.expand(self.layout.shape)
        for region, (rows, columns) in self.regions.items():
            parts = (x[..., rows, columns] for x in (members, observed, weights, climatology))
            self.regional.add((*series, region), starts, Forecasts(*parts))
        for k, threshold in self.events:
            batch = exceeding(members[:, :, [k]], observed[:, [k]], weights[[k]], threshold)
            self.brier.add((*series, k, threshold), starts, batch)
        if len(members) > 1:
            known = Forecasts(members, observed, weights)
            self._sum(
                "share", series, rank_histogram(members, known.observed, weights=known.weights)
            )

    @exact_float32()
    def add_spectra(self, series: Series, members: Tensor) -> None:
        fields = fill_holes(members.flatten(0, 1))
        if self.transform is None:
            self._sum(
                "power", series, zonal_power(fields, self.layout.grid.area_weights().to(fields))
            )
        else:
            self._sum("power", series, self.transform.power(fields))

    def _sum(self, name: str, series: Series, values: Tensor) -> None:
        total, count = self.sums[name].get(series, (0, 0))
        self.sums[name][series] = total + values.double().sum(0).cpu(), count + len(values)

    def event_rows(self, series: Series, **keys: Any) -> Iterator[dict[str, Any]]:
        for k, threshold in self.events:
            rows = self.brier.rows((*series, k, threshold), [self.labels[k]], ["1"], **keys)
            yield from (row | {"event": f"above {threshold:g}"} for row in rows)

    def regional_rows(self, series: Series, **keys: Any) -> Iterator[dict[str, Any]]:
        weights = self.constraints.weights.expand(self.layout.shape)
        for region, (rows, columns) in self.regions.items():
            scored = weights[:, rows, columns].flatten(1).any(1).tolist()
            labels = [
                label if has else None for label, has in zip(self.labels, scored, strict=True)
            ]
            yield from self.regional.rows(
                (*series, region), labels, self.layout.units, region=region, **keys
            )

    def table(self, name: str, along: str) -> pd.DataFrame:
        """The mean `share` of each rank, or the mean `power` of each wavenumber."""
        columns = ["model", "variable", "lead_hours", along, name]
        rows = [
            (model, label, lead / HOUR, index, value)
            for (model, lead), (total, count) in self.sums[name].items()
            for label, values in zip(self.labels, (total / count).tolist(), strict=True)
            for index, value in enumerate(values)
            if label is not None
        ]
        return pd.DataFrame(rows, columns=columns)


def regions_of(
    grid: Grid, boxes: Mapping[str, Sequence[float]]
) -> Iterator[tuple[str, tuple[slice, Any]]]:
    """The rows and columns of each region that has any."""
    bands = {
        "north": grid.lat > TROPIC,
        "tropics": abs(grid.lat) <= TROPIC,
        "south": grid.lat < -TROPIC,
    }
    for name, inside in bands.items():
        if (rows := np.flatnonzero(inside)).size:
            yield name, (slice(rows[0], rows[-1] + 1), slice(None))
    for name, box in boxes.items():
        rows, columns = points_in(grid.lat, grid.lon, box)
        if not rows.size or not columns.size:
            raise InputError(f"The region {name}, {box}, has no point of the grid ({grid}).")
        yield str(name), (slice(rows[0], rows[-1] + 1), columns.tolist())
