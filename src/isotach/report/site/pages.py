"""The home page, and each domain's atlas, stations' pages and leads' pages."""

from collections.abc import Iterator, Sequence
from functools import partial

from torch import Tensor

from isotach.data.stations.events import amount
from isotach.data.times import date_text
from isotach.maptyping.outlook import Outlook
from isotach.report.page import TEMPLATES
from isotach.report.site import wording
from isotach.report.site.atlas import atlas_page
from isotach.report.site.domain import Domain


def site_files(outlooks: Sequence[Outlook], simulated: bool) -> Iterator[tuple[str, str]]:
    """Each file's name and text. No name comes from the user's text."""
    domains = [Domain(f"domain{k + 1}", outlook) for k, outlook in enumerate(outlooks)]
    start = date_text(outlooks[0].start).replace("T", " ")
    render = partial(_render, simulated=simulated, start=start, amount=amount, say=wording)
    yield "index.html", render("home.html", domains=domains)
    for domain in domains:
        for name, text in _domain_files(domain, partial(render, domain=domain)):
            yield f"{domain.folder}/{name}", text


def _domain_files(domain: Domain, render: partial[str]) -> Iterator[tuple[str, str]]:
    for lead in domain.leads:
        for name, kind in domain.phenomena.items():
            rows = domain.rows_of(lead["index"], name)
            page = render("lead.html", lead=lead, kind=kind, rows=rows)
            yield f"{kind['page']}-{lead['index']}.html", page
    for station in domain.stations:
        yield f"station-{station['number']}.html", render("station.html", station=station)
    yield "type-atlas.html", atlas_page(domain.model, {"All flags": "../index.html"})
    for name, fields in _images(domain.outlook):
        chart = domain.charts.chart(fields)
        yield f"{name}.svg", render("chart.svg", charts=domain.charts, chart=chart)


def _images(outlook: Outlook) -> Iterator[tuple[str, Tensor]]:
    for lead, fields in enumerate(outlook.fields[:, outlook.model.shown_channels]):
        yield f"field-{lead}", fields
    for slot, types in enumerate(outlook.types.unbind(1)):
        for number in types[types >= 0].unique().tolist():
            yield f"type-{slot}-{number}", outlook.model.archive.composites[slot, number]


def _render(template: str, **content: object) -> str:
    return TEMPLATES.get_template(f"site/{template}").render(**content)
