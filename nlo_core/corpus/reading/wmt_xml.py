"""A test set in the XML that WMT has used since 2021, as a table with a column for each side."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.table import Row, Table, key
from nlo_core.errors import NloError

_SIDES = ("src", "ref", "hyp")


def is_wmt_xml(lines: Sequence[str]) -> bool:
    head = "".join(lines[:50])
    return bool(re.match(r"\s*(<\?xml[^<>]*>\s*)?<dataset\b", head) and re.search(r"<(src|ref|hyp)\b", head))


def read_wmt_xml(file: File, lines: Iterable[str]) -> Table:
    """A column is named by its side, any translator or system, and its language, as `src.en` and `ref.A.de` are."""
    names: list[str] = []

    def rows_of(document: ElementTree.Element) -> Iterable[Row]:
        rows: dict[str, dict[str, str]] = {}
        for side in (child for child in document if child.tag in _SIDES):
            name = ".".join(filter(None, [side.tag, side.get("translator") or side.get("system"), side.get("lang")]))
            if name not in names:
                names.append(name)
            for number, segment in enumerate(side.iter("seg"), 1):
                rows.setdefault(segment.get("id", str(number)), {})[key(name)] = "".join(segment.itertext())
        document.clear()
        return rows.values()

    def rows() -> Iterator[Row]:
        parser: Any = ElementTree.XMLPullParser()
        try:
            for line in lines:
                parser.feed(line)
                for _, element in parser.read_events():
                    if element.tag == "doc":
                        yield from rows_of(element)
            parser.close()
        except ElementTree.ParseError as error:
            raise NloError(f"{file.shown} is not valid XML ({error}).") from error

    return Table.of("WMT XML", names, enumerate(rows(), 1), "Segment")
