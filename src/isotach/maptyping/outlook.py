"""What a trained model says of a model run, and of its own types, as tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from isotach.data.stations.weather import EVENTS, PHENOMENA, outcomes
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

    def past_times(self, lead: int, slot: int, number: int) -> np.ndarray:
        """A type's cases of the season and hour of a lead."""
        types = torch.full_like(self.types[:1, :, :1], number)
        cases = self.model.past_cases(types, self.times[lead, None])[0, slot]
        return self.model.archive.times[cases].numpy()


@torch.no_grad()
def outlook(
    model: TypingModel,
    fields: Tensor,
    times: Tensor,
    start: int,
    observed: Tensor | None = None,
    probabilities: Tensor | None = None,
) -> Outlook:
    """`observed`, (lead, station, phenomenon), makes it a replay.

    An ensemble gives its members' mean `probabilities`, and its mean `fields` for the maps.
    """
    probabilities = model(fields, times) if probabilities is None else probabilities
    types = model.nearest(fields, times)
    cases, trained = model.past_cases(types, times), model.archive.trained_hour(times)
    tables = []
    for lead, time in enumerate(times.tolist()):
        columns = model.archive.statistics(cases[lead].T[:, model.slot_of])
        columns |= by_level("probability", probabilities[lead])
        table = _by_station(model, columns)
        table["flag"] = _flags(probabilities[lead] >= model.thresholds)
        table["trained_hour"] = int(trained[lead]) == time % DAY
        if observed is not None:
            table["observed"] = observed[lead].flatten().numpy()
            table["observed_flag"] = _flags(outcomes(observed[lead]) == 1)
        table.insert(0, "lead_hours", (time - start) / HOUR)
        table.insert(0, "time", to_datetimes(np.array(time)))
        tables.append(table[table.probability_subsevere.notna()])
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
            table = _by_station(model, archive.statistics(member))
            table.insert(0, "hour", hour / HOUR)
            table.insert(0, "type", names[model.slot_of.flatten()])
            tables.append(table)
    return pd.concat(tables, ignore_index=True).query("count > 0")


def probability_table(model: TypingModel, times: Tensor, probabilities: np.ndarray) -> pd.DataFrame:
    axes = to_datetimes(times.numpy()), model.summary.stations["station"], [e.name for e in EVENTS]
    index = pd.MultiIndex.from_product(axes, names=["time", "station", "event"])
    return pd.Series(probabilities.ravel(), index, name="probability").dropna().reset_index()


def _by_station(model: TypingModel, columns: dict[str, Tensor]) -> pd.DataFrame:
    stations = model.summary.stations
    labels = {key: np.repeat(stations[key], len(PHENOMENA)) for key in ("station", "name")}
    labels["phenomenon"] = np.tile(list(PHENOMENA), model.station_count)
    labels["units"] = np.tile([units for _, units in PHENOMENA.values()], model.station_count)
    return pd.DataFrame(labels | {name: x.flatten().numpy() for name, x in columns.items()})


def _flags(raised: Tensor) -> np.ndarray:
    """(station, event) → the highest flag of each station and phenomenon."""
    yellow, red = (level.flatten().numpy() == 1 for level in by_level("", raised.float()).values())
    return np.select([red, yellow], list(reversed(LEVELS)), "none")
