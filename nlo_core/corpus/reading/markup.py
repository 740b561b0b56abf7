"""What data sets and generators leave in their text: tags, escapes, subword marks, licences and end markers."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS, File

_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#124|#91|#93);")
_ESCAPE_AS_TOKEN = re.compile(rf"(?<!\S){_ESCAPE.pattern}")
_NEVER_IN_MOSES = re.compile(r"""['"<>|\[\]]""")
_TAG = re.compile(r"<(/?(?:seg|doc|srcset|refset|tstset))(?:\s[^<>]*)?>", re.IGNORECASE)
_BOOK_START = re.compile(r"\*\*\* ?START OF TH(E|IS) PROJECT GUTENBERG|\*END\*.*THE SMALL PRINT", re.IGNORECASE)
_BOOK_END = re.compile(
    r"\*\*\* ?END OF TH(E|IS) PROJECT GUTENBERG|End of (the |this )?Project Gutenberg", re.IGNORECASE
)
_PAGE = re.compile(r"\s*<(\?xml|!doctype|html)\b", re.IGNORECASE)

_MARKER = (
    r"(?:</?s>|<(?:[besBES][oO][sS]|pad|PAD|end|END|start|START|end_of_turn)>|\[(?:PAD|SEP|CLS|[BES]OS)\]"
    r"|<\|(?:endoftext|startoftext|im_end|eot_id|end|pad|end_of_text|begin_of_text)\|>)"
)
_LEFTOVERS = {
    rf"^(?:{_MARKER} ?)+|(?: ?{_MARKER})+$": "",
    r"^= (?:= )*[^=]+ (?:= )*=$": "",
    r"^<transcript> ?| ?</transcript>$": "",
    r" (?:@([-.,])@|##AT##(-)##AT##) ": r"\1\2",
}
"""Replacements in a cleaned line: a model's start, end and padding tokens, WikiText's headings, IWSLT's tags
round a talk, and the hyphens and separators that WikiText, Moses and Stanford's WMT14 split off."""
_WORD_START = "\u2581"
"""SentencePiece's mark for the space before a piece."""
_MAY_HAVE_LEFTOVERS = rf"^[<\[={_WORD_START}]|[>\]]$| @|##AT##"
_may_have_leftovers = re.compile(_MAY_HAVE_LEFTOVERS).search

_TAG_LINE = (
    r"(?i)^(?:(?:</?[a-z][\w-]*(?: [\w:-]+ ?= ?[^<>]*)? ?/?> ?)+|<!--.*-->"
    r"|<(?:url|keywords|speaker|talkid|title|description|reviewer|translator)\b[^<>]*>.*</\w+>)$"
)
"""A cleaned line that has only tags, such as Europarl's `<SPEAKER ID=1>`, or one of IWSLT's lines about a talk."""
_SUBWORD_JOIN = re.compile(r"(?<=[^\s@])@@(?: |$)")
_UNKNOWN_WORD = "<unk>"
_LINK_TARGET = r"(?:\([^()]*\)|\[[^\[\]]*\])"
_MARKDOWN_LINE = re.compile(
    r"#{1,6}(?: .*)?|(?:\\?[-*_=] ?){3,}|\[[^\[\]]+\]: \S+|<https?://\S+>"
    rf"|(?:[-*+] |\d+\. )?(?:\[?!?\[[^\[\]]*\]{_LINK_TARGET}(?:\]{_LINK_TARGET})? ?)+"
)
"""A heading, a rule, or a line of images and links."""


def without_leftovers(texts: pa.Array) -> pa.Array:
    """`line_without_leftovers` of each cleaned line in an Arrow array."""
    affected = pc.match_substring_regex(texts, _MAY_HAVE_LEFTOVERS)
    lines = pa.array(map(line_without_leftovers, texts.filter(affected).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, affected, lines) if len(lines) else texts


def line_without_leftovers(line: str) -> str:
    """A cleaned line without what a data set's preparation or a generator has left in it."""
    if not _may_have_leftovers(line):
        return line
    for pattern, replacement in _LEFTOVERS.items():
        line = re.sub(pattern, replacement, line)
    if line.startswith(_WORD_START) and any(map(str.isalnum, line)):
        return " ".join(line.replace(" ", "").replace(_WORD_START, " ").split())
    return line


def tag_lines(texts: pa.Array) -> pa.Array:
    """For each cleaned line, whether it is markup and no sentence. An unknown word's marker is a word."""
    has_word = pc.match_substring(texts, _UNKNOWN_WORD, ignore_case=True)
    return pc.and_not(pc.match_substring_regex(texts, _TAG_LINE), has_word)


def is_tag_line(line: str) -> bool:
    """`tag_lines` for one cleaned line."""
    return line.startswith("<") and bool(re.match(_TAG_LINE, line)) and _UNKNOWN_WORD not in line.lower()


def is_markup_in_prose(line: str) -> bool:
    """Whether a cleaned line of running text has only tags, or is Markdown that holds no sentence."""
    return is_tag_line(line) or bool(_MARKDOWN_LINE.fullmatch(line))


def is_sgml(lines: Sequence[str]) -> bool:
    """Whether the lines begin a test set of WMT before 2021, or of IWSLT, which puts an XML header before it."""
    opening = r"\s*(<\?xml[^<>]*>\s*)?(<mteval>\s*)?(<doc\b[^<>]*>\s*)?(<p>\s*)?<(srcset|refset|tstset|seg)\b"
    return bool(re.match(opening, "".join(lines[:20]), re.IGNORECASE))


def is_page(lines: Sequence[str]) -> bool:
    """Whether the lines begin an XML or HTML document."""
    return bool(_PAGE.match("".join(lines[:20])))


def is_gutenberg(lines: Sequence[str]) -> bool:
    return any(_BOOK_START.match(line.lstrip()) for line in lines[:1000])


def book_lines(lines: Iterable[str]) -> Iterator[str]:
    """The lines of Project Gutenberg's books, with those of its header and its licence made blank."""
    inside = False
    for line in lines:
        inside &= not _BOOK_END.match(line.lstrip())
        yield line if inside else ""
        inside |= bool(_BOOK_START.match(line.lstrip()))


def is_moses(lines: Sequence[str]) -> bool:
    """Whether escapes stand where the characters would. A sentence that merely mentions one stays as it is."""
    text = "".join(lines)
    return len(_ESCAPE_AS_TOKEN.findall(text)) > len(_NEVER_IN_MOSES.findall(text))


def has_subword_joins(lines: Sequence[str]) -> bool:
    """Whether the lines are cut into subword-nmt's pieces. A sentence that merely has that mark stays as it is."""
    return sum(bool(_SUBWORD_JOIN.search(line)) for line in lines) > max(1, len(lines) / 20)


def join_subwords(line: str) -> str:
    return _SUBWORD_JOIN.sub("", line)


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
