"""A report: tables and figures, as one HTML file that needs nothing else."""

import base64
import io
import re
from dataclasses import dataclass, field

import jinja2
from matplotlib import rc_context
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
    link: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    label_columns: int = 1
    in_terminal: bool = True


@dataclass(frozen=True)
class Picture:
    caption: str
    content: bytes  # SVG, or a GIF if there is no figure
    figure: Figure | None = None

    @property
    def address(self) -> str:
        kind = "gif" if self.figure is None else "svg+xml"
        return f"data:image/{kind};base64,{base64.b64encode(self.content).decode()}"

    @property
    def words(self) -> list[str]:
        """The first of the caption, for a name."""
        return re.findall(r"[A-Za-z0-9]+", self.caption)[:6]

    def as_pixels(self) -> io.BytesIO:
        if self.figure is None:
            return io.BytesIO(self.content)
        self.figure.savefig(image := io.BytesIO(), format="png", dpi=100)
        return image


@dataclass
class Report:
    title: str
    simulated: bool
    facts: dict[str, str]
    notes: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # shown before all else
    answer: list[str] = field(default_factory=list)  # the opening sentences
    folded: bool = True  # the tables, if there is an answer
    files: list[str] = field(default_factory=list)  # beside the page
    figure_files: dict[int, str] = field(default_factory=dict)  # by the figure's position
    legend: str = "The best score is bold."
    resampling: str = "a block bootstrap over time"

    def labelled(self, title: str) -> str:
        return f"{title} ({SIMULATED_LABEL})" if self.simulated else title

    def mark(self, figure: Figure, simulated: bool = False) -> None:
        if self.simulated or simulated:  # on the image itself, which may be copied out of the page
            figure.text(0.995, 0.005, SIMULATED_LABEL, ha="right", va="bottom", color="firebrick")

    def add_figure(self, caption: str, figure: Figure, simulated: bool = False) -> None:
        self.mark(figure, simulated)
        image = io.BytesIO()
        with rc_context({"svg.hashsalt": "isotach"}):  # so that the same figure is the same file
            figure.savefig(image, format="svg", dpi=100, metadata={"Date": None})
        self.figures.append(Picture(caption, image.getvalue(), figure))

    def html(self) -> str:
        return TEMPLATES.get_template("report.html").render(report=self)
