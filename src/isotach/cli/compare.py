"""Put runs side by side.

  isotach compare DIR… [out=DIR] [format=terminal|markdown|latex|csv] [metrics=rmse,mae]

It prints the tables in `format`, and writes them to `out` in every format, with an HTML page.
"""

from datetime import datetime
from pathlib import Path

from isotach.errors import require_choice

FORMATS = ("terminal", "markdown", "latex", "csv")


def compare_command(arguments: list[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        return print(__doc__, end="")
    options = {"out": f"runs/compare-{datetime.now():%Y%m%d-%H%M%S-%f}", "format": "terminal"}
    paths = []
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if equals and name.isidentifier() and not Path(argument).exists():
            require_choice("setting", name, ("out", "format", "metrics"))
            options[name] = value
        else:
            paths.append(argument)
    require_choice("format", options["format"], FORMATS)
    metrics = options["metrics"].strip("[]").split(",") if "metrics" in options else None
    show_comparison(paths, Path(options["out"]).expanduser(), options["format"], metrics)


def show_comparison(
    paths: list[str], out: Path, form: str = "terminal", metrics: list[str] | None = None
) -> None:
    from isotach.progress import print_any_text, say
    from isotach.report.comparison import comparison_report
    from isotach.report.terminal import print_tables
    from isotach.workflows.compare import compare

    print_any_text()
    comparisons = compare(paths, out, metrics)
    if form == "terminal":
        report = comparison_report(comparisons, figures=False)
        report.notes.append(report.legend)
        print_tables(report)
        print(f"Comparison: {out.resolve() / 'comparison.html'}")
    else:
        suffix = {"markdown": "md", "latex": "tex", "csv": "csv"}[form]
        print((out / f"comparison.{suffix}").read_text("utf-8"), end="")
        say(f"Comparison: {out.resolve() / 'comparison.html'}")
