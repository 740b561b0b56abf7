"""Aligned tables on standard output."""

from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        aligned = (
            cell.ljust(width) if at < text_columns else cell.rjust(width) for at, (cell, width) in enumerate(cells)
        )
        print("  " + "  ".join(aligned).rstrip())
