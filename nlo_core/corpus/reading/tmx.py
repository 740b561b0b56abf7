"""A translation memory in TMX, as a table with a column for each language."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO
from xml.etree import ElementTree

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.table import Row, Table, key
from nlo_core.errors import NloError

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read_tmx(file: File, stream: IO[bytes]) -> Table:
    """The sentences are the source language's, unless `--column` names another."""
    languages: list[str] = []
    source = ""

    def rows() -> Iterator[Row]:
        nonlocal source
        try:
            for _, element in ElementTree.iterparse(stream):
                if element.tag == "header":
                    source = element.get("srclang", "")
                elif element.tag == "tu":
                    units = {each.get(_LANGUAGE) or each.get("lang", ""): each for each in element.iter("tuv")}
                    languages.extend(name for name in units if key(name) not in map(key, languages))
                    yield {key(name): "".join(map(_text, unit.iter("seg"))) for name, unit in units.items()}
                    element.clear()
        except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two are for its stated encoding
            raise NloError(f"{file.shown} is not valid TMX ({error}).") from error

    table = Table.of("TMX", languages, enumerate(rows(), 1), "Unit")
    return replace(table, text=next((name for name in table.names if key(name) == key(source)), None))


def _text(element: ElementTree.Element) -> str:
    """Of the inline elements, only `hi` holds text. The others hold the original document's own markup."""
    inner = ((_text(child) if child.tag == "hi" else "") + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)
