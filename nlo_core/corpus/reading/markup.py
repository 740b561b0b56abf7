"""Text with WMT's markup: the SGML of its test sets, and the escapes that Moses's tokeniser leaves."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS, File

_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#124|#91|#93);")
_ESCAPE_AS_TOKEN = re.compile(rf"(?<!\S){_ESCAPE.pattern}")
_NEVER_IN_MOSES = re.compile(r"""['"<>|\[\]]""")
_TAG = re.compile(r"<(/?(?:seg|doc|srcset|refset|tstset))(?:\s[^<>]*)?>", re.IGNORECASE)


def is_moses(lines: Sequence[str]) -> bool:
    """Whether escapes stand where the characters would. A sentence that merely mentions one stays as it is."""
    text = "".join(lines)
    return len(_ESCAPE_AS_TOKEN.findall(text)) > len(_NEVER_IN_MOSES.findall(text))


def unescape(text: str) -> str:
    """Undo HTML escapes, but only whole ones, since WMT also has a bare `AT&T`."""
    return _ESCAPE.sub(lambda match: html.unescape(match[0]), text)


def segments(file: File, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each `<seg>`'s document and text."""
    document, opened_at, number, sets_open = 0, 0, 0, 0
    text = ""
    for number, line in enumerate(lines, 1):
        for at, piece in enumerate(_TAG.split(line)):
            if at % 2 == 0:
                text += piece if opened_at else ""
                continue
            tag = piece.lower()
            if bool(opened_at) != (tag == "/seg"):
                raise file.error(f"Line {opened_at or number:,}", "has a <seg> that lacks one of its two tags")
            if tag == "/seg":
                yield document, unescape(text)
            text, opened_at = "", number if tag == "seg" else 0
            document += tag == "doc"
            sets_open += tag.endswith("set") * (-1 if tag.startswith("/") else 1)
        if len(text) > MAX_LINE_CHARACTERS:
            raise file.error(f"Line {opened_at:,}", f"has a <seg> of over {MAX_LINE_CHARACTERS:,} characters")
    if opened_at or sets_open:
        raise file.error(f"Line {opened_at or number:,}", "leaves a tag open. The file may be cut short")
