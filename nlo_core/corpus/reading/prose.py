"""Running text: telling it from one sentence a line, undoing its wrapping, and cutting it into sentences."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import regex

from nlo_core.corpus.text import clean

_INNER_END = regex.compile(r"""\p{Ll}{3}[.!?]["'\u201d\u2019]? ["'\u201c\u2018]?\p{Lu}|[\u3002\uff01\uff1f]\p{L}""")
_FINAL = regex.compile(r"""\p{Sentence_Terminal}[\p{Pe}\p{Pf}"' ]*$""")
_WORD = re.compile(r"\w+(?:-\w+)*")
_BROKEN_WORD = re.compile(r"(\w{1,50})-$")
_QUOTE = re.compile(r"""["\u201c\u201d\u2018]|(?<!\w)['\u2019]|['\u2019](?!\w)""")
_OPENING = ("\u201c", "\u2018")
_WIDEST_WRAP = 200
_WINDOW = 10_000
"""Characters cut at once. The library's time can grow with the square of a paragraph's length."""


def looks_like_prose(texts: Sequence[str]) -> bool:
    """Whether these cleaned lines are paragraphs, or pieces of sentences that were wrapped."""
    if not texts:
        return False
    ends = [len(_INNER_END.findall(text)) for text in texts]
    in_paragraphs = sum(len(text) for text, count in zip(texts, ends, strict=True) if count >= 2 and len(text) > 200)
    unfinished = [not _FINAL.search(text[-20:]) for text in texts]
    carried_on = sum(cut and text[0].islower() for cut, text in zip(unfinished, texts[1:], strict=False))
    wrapped = carried_on > 0.25 * len(texts) and sum(map(bool, ends)) > 0.1 * len(texts)
    return wrapped or in_paragraphs > 0.5 * sum(map(len, texts))


def sentences(lines: Iterable[str], head: Sequence[str]) -> Iterator[str]:
    """`head` is the text's first lines, which show how it is wrapped and how it spells words.

    No sentence spans two paragraphs. Many books have no blank lines, so a very short or long line ends one too.
    """
    lengths = [len(line) for line in map(clean, head) if line] or [0]
    short = min(statistics.median_high(lengths), 80) / 2
    known = set(_WORD.findall(re.sub(r"\b\w++-\s++\w+", " ", " ".join(head).lower())))
    pieces: list[str] = []
    size, ended = 0, False
    for line in map(clean, lines):
        if not line:
            ended = True
            continue
        if pieces and not line[0].islower() and ended:
            yield from _cut(" ".join(pieces))
            pieces, size = [], 0
        elif size > _WINDOW:  # so that text with no paragraphs streams
            *whole, last = _cut(" ".join(pieces))
            yield from whole
            pieces, size = [last], 0
        if pieces and (first := _BROKEN_WORD.search(pieces[-1][-51:])) and (second := _WORD.match(line)):
            pieces[-1] = pieces[-1][:-1] + _hyphen(first[1], second[0], known) + line
        else:
            pieces.append(line)
        size, ended = size + len(line), not short <= len(line) <= _WIDEST_WRAP
    yield from _cut(" ".join(pieces))


def _cut(paragraph: str) -> Iterator[str]:
    """A cleaned paragraph's sentences."""
    rest = ""
    for start in range(0, len(paragraph), _WINDOW):
        text = rest + paragraph[start : start + _WINDOW]
        cuts = [0, *_starts(text)]
        yield from (text[first:last].strip() for first, last in itertools.pairwise(cuts))
        rest = text[cuts[-1] :]
        if len(rest) > _WINDOW:
            yield rest.strip()
            rest = ""
    if rest.strip():
        yield rest.strip()


def _starts(text: str) -> Iterator[int]:
    """Where the sentences after the first begin.

    The library keeps a quotation whole, however long, so it is shown the text with the marks blanked out.
    """
    import sentencex  # a served model may lack it

    unquoted, end = _QUOTE.sub(" ", text), 0
    for piece in filter(None, map(str.strip, sentencex.segment("en", unquoted))):
        first = unquoted.index(piece, end)
        gap = text[end:first]
        if end and not (gap.strip() and piece[0].islower()):  # "Why?" he said.
            yield end + gap.rindex(" ") if " " in gap else first - gap.endswith(_OPENING)
        end = first + len(piece)


def _hyphen(first: str, second: str, known: set[str]) -> str:
    """What stands between two halves across a line's end: `hour-hand` keeps its hyphen, `prepara-tions` not."""
    compound = second[0].isupper() or {first.lower(), second.lower()} <= known or f"{first}-{second}".lower() in known
    return "-" if compound and (first + second).lower() not in known else ""
