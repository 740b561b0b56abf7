"""A table of text and figures, and its forms as Markdown, CSV and LaTeX. In each of them, text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlo_core.corpus.spreadsheets import inert


class Figure(NamedTuple):
    """A score, with half the width of its 95% interval if it is a mean over seeds."""

    value: float
    margin: float | None = None
    form: str = ".1f"
    """How it is rounded for reading. CSV has all its digits."""


Cell = str | Figure | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def without_empty_columns(self) -> "Table":
        kept = [at for at, column in enumerate(self.columns) if any(cell is not None for cell in column)]
        return Table([self.header[at] for at in kept], [[row[at] for at in kept] for row in self.rows], self.notes)

    @property
    def columns(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.rows, strict=True))

    @property
    def holds_figures(self) -> list[bool]:
        """For each column, whether it is set to the right."""
        return [any(isinstance(cell, Figure) for cell in column) for column in self.columns]


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word marks nothing.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _on_one_line(text))

    def line(cells: Sequence[Cell]) -> str:
        return f"| {' | '.join(_shown(cell, escape, ' ± ') for cell in cells)} |"

    rule = "|" + "".join("--:|" if is_figure else "---|" for is_figure in table.holds_figures)
    notes = ["", escape(" ".join(table.notes))] if table.notes else []
    return "\n".join([line(table.header), rule, *map(line, table.rows), *notes]) + "\n"


_IN_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # or the end of the row before would take them for its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def as_latex(table: Table) -> str:
    """A `tabular` with the rules of the package booktabs. The notes are comments."""

    def escape(text: str) -> str:
        return _on_one_line(text).translate(_IN_LATEX)

    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(_shown(cell, escape, r" $\pm$ ") for cell in cells) + r" \\"

    alignment = "".join("r" if is_figure else "l" for is_figure in table.holds_figures)
    lines = [f"% {escape(note)}" for note in table.notes]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(table.header), r"\midrule"]
    return "\n".join([*lines, *map(line, table.rows), r"\bottomrule", r"\end{tabular}"]) + "\n"


def as_csv(table: Table) -> str:
    """A column that has intervals is followed by their two ends. The notes are left out."""
    columns: list[list[object]] = []
    for name, cells in zip(table.header, table.columns, strict=True):
        values = (cell.value if isinstance(cell, Figure) else cell and inert(cell) for cell in cells)
        columns.append([inert(name), *values])
        means = [cell if isinstance(cell, Figure) else None for cell in cells]
        if any(mean and mean.margin is not None for mean in means):
            for end, sign in (("low", -1), ("high", 1)):
                ends = (m.value + sign * m.margin if m and m.margin is not None else None for m in means)
                columns.append([inert(f"{name} {end}"), *ends])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


FORMATS: dict[str, Callable[[Table], str]] = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _shown(cell: Cell, escape: Callable[[str], str], plus_or_minus: str) -> str:
    if isinstance(cell, Figure):
        numbers = (number for number in (cell.value, cell.margin) if number is not None)
        return plus_or_minus.join(escape(format(number, cell.form)) for number in numbers)
    return escape(cell or "")


def _on_one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()
