"""A report's headline tables, for the end of a run."""

from collections.abc import Iterator

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from isotach.progress import print_any_text
from isotach.report.page import Report, Table

GAP = 3  # characters between two columns


def print_tables(report: Report) -> None:
    print_any_text()
    console = Console(markup=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a log has no edge of its own
    for alert in report.alerts:
        console.print(f"\n{alert}", style="bold")
    for table in report.tables:
        if table.in_terminal:
            console.print(f"\n{report.labelled(table.title)}", style="bold")
            for number, columns in enumerate(_fitting_columns(table, console.width)):
                console.print(*[""] * bool(number), _part(table, columns))
    console.print()
    for note in (*report.notes, *report.answer):
        console.print(note)


def _narrowest(table: Table, column: int) -> int:
    """A heading may break between its words, but a cell stays whole."""
    texts = [*table.header[column].split(), *(row[column].text for row in table.rows)]
    return max(map(len, texts), default=0)


def _fitting_columns(table: Table, width: int) -> Iterator[list[int]]:
    """A wide table goes on in further parts, and each repeats the labels."""
    labels = list(range(table.label_columns))
    columns = labels
    for column in range(len(labels), len(table.header)):
        needed = sum(_narrowest(table, k) + GAP for k in (*columns, column))
        if needed > width and columns != labels:
            yield columns
            columns = labels
        columns = [*columns, column]
    yield columns


def _part(table: Table, columns: list[int]) -> rich.table.Table:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
    for k in columns:
        if k < table.label_columns:
            shown.add_column(Text(table.header[k]), overflow="fold")
        else:
            shown.add_column(Text(table.header[k]), justify="right", width=_narrowest(table, k))
    for row in table.rows:
        shown.add_row(*(Text(row[k].text, "bold" if row[k].best else "") for k in columns))
    return shown
