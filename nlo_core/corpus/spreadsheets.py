"""Text in a CSV file that a spreadsheet may open."""

import re

_FORMULA = re.compile("'*[-=+@\uff1d\uff0b\uff0d\uff20]")
"""Text that has apostrophes before a formula gets one more, so that `restored` gives every text back."""
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def inert(text: str) -> str:
    """The cell's text, with an apostrophe before it if a spreadsheet would run it as a formula. A number is none."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def restored(cell: str) -> str:
    """The text that `inert` made this cell from."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
