"""Make the runs behind docs/results.md, and rewrite its tables.

python benchmarks/results.py DATA runs/results [NAME…]

A name is that of a table or of a run; with none, all tables are made, which takes many hours
on a CPU. A finished run is not repeated, and an interrupted one goes on.
"""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
from result_runs import RUNS
from result_tables import TABLES

PAGE = Path(__file__).parents[1] / "docs/results.md"


def finished(name, data, out):
    """The run's folder, after the runs that it needs and then itself."""
    needed = {k: finished(k, data, out) for k in RUNS if f"{{{k}}}" in RUNS[name]}
    if not any((out / name / file).exists() for file in ("report.html", "comparison.csv")):
        words = [word.format(data=data, **needed) for word in RUNS[name].split()]
        command = sys.executable, "-m", "isotach", *words, f"out={out / name}", "resume=true"
        subprocess.run(command, check=True)
    return out / name


def scores(name, data, out):
    files = finished(name, data, out).rglob("*scores.csv")
    return pd.concat(map(pd.read_csv, files)).assign(run=name)


def cell(table, *conditions):
    """The mean of the scores that have these values in their columns; of several, for folds."""
    wanted = {"region": None} | {k: x for condition in conditions for k, x in condition.items()}
    for column, value in wanted.items():
        own = table.reindex(columns=[column])[column]
        table = table[own.isna() if value is None else own == value]
    if table.empty:
        return ""
    value = table.value.mean()
    return (f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}").replace("-", "−")


def markdown(name, data, out):
    corner, shared, rows, columns = TABLES[name]
    runs = {x["run"] for x in (shared, *rows.values(), *columns.values()) if "run" in x}
    table = pd.concat([scores(run, data, out) for run in sorted(runs)], ignore_index=True)
    lines = [[corner, *columns], ["---"] * (1 + len(columns))]
    for label, row in rows.items():
        lines.append([label, *(cell(table, shared, row, column) for column in columns.values())])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(data, out, *names):
    data, out = Path(data).resolve(), Path(out).resolve()
    for name in names or TABLES:
        if name in RUNS:
            finished(name, data, out)
            continue
        marker, table = f"<!-- {name} -->\n\n", markdown(name, data, out)
        before, after = PAGE.read_text("utf-8").split(marker)
        PAGE.write_text(before + marker + table + re.sub(r"\A(\|.*\n)*", "", after), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
