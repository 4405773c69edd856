"""One domain's outlook, arranged for the site's pages."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from isotach.data.stations.events import PHENOMENA, Phenomenon, amount, outcomes
from isotach.data.times import DAY, HOUR, to_datetimes
from isotach.maptyping.archive import LEVELS
from isotach.maptyping.outlook import Outlook
from isotach.report.site.charts import Charts
from isotach.report.site.places import Places
from isotach.report.site.wording import RANKS, joined, span_words, valid_span, verdict

LETTERS = "PVFZ"  # of the built-in phenomena
Row = dict[str, Any]


@dataclass
class Domain:
    folder: str
    outlook: Outlook

    def __post_init__(self) -> None:
        self.model, self.times = self.outlook.model, self.outlook.times.tolist()
        self.summary, self.charts = self.model.summary, Charts(self.model)
        self.places = Places(self.charts, self.summary.stations)
        self.replay = "observed" in self.outlook.warnings
        self.uses_reports = "report_age_hours" in self.outlook.warnings
        warned = set(self.outlook.warnings.phenomenon)
        phenomena = enumerate(self.model.phenomena)
        self.phenomena = {x.name: self._phenomenon(k, x) for k, x in phenomena if x.name in warned}
        self._types: dict[tuple[int, int], list[Row]] = {}

    def _phenomenon(self, number: int, phenomenon: Phenomenon) -> Row:
        model, built_in = self.model, number < len(PHENOMENA)
        events = [
            event._asdict()
            | {"level": LEVELS[event.flag], "chance": float(model.thresholds[k])}
            | dict(zip(("flags", "hits"), model.record[k].tolist(), strict=True))
            for k, event in enumerate(model.events)
            if event.phenomenon == number and event.flag
        ]
        spans = [valid_span(time, phenomenon, self.summary) for time in self.times]
        gaps = [(a[1], b[0]) for a, b in pairwise(joined(spans))] if phenomenon.hours else []
        return {
            "number": number,
            "definition": phenomenon,
            "title": phenomenon.title + f" in {phenomenon.hours:g} h" * bool(phenomenon.hours),
            "letter": LETTERS[number] if built_in else phenomenon.name.replace("_", " "),
            "page": phenomenon.name if built_in else f"own{number}",
            "events": sorted(events, key=lambda event: -RANKS[event["flag"]]),
            "spans": spans,
            "gaps": [span_words(gap) for gap in gaps],
        }

    @cached_property
    def leads(self) -> list[Row]:
        times = self.outlook.times
        trained = (self.model.archive.trained_hour(times) == times % DAY).tolist()
        return [
            {
                "index": index,
                "hours": f"+{(time - self.outlook.start) / HOUR:g}",
                "valid": pd.Timestamp(time, unit="s"),
                "trained": trained[index],
                "worst": {name: worst(self.rows_of(index, name)) for name in self.phenomena},
            }
            for index, time in enumerate(self.times)
        ]

    @cached_property
    def rows(self) -> list[Row]:
        """The warnings, each with its station's and its lead's number, its page and its verdict."""
        stations, table = self.summary.stations["station"], self.outlook.warnings
        number = table.station.map({station: k for k, station in enumerate(stations)})
        lead = np.searchsorted(to_datetimes(np.array(self.times)), table.time.to_numpy())
        rows, slots = (
            table.assign(number=number, lead=lead).to_dict("records"),
            self.model.slot_of.tolist(),
        )
        for row in rows:
            row["kind"] = kind = self.phenomena[row["phenomenon"]]
            row["slot"], row["span"] = (
                slots[row["number"]][kind["number"]],
                kind["spans"][row["lead"]],
            )
            row["anchor"], row["verdict"] = f"{kind['page']}-{row['lead']}", verdict(row)
            row["link"] = f"station-{row['number']}.html#{row['anchor']}"
            row["missed"] = row["observed_flag"] if row["verdict"] == "miss" else "none"
        return rows

    def rows_of(self, lead: int, phenomenon: str) -> list[Row]:
        """The most troubled first."""
        rows = [r for r in self.rows if r["lead"] == lead and r["phenomenon"] == phenomenon]
        chance = f"probability_{self.phenomena[phenomenon]['events'][-1]['level']}"
        return sorted(rows, key=lambda row: (-trouble(row), -row[chance]))

    @cached_property
    def stations(self) -> list[Row]:
        """Each station's worst row, with all its rows; the most troubled station first."""
        by_station: dict[int, list[Row]] = {}
        for row in self.rows:
            by_station.setdefault(row["number"], []).append(row)
        stations = [
            max(rows, key=trouble)
            | {"flag": worst(rows), "missed": worst(rows, "missed"), "rows": rows}
            | {"by_lead": [[r for r in rows if r["lead"] == k] for k in range(len(self.times))]}
            | {"periods": self._periods(rows)}
            for rows in by_station.values()
        ]
        return sorted(stations, key=lambda s: (-trouble(s), -len(s["periods"]), s["name"]))

    def _periods(self, rows: list[Row]) -> list[Row]:
        """The first row of each run of one flag, with the time that the run covers."""
        periods: list[Row] = []
        for row in sorted(rows, key=lambda r: (-RANKS[r["flag"]], r["kind"]["number"], r["lead"])):
            last = periods[-1] if periods else {}
            same = all(last.get(key) == row[key] for key in ("flag", "phenomenon"))
            # Flags at instants are one period if they are up to 3 h apart; windows must touch.
            within = 0 if row["kind"]["definition"].hours else 3 * HOUR
            if (
                same
                and last["until"] == row["lead"] - 1
                and row["span"][0] - last["span"][1] <= within
            ):
                last |= {"span": (last["span"][0], row["span"][1]), "until": row["lead"]}
            elif row["flag"] != "none":
                periods.append(row | {"until": row["lead"]})
        return periods

    @cached_property
    def verdicts(self) -> Counter[str]:
        return Counter(
            r["verdict"] for r in self.rows if r["flag"] != "none" or r["verdict"] == "miss"
        )

    def labels(self, stations: list[Row]) -> dict[int, Row]:
        """Red flags and severe misses are always named; yellow flags where there is room."""
        must = [s["number"] for s in stations if "red" in (s["flag"], s["missed"])]
        may = [s["number"] for s in stations if trouble(s) and s["number"] not in must]
        return self.places.labels(must, may)

    @property
    def was_trained_on(self) -> bool:
        past = self.model.archive.times
        return bool(((self.outlook.times >= past.min()) & (self.outlook.times <= past.max())).any())

    def types(self, lead: int, slot: int) -> list[Row]:
        """The nearest types, each with its past cases of the lead's season and hour."""
        if (lead, slot) not in self._types:
            self._types[lead, slot] = [
                {"name": self.model.type_name(slot, k), "id": f"type-{slot}-{k}"}
                | {"cases": self.outlook.past_cases(lead, slot, k).flip(0).tolist()}
                for k in self.outlook.types[lead, slot].tolist()
                if k >= 0
            ]
        return self._types[lead, slot]

    def past_weather(self, row: Row, cases: list[int]) -> list[tuple[str, str, str]]:
        """Of the cases that the row's station reported: the date, the weather and its flag."""
        dates, weather, flags = self._archive
        own = cases, row["number"], row["kind"]["number"]
        return [
            (date, amount(value, row["kind"]["definition"]), list(RANKS)[rank])
            for date, value, rank in zip(
                dates[cases], weather[own].tolist(), flags[own], strict=True
            )
            if not np.isnan(value)
        ]

    @cached_property
    def _archive(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weather = self.model.archive.weather.cpu()
        ranks = np.zeros(weather.shape, int)
        for event in (event for event in self.model.events if event.flag):
            reached = RANKS[event.flag] * (outcomes(weather, [event])[..., 0] == 1).numpy()
            ranks[..., event.phenomenon] = np.maximum(ranks[..., event.phenomenon], reached)
        times = to_datetimes(self.model.archive.times.cpu().numpy())
        return np.datetime_as_string(times, "D"), weather.numpy(), ranks


def worst(rows: list[Row], column: str = "flag") -> str:
    return max((row[column] for row in rows), key=RANKS.__getitem__, default="none")


def trouble(row: Row) -> float:
    """A severe miss comes first, then red and yellow flags, and then milder misses."""
    return max(RANKS[row["flag"]], {"none": 0, "yellow": 0.5, "red": 2.5}[row["missed"]])
