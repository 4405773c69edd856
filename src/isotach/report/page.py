"""A report: tables and figures, as one HTML file that needs nothing else."""

import base64
import io
from dataclasses import dataclass, field

import jinja2
from matplotlib.figure import Figure

SIMULATED_LABEL = "simulated data"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("isotach.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""  # or any small print
    best: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    label_columns: int = 1
    in_terminal: bool = True


@dataclass
class Report:
    title: str
    simulated: bool
    facts: dict[str, str]
    notes: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    figures: list[tuple[str, str, str]] = field(default_factory=list)  # caption, format, base64
    alerts: list[str] = field(default_factory=list)  # shown before all else
    answer: list[str] = field(default_factory=list)  # the opening sentences; tables are then folded
    files: list[str] = field(default_factory=list)  # beside the page
    resampling: str = "a block bootstrap over time"

    def labelled(self, title: str) -> str:
        return f"{title} ({SIMULATED_LABEL})" if self.simulated else title

    def mark(self, figure: Figure, simulated: bool = False) -> None:
        if self.simulated or simulated:  # on the image itself, which may be copied out of the page
            figure.text(0.995, 0.005, SIMULATED_LABEL, ha="right", va="bottom", color="firebrick")

    def add_figure(self, caption: str, figure: Figure, simulated: bool = False) -> None:
        self.mark(figure, simulated)
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100, pil_kwargs={"compress_level": 3})
        self.figures.append((caption, "png", base64.b64encode(image.getvalue()).decode()))

    def html(self) -> str:
        return TEMPLATES.get_template("report.html").render(report=self)
