"""A baseline with no types: what happened in the most similar past cases."""

import torch
from torch import Tensor

from isotach.data.stations.datamodule import Cases
from isotach.data.stations.events import outcomes
from isotach.data.stations.summary import StationSummary
from isotach.maptyping.archive import Archive
from isotach.maptyping.event_model import EventModel, frequencies
from isotach.maptyping.features import MapFeatures


class Analogues(EventModel):
    """Nearest by the gradient distance, among cases of the same hour and the adjacent months."""

    name = "analogues"
    past: Tensor  # (case, feature)

    def __init__(self, summary: StationSummary, count: int = 50) -> None:
        super().__init__(summary)
        self.count, self.archive = count, Archive()
        self.features = MapFeatures(summary.layout, "gradient", summary.by_value)
        self.register_buffer("past", torch.empty(0), persistent=False)

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        self.past = self.features.fit(cases.fields)(cases.fields)
        self.archive.times, self.archive.weather = cases.times, cases.weather

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        distances = torch.cdist(self.features(fields), self.past)
        distances.masked_fill_(~self.archive.in_season(times, months=1), torch.inf)
        last = distances.topk(min(self.count, len(self.past)), largest=False).values[:, -1:]
        chosen = (distances <= last) & distances.isfinite()
        observed = outcomes(self.archive.weather, self.events)
        return frequencies(chosen, observed, self.climatology_at(times))
