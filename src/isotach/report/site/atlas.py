"""Every trained map: its U-matrix, its hits, and the composite of each type."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex

from isotach.maptyping.model import TypeMap, TypingModel
from isotach.report.page import TEMPLATES
from isotach.report.site.charts import Charts


def atlas_page(model: TypingModel) -> str:
    charts, hits = Charts(model), model.archive.hits(model.type_count)
    maps, names = [], np.array(model.summary.stations["name"])
    for one in model.maps():
        types = [
            {
                "name": model.type_name(one.slot, number),
                "hits": int(hits[one.slot, number]),
                "chart": hits[one.slot, number] > 0
                and charts.chart(model.archive.composites[one.slot, number].numpy()),
            }
            for number in one.types.unique().tolist()
        ]
        numbers = (one.types - one.types.min() + 1).tolist()
        u_matrix = one.lattice.u_matrix(one.prototypes.detach()).numpy()
        maps.append(
            {
                "title": one.title,
                "names": names[(model.slot_of == one.slot).any(1).numpy()] if len(hits) > 1 else [],
                "types": types,
                "columns": one.lattice.columns if len(types) == len(one.lattice) else 5,
                "lattices": {
                    "U-matrix: darker is farther from the neighbours; numbers are types": _cells(
                        one, u_matrix, numbers
                    ),
                    "Hits: the cases of each neuron": _cells(
                        one, one.hits.numpy(), one.hits.tolist()
                    ),
                },
            }
        )
    template = TEMPLATES.get_template("site/atlas.html")
    return template.render(
        summary=model.summary, simulated=model.summary.simulated, charts=charts, maps=maps
    )


def _cells(one: TypeMap, values: np.ndarray, labels: list[int]) -> dict[str, Any]:
    places = one.lattice.positions.numpy() + 0.5
    shades = colormaps["Blues"](0.6 * Normalize()(values.astype(float)))
    cells = zip(places.round(2).tolist(), map(to_hex, shades), labels, strict=True)
    return {"size": (places.max(0) + 0.5).tolist(), "cells": list(cells)}
