"""A table as Markdown, and as LaTeX that fits a page."""

import re
import textwrap

from isotach.report.page import Cell, Table

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "\n": " "}
LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"}
LATEX |= {"×": r"$\times$", "→": r"$\to$", "≥": r"$\geq$", "≤": r"$\leq$", "−": "$-$"}
LATEX_COLUMNS, LATEX_ROWS = 5, 32  # of scores in one table; the rest go on in the next


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~!]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))

    rows = [[escaped(name) for name in table.header], ["---"] * len(table.header)]
    rows += [
        [f"**{escaped(c.text)}**" if c.best else escaped(c.text) for c in r] for r in table.rows
    ]
    return f"{escaped(table.title)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: Table, label: str, legend: str) -> str:
    """For the packages booktabs and graphicx. What is still too wide is scaled down."""
    labels = range(table.label_columns)
    scores = range(table.label_columns, max(len(table.header), table.label_columns + 1))
    parts: list[str] = []
    for top in range(0, len(table.rows), LATEX_ROWS):
        for left in scores[::LATEX_COLUMNS]:
            columns = [*labels, *range(left, min(left + LATEX_COLUMNS, len(table.header)))]
            caption = f"{table.title}, continued." if parts else f"{table.title}. {legend}"
            header = [_heading(table.header[k], "lr"[k not in labels]) for k in columns]
            rows = [[_cell(row[k]) for k in columns] for row in table.rows[top : top + LATEX_ROWS]]
            lines = [
                r"\begin{table}[!htbp]\centering",
                rf"\caption{{{_escaped(caption)}}}",
                rf"\label{{tab:{label}{f'-{len(parts) + 1}' * bool(parts)}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join('lr'[k not in labels] for k in columns)}}}",
                r"\toprule",
                " & ".join(header) + r" \\",
                r"\midrule",
                *(" & ".join(row) + r" \\" for row in rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
            parts.append("\n".join([*lines, ""]))
    return "\n".join(parts)


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _cell(cell: Cell) -> str:
    return rf"\textbf{{{_escaped(cell.text)}}}" if cell.best else _escaped(cell.text)


def _heading(text: str, side: str) -> str:
    lines = r"\\{}".join(map(_escaped, textwrap.wrap(text, 14, break_long_words=False)))
    return rf"\shortstack[{side}]{{{lines}}}"
