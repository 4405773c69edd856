"""A baseline with no types: what happened in the most similar past cases."""

import torch
from torch import Tensor

from isotach.data.stations.datamodule import Cases, StationSummary
from isotach.data.stations.weather import outcomes
from isotach.maptyping.archive import Archive
from isotach.maptyping.features import MapFeatures
from isotach.maptyping.model import EventModel, frequencies


class Analogues(EventModel):
    """Nearest by the gradient distance, among cases of the same hour and the adjacent months."""

    name = "analogues"

    def __init__(self, summary: StationSummary, count: int = 50) -> None:
        super().__init__(summary)
        self.count, self.archive = count, Archive()
        self.features = MapFeatures(summary.layout, "gradient")

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        self.past = self.features.fit(cases.fields)(cases.fields)
        self.archive.times, self.happened = cases.times, outcomes(cases.weather)

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        distances = torch.cdist(self.features(fields), self.past)
        distances.masked_fill_(~self.archive.in_season(times, months=1), torch.inf)
        last = distances.kthvalue(min(self.count, len(self.past)), keepdim=True).values
        chosen = (distances <= last) & distances.isfinite()
        return frequencies(chosen, self.happened, super().estimate(fields, times))
