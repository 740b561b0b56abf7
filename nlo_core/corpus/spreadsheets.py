"""Text in a CSV file that a spreadsheet may open."""

import re

_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def inert(text: str) -> str:
    """The cell's text, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA) else text


def inert_label(label: str) -> str:
    """A number, such as the label -1, is left alone."""
    return label if _NUMBER.fullmatch(label) else inert(label)
