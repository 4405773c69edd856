"""The baselines that look at no field, and a model's forecasts beside those of all baselines."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from isotach.data.stations.datamodule import Cases
from isotach.data.stations.events import outcomes
from isotach.data.stations.latest import OLDEST_HOURS, ages_and_values
from isotach.data.stations.summary import StationSummary
from isotach.maptyping.event_model import EventModel
from isotach.maptyping.model import TypingModel
from isotach.maptyping.verification import Verification

AGE_BIN_HOURS = 3


class Climatology(EventModel):
    """Each station's frequencies in the month."""

    name = "climatology"

    def estimate(self, fields: Tensor, times: Tensor) -> Tensor:
        return self.climatology_at(times)


class Persistence(Climatology):
    """c + w (o − c), for the climatology c and the latest report's outcome o.

    The weight w is fitted by least squares for each event and age. At w = 1, a bare yes or no
    would score far below climatology.
    """

    name = "persistence"
    weights: Tensor  # (age, event)

    def __init__(self, summary: StationSummary) -> None:
        super().__init__(summary)
        bins = OLDEST_HOURS // AGE_BIN_HOURS + 1
        self.register_buffer("weights", torch.zeros(bins, len(self.events)))

    def prepare(self, cases: Cases) -> None:
        super().prepare(cases)
        climatology = self.climatology_at(cases.times)[:, None]
        age, before = self._departures(climatology, cases.latest)
        after = outcomes(cases.weather, self.events)[:, None] - climatology
        products, squares = (
            torch.zeros_like(self.weights).index_add(0, age.flatten(), x.flatten(0, 2).nan_to_num())
            for x in (before * after, before.square() * after.isfinite())
        )
        self.weights = (products / (squares + 1)).clamp(0, 1)  # an age with few cases gets little

    def forward(self, fields: Tensor, times: Tensor, latest: Tensor | None = None) -> Tensor:
        climatology = super().forward(fields, times)
        if latest is None:
            return climatology
        age, before = self._departures(climatology, latest)
        return climatology + self.weights[age] * before

    def _departures(self, climatology: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:
        ages, values = ages_and_values(latest)
        departures = outcomes(values[..., 0, :], self.events) - climatology
        return (ages.nan_to_num() / AGE_BIN_HOURS).round().long(), departures.nan_to_num()


@torch.no_grad()
def verified(
    model: TypingModel, baselines: Mapping[str, EventModel], cases: Cases, ages: Sequence[float]
) -> Verification:
    """Each baseline that reads the fields is blended with the reports as the model is."""
    given = cases.fields, cases.times
    models = {model.name: model, **baselines}
    alone = {k: one.float()(*given) for k, one in models.items() if k != "persistence"}
    with_reports, climatology = {}, alone["climatology"]
    for age, latest in zip(ages, cases.latest.unbind(1), strict=False):
        reports, missing = model.from_reports(*given, latest), ages_and_values(latest)[0].isnan()
        own = {k: model.blended(x, reports, latest) for k, x in alone.items() if k != "climatology"}
        own["report_network"] = torch.where(missing[..., None], climatology, reports)
        own |= {"persistence": baselines["persistence"](*given, latest), "climatology": climatology}
        with_reports[age] = {name: x.numpy() for name, x in own.items()}
    observed = outcomes(cases.weather, model.events).numpy()
    return Verification(
        model.events, {k: x.numpy() for k, x in alone.items()}, observed, with_reports
    )
