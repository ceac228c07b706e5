"""A table as Markdown, CSV, LaTeX or terminal text. Names stay text in each."""

import re

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from reap_ray.common.text import csv_line
from reap_ray.report.table import Table, Value
from reap_ray.runs.statistics import Estimate

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end it would be read as a length
    "*": "{*}",
    "±": r"$\pm$",
}


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def _alignments(table: Table) -> str:
    return "".join("l" if table.is_text_column(i) else "r" for i in range(len(table.header)))


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))

    rule = [{"l": "---", "r": "--:"}[side] for side in _alignments(table)]
    header, *body = ([escape(cell) for cell in row] for row in table.text_rows())
    rows = [header, rule, *body]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"## {escape(table.title)}\n\n{lines}\n{escape(table.note)}\n"


def latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in _one_line(text))

    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in table.text_rows())
    lines = [
        r"\begin{table}",
        rf"\caption{{{escape(table.title)}. {escape(table.note)}}}",
        rf"\begin{{tabular}}{{{_alignments(table)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def csv_text(table: Table) -> str:
    """An estimate takes two columns, so that both stay numbers."""
    doubled = [
        any(isinstance(v, Estimate) for v in column) for column in zip(*table.rows, strict=True)
    ]

    def cells(value: Value, is_doubled: bool) -> list[object]:
        return list(value) if isinstance(value, Estimate) else [value, *[None] * is_doubled]

    header = [
        title
        for name, is_doubled in zip(table.header, doubled, strict=True)
        for title in [name] + [f"{name} ci95"] * is_doubled
    ]
    rows = (
        [c for pair in zip(row, doubled, strict=True) for c in cells(*pair)] for row in table.rows
    )
    return csv_line(header) + "".join(map(csv_line, rows))


def print_table(table: Table) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, title=Text(table.title), title_justify="left")
    for name, side in zip(table.header, _alignments(table), strict=True):
        shown.add_column(
            Text(_one_line(name)), justify="left" if side == "l" else "right", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*(Text(_one_line(table.text(value))) for value in row))
    console = Console()
    if not console.is_terminal:  # a log has no width to fit
        console = Console(width=400)
    console.print(shown)
    if table.note:
        console.print(Text(table.note + "\n"))
