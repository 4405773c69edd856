"""Every trained map: each type's composite, seasons and weather, the U-matrix and the hits."""

from string import ascii_uppercase
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex

from isotach.data.stations.events import outcomes
from isotach.data.times import month_of
from isotach.maptyping.event_model import frequencies
from isotach.maptyping.model import TypeMap, TypingModel
from isotach.maptyping.occurrence import SEASONS
from isotach.report.page import TEMPLATES
from isotach.report.site import wording
from isotach.report.site.charts import Charts
from isotach.report.site.places import Places

MARKED = 3  # types of each map, among those with enough cases
FEWEST_CASES = 10
U_MATRIX = "U-matrix: darker is farther from the neighbours; numbers are types"


def atlas_page(model: TypingModel, links: dict[str, str]) -> str:
    summary, charts = model.summary, Charts(model)
    observed = outcomes(model.archive.weather, model.events)
    maps = [_map(model, one, charts, observed) for one in model.maps()]
    # The first maps are those of one phenomenon, and share out the stations between them.
    regions: dict[int, tuple[str, int]] = {}
    for k, one in enumerate(maps if len(model.slot_of.unique()) > 1 else []):
        for station in set(one["stations"]) - set(regions):
            regions[station] = ascii_uppercase[k % len(ascii_uppercase)], k + 1
    return TEMPLATES.get_template("site/atlas.html").render(
        summary=summary,
        simulated=summary.simulated,
        links=links,
        charts=charts,
        maps=maps,
        regions=regions,
        places=Places(charts, summary.stations) if regions else None,
        points=charts.project(summary.stations["lat"], summary.stations["lon"]).round().tolist(),
        seasons=SEASONS,
        fewest=FEWEST_CASES,
        say=wording,
    )


def _map(
    model: TypingModel, one: TypeMap, charts: Charts, observed: torch.Tensor
) -> dict[str, Any]:
    archive, numbers = model.archive, one.types.unique().to(model.device)
    member = archive.types[:, one.slot] == numbers[:, None]  # (type, case)
    served = (model.slot_of == one.slot)[:, [event.phenomenon for event in model.events]]
    served &= observed.isfinite().any(0)  # (station, event)
    stations, events = (served.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    observed = observed[:, stations][..., events]
    weather = frequencies(member, observed, observed.new_tensor(torch.nan)).cpu()
    hits, season = member.sum(1).cpu(), (month_of(archive.times) + 1) % 12 // 3
    by_season = (member[:, None] & (season == season.new_tensor(range(4))[:, None])).sum(-1)
    # Types are ranked by the map's first event, which is its mildest.
    overall = weather[..., :1].nanmean((1, 2))
    ranked = overall.nan_to_num().masked_fill(hits < FEWEST_CASES, 0)
    marked = [k for k in ranked.argsort(descending=True)[:MARKED].tolist() if ranked[k] > 0]
    types = [
        {"name": model.type_name(one.slot, number), "id": f"type-{one.slot}-{number}"}
        | {"hits": int(hits[k]), "share": float(hits[k] / hits.sum()), "marked": k in marked}
        | {"weather": weather[k].tolist(), "overall": float(overall[k])}
        | {"seasons": by_season[k].tolist()}
        | {"chart": hits[k] > 0 and charts.chart(archive.composites[one.slot, number])}
        for k, number in enumerate(numbers.tolist())
    ]
    u_matrix = one.lattice.u_matrix(one.prototypes.detach()).tolist()
    return {
        "title": one.title,
        "stations": stations,
        "events": [model.events[k] for k in events],
        "types": types,
        "marked": [types[k] for k in marked],
        "columns": one.lattice.columns if len(types) == len(one.lattice) else 5,
        "lattices": {
            U_MATRIX: _cells(one, u_matrix, (one.types - one.types.min() + 1).tolist()),
            "Hits: the number of past cases of each neuron": _cells(one, *[one.hits.tolist()] * 2),
        },
    }


def _cells(one: TypeMap, values: list[Any], labels: list[int]) -> dict[str, Any]:
    places = one.lattice.positions.numpy() + 0.5
    shades = colormaps["Greys"](0.1 + 0.4 * Normalize()(np.array(values, float)))  # blue is rain
    cells = zip(places.round(2).tolist(), map(to_hex, shades), labels, strict=True)
    return {"size": (places.max(0) + 0.5).tolist(), "cells": list(cells)}
