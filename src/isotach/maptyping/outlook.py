"""What a trained model says of a model run, and of its own types, as tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.stations.events import outcomes
from isotach.data.stations.latest import ages_and_values
from isotach.data.times import DAY, HOUR, to_datetimes
from isotach.maptyping.archive import LEVELS, by_level
from isotach.maptyping.model import TypingModel


@dataclass(frozen=True)
class Outlook:
    model: TypingModel
    start: int
    times: Tensor  # (lead,)
    fields: Tensor  # (lead, channel, lat, lon)
    types: Tensor  # (lead, slot, match)
    probabilities: Tensor  # (lead, station, event)
    warnings: pd.DataFrame  # a row for each lead, station and phenomenon

    def past_cases(self, lead: int, slot: int, number: int) -> Tensor:
        """A type's cases of the season and hour of a lead, as positions in the archive."""
        types = torch.full_like(self.types[:1, :, :1], number)
        return self.model.past_cases(types, self.times[lead, None])[0, slot].nonzero()[:, 0]


@torch.no_grad()
def outlook(
    model: TypingModel,
    fields: Tensor,
    times: Tensor,
    start: int,
    observed: Tensor | None = None,
    probabilities: Tensor | None = None,
    latest: Tensor | None = None,
) -> Outlook:
    """`observed`, (lead, station, phenomenon), makes it a replay, and `latest` adds reports.

    An ensemble gives its members' mean `probabilities`, and its mean `fields` for the maps.
    """
    fields, times = fields.to(model.device), times.to(model.device)
    alone = model(fields, times) if probabilities is None else probabilities.to(model.device)
    probabilities = alone if latest is None else model(fields, times, latest.to(model.device))
    types = model.nearest(fields, times)
    cases, trained = model.past_cases(types, times), model.archive.trained_hour(times)
    levels, tables = (model.events, len(model.phenomena)), []
    for lead, time in enumerate(times.tolist()):
        columns = model.archive.statistics(cases[lead].T[:, model.slot_of], model.events)
        columns |= by_level("probability", probabilities[lead], *levels)
        table = _by_station(model, columns)
        table["flag"] = _flags(model, probabilities[lead] >= model.thresholds)
        table["trained_hour"] = int(trained[lead]) == time % DAY
        if observed is not None:
            table["observed"] = observed[lead].flatten().numpy()
            table["observed_flag"] = _flags(model, outcomes(observed[lead], model.events) == 1)
        if latest is not None:
            ages, values = ages_and_values(latest[lead])
            columns = by_level("fields_probability", alone[lead], *levels)
            columns["latest_report"] = values[:, 0, : len(model.phenomena)]
            columns["report_age_hours"] = ages[:, None].expand(-1, len(model.phenomena))
            table = table.assign(**_flat(columns))
        table.insert(0, "lead_hours", (time - start) / HOUR)
        table.insert(0, "time", to_datetimes(np.array(time)))
        tables.append(table[table.probability_subsevere.notna() | table.probability_severe.notna()])
    warnings = pd.concat(tables, ignore_index=True)
    warnings.insert(0, "domain", model.summary.domain)
    return Outlook(model, start, times, fields, types, probabilities, warnings)


def type_statistics(model: TypingModel) -> pd.DataFrame:
    """A row for each type, hour, station and phenomenon that has a past case."""
    archive, tables = model.archive, []
    own_types, hours = archive.types[:, model.slot_of], archive.times % DAY
    for number in archive.types.unique().tolist():
        names = np.array([model.type_name(slot, number) for slot in range(archive.types.shape[1])])
        for hour in hours.unique().tolist():
            member = (own_types == number) & (hours == hour)[:, None, None]
            table = _by_station(model, archive.statistics(member, model.events))
            table.insert(0, "hour", hour / HOUR)
            table.insert(0, "type", names[model.slot_of.flatten().tolist()])
            tables.append(table)
    return pd.concat(tables, ignore_index=True).query("count > 0")


def probability_table(model: TypingModel, times: Tensor, **columns: np.ndarray) -> pd.DataFrame:
    """Each column is (time, station, event)."""
    events = [event.name for event in model.events]
    axes = to_datetimes(times.cpu().numpy()), model.summary.stations["station"], events
    index = pd.MultiIndex.from_product(axes, names=["time", "station", "event"])
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    return table.dropna().reset_index()


def _by_station(model: TypingModel, columns: dict[str, Tensor]) -> pd.DataFrame:
    stations, phenomena = model.summary.stations, model.phenomena
    labels = {key: np.repeat(stations[key], len(phenomena)) for key in ("station", "name")}
    labels["phenomenon"] = np.tile([one.name for one in phenomena], model.station_count)
    labels["units"] = np.tile([one.units for one in phenomena], model.station_count)
    return pd.DataFrame(labels | _flat(columns))


def _flat(columns: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: values.flatten().cpu().numpy() for name, values in columns.items()}


def _flags(model: TypingModel, raised: Tensor) -> np.ndarray:
    """(station, event) → the highest flag of each station and phenomenon."""
    yellow, red = _flat(by_level("", raised.float(), model.events, len(model.phenomena))).values()
    return np.select([red == 1, yellow == 1], list(reversed(LEVELS)), "none")
