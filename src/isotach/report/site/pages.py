"""The home page, and a page for each domain, lead and phenomenon."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from isotach.data.stations.weather import EVENTS, MILE, PHENOMENA
from isotach.data.times import DAY, HOUR, date_text, to_datetimes
from isotach.maptyping.outlook import Outlook
from isotach.report.page import TEMPLATES
from isotach.report.site.charts import Charts

RANKS = {"none": 0, "yellow": 1, "red": 2}
LETTERS = dict(zip(PHENOMENA, "PVFZ", strict=True))
DATES_SHOWN = 6
Row = dict[str, Any]


def site_files(outlooks: Sequence[Outlook], simulated: bool) -> Iterator[tuple[str, str]]:
    """Each file's name and text. No name comes from the user's text."""
    domains = [Domain(f"domain{k + 1}", outlook) for k, outlook in enumerate(outlooks)]
    shared = {
        "simulated": simulated,
        "start": date_text(outlooks[0].start).replace("T", " "),
        "replay": "observed" in outlooks[0].warnings,
        "letters": LETTERS,
        "titles": {name: title for name, (title, _) in PHENOMENA.items()},
        "amount": amount,
    }
    yield "index.html", TEMPLATES.get_template("site/home.html").render(domains=domains, **shared)
    page, image = (TEMPLATES.get_template(f"site/{name}") for name in ("lead.html", "chart.svg"))
    for domain in domains:
        for lead in domain.leads:
            for phenomenon in domain.phenomena:
                content = domain.page(lead["index"], phenomenon)
                text = page.render(
                    domain=domain, lead=lead, phenomenon=phenomenon, **content, **shared
                )
                yield f"{domain.folder}/{phenomenon}-{lead['index']}.html", text
        for name, fields in domain.images():
            text = image.render(charts=domain.charts, chart=domain.charts.chart(fields))
            yield f"{domain.folder}/{name}.svg", text


def amount(value: float, phenomenon: str) -> str:
    if np.isnan(value):
        return "–"
    if phenomenon == "freezing_drizzle":
        return "yes" if value else "no"
    return f"{value:.1f} mm" if phenomenon == "precip" else f"{value / MILE:.3g} mi"


@dataclass
class Domain:
    folder: str
    outlook: Outlook

    def __post_init__(self) -> None:
        self.model = self.outlook.model
        self.summary, self.charts = self.model.summary, Charts(self.model)
        self.phenomena = [k for k in PHENOMENA if k in set(self.outlook.warnings.phenomenon)]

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
                "worst": {name: _worst(self.rows_of(index, name)) for name in self.phenomena},
            }
            for index, time in enumerate(times.tolist())
        ]

    @cached_property
    def rows(self) -> list[Row]:
        """The warnings, each with its lead's number, its station's number and its place."""
        stations, table = self.summary.stations, self.outlook.warnings
        number = table.station.map({station: k for k, station in enumerate(stations["station"])})
        x, y = self.charts.project(stations["lat"], stations["lon"]).round(1)[number].T
        lead = np.searchsorted(to_datetimes(self.outlook.times.numpy()), table.time.to_numpy())
        return table.assign(number=number, x=x, y=y, lead=lead).to_dict("records")

    @cached_property
    def view(self) -> Row:
        """The part of the map that holds the stations, and the size of a symbol on it."""
        places = self.charts.project(self.summary.stations["lat"], self.summary.stations["lon"])
        side = max(1.25 * np.ptp(places, axis=0).max(), 0.3 * self.charts.width)
        size = np.maximum(np.ptp(places, axis=0) + 0.2 * side, [side, 0.6 * side])
        corner = (places.min(0) + places.max(0) - size) / 2
        return {"box": " ".join(f"{v:.0f}" for v in (*corner, *size)), "unit": round(side / 42, 2)}

    @cached_property
    def stations(self) -> list[Row]:
        """Each station with its flags by lead, the most troubled first."""
        by_station: dict[int, list[Row]] = {}
        for row in self.rows:
            by_station.setdefault(row["number"], []).append(row)
        stations = []
        for rows in by_station.values():
            flagged = sorted(
                (r for r in rows if r["flag"] != "none"), key=lambda r: -RANKS[r["flag"]]
            )
            seen = [row for row in rows if row.get("observed_flag", "none") != "none"]
            cells = [
                {
                    "flags": [r for r in flagged if r["lead"] == k],
                    "seen": [r for r in seen if r["lead"] == k],
                }
                for k in range(len(self.leads))
            ]
            stations.append(rows[0] | {"flag": _worst(rows), "flagged": flagged, "cells": cells})
        return sorted(stations, key=lambda s: (-RANKS[s["flag"]], -len(s["flagged"]), s["name"]))

    def named(self, stations: list[Row]) -> set[int]:
        """The flagged stations, most troubled first, whose names find room on the map."""
        flagged, unit = [s for s in stations if s["flag"] != "none"], self.view["unit"]
        taken, named = [(s["x"] / unit, s["y"] / unit, 1.0) for s in flagged], set()
        for station in flagged:
            x, y, reach = (
                station["x"] / unit,
                station["y"] / unit + 1.7,
                0.36 * len(station["name"][:14]),
            )
            if all(abs(x - u) > reach + other or abs(y - v) > 1.3 for u, v, other in taken):
                taken.append((x, y, reach))
                named.add(station["number"])
        return named

    @property
    def was_trained_on(self) -> bool:
        past = self.model.archive.times
        return bool(((self.outlook.times >= past.min()) & (self.outlook.times <= past.max())).any())

    def rows_of(self, lead: int, phenomenon: str) -> list[Row]:
        return [r for r in self.rows if r["lead"] == lead and r["phenomenon"] == phenomenon]

    def page(self, lead: int, phenomenon: str) -> Row:
        rows = self.rows_of(lead, phenomenon)
        rows.sort(key=lambda row: (-RANKS[row["flag"]], -row["probability_subsevere"]))
        slot_of = self.model.slot_of[:, list(PHENOMENA).index(phenomenon)].tolist()
        slots: dict[int, list[str]] = {}
        for row in rows:
            slots.setdefault(slot_of[row["number"]], []).append(row["name"])
        groups = [
            {
                "title": self.model.slot_title(slot),
                "names": names,
                "types": self._matches(lead, slot),
            }
            for slot, names in slots.items()
        ]
        events = [
            {"title": event.title, "flag": event.flag, "threshold": float(self.model.thresholds[k])}
            for k, event in enumerate(EVENTS)
            if event.phenomenon == phenomenon and event.flag
        ]
        return {"rows": rows, "groups": groups, "events": events}

    def _matches(self, lead: int, slot: int) -> list[Row]:
        matches = []
        for number in self.outlook.types[lead, slot].tolist():
            if number >= 0:
                past = self.outlook.past_times(lead, slot, number)[::-1]
                dates = np.datetime_as_string(to_datetimes(past), "D").tolist()
                matches.append(
                    {"name": self.model.type_name(slot, number), "image": f"type-{slot}-{number}"}
                    | {"dates": dates[:DATES_SHOWN], "earlier": dates[DATES_SHOWN:]}
                )
        return matches

    def images(self) -> Iterator[tuple[str, np.ndarray]]:
        for lead, fields in enumerate(self.outlook.fields[:, self.model.shown_channels]):
            yield f"field-{lead}", fields.numpy()
        for slot, types in enumerate(self.outlook.types.unbind(1)):
            for number in types[types >= 0].unique().tolist():
                yield f"type-{slot}-{number}", self.model.archive.composites[slot, number].numpy()


def _worst(rows: list[Row]) -> str:
    return max((row["flag"] for row in rows), key=RANKS.__getitem__, default="none")
