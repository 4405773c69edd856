"""The map types of a region that has no stations: the atlas, each date's type and frequencies."""

from functools import partial

import pandas as pd

from isotach.data.stations.datamodule import StationsDataModule
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.model import TypingModel
from isotach.maptyping.occurrence import type_dates, type_frequencies
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.progress import say
from isotach.report.maptyping import region_report
from isotach.report.site.atlas import atlas_page
from isotach.runs.building import Builder
from isotach.workflows.run_folder import RunFolder

REGION_RESULTS = "dates.csv", "frequencies.csv", "atlas.html"


def without_stations(build: Builder) -> Builder:
    """The soft SOM learns its distance from the stations. Without any, it is a plain SOM."""
    if getattr(build, "func", build) is not SoftSOMTyping:
        return build
    size = {k: v for k, v in getattr(build, "keywords", {}).items() if k in ("rows", "columns")}
    say("With no data.observations, one batch SOM types the whole year.")
    return partial(BatchSOMTyping, types=None, by_month=False, topology="rectangular", **size)


def write_region_types(
    model: TypingModel, data: StationsDataModule, run: RunFolder
) -> pd.DataFrame:
    dates = type_dates(model, model.archive.times, model.archive.types)
    if run.writes:
        frequencies = type_frequencies(dates)
        run.write_table("dates.csv", dates)
        run.write_table("frequencies.csv", frequencies)
        run.write_text("atlas.html", atlas_page(model, {"The report": "report.html"}))
        run.finish(region_report(frequencies, data.describe(), data.simulated))
    return dates
