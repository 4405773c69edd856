"""A report's headline tables, for the end of a run."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from isotach.progress import print_any_text
from isotach.report.page import Report


def print_tables(report: Report) -> None:
    print_any_text()
    console = Console(markup=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to cut numbers at
    for alert in report.alerts:
        console.print(f"\n{alert}", style="bold")
    for table in report.tables:
        if table.in_terminal:
            shown = Table(box=box.SIMPLE_HEAD, show_edge=False)
            for number, name in enumerate(table.header):
                is_label = number < table.label_columns
                shown.add_column(
                    Text(name), justify="left" if is_label else "right", overflow="fold"
                )
            for row in table.rows:
                shown.add_row(*(Text(cell.text, "bold" if cell.best else "") for cell in row))
            console.print(f"\n{report.labelled(table.title)}", style="bold")
            console.print(shown)
    console.print()
    for note in (*report.notes, *report.answer):
        console.print(note)
