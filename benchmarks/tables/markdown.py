"""Tables as Markdown, and the marked places in the manual where they stand."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nlo_core.errors import NloError

_PLACE = r"(<!--table:{}-->\n).*?(<!--end-->)"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """The columns after the first `text_columns` hold figures, and are set to the right."""

    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(_cell, cells))} |"

    rule = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns)
    return "\n".join([line(header), rule, *map(line, rows)])


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"
    return "" if value is None else re.sub(r"[|<]", r"\\\g<0>", str(value))


def percent(share: float) -> str:
    return f"{share:.1%}"


def page_of(name: str, docs: Path) -> Path:
    pages = [page for page in docs.glob("*.md") if re.search(_PLACE.format(name), page.read_text("utf-8"), re.S)]
    if len(pages) != 1:
        raise NloError(f"The manual needs one place for the table {name}: <!--table:{name}--> and <!--end-->.")
    return pages[0]


def write(name: str, text: str, docs: Path) -> None:
    page = page_of(name, docs)
    filled = re.sub(
        _PLACE.format(name), lambda place: f"{place[1]}{text}\n{place[2]}", page.read_text("utf-8"), flags=re.S
    )
    page.write_text(filled, "utf-8")
