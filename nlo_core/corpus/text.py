"""The two fixed views of a sentence: cleaned text, and the scoring protocol's words.

Scores, splits and stored vocabularies depend on both. A part that stores words stores `WORD_PATTERN` with them.
"""

import hashlib
import re
import unicodedata
from functools import cache

import regex

# Control characters that are not white space, zero-width spaces, and the byte-order marks of joined files.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\ufeff]")
_COLOURS = re.compile(r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\([B0]")

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}"
"""The scripts that put no spaces between words. Unicode's "complex context" class (SA) has Thai and those like it."""
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--[{UNSPACED}]]"
WORD_PATTERN = rf"</?s>|<unk>|'(?:s|t|d|m|re|ve|ll)(?!{_LETTER})|{_LETTER}+|\S\p{{M}}*"
"""Matches a word, an English clitic, a punctuation mark, or one character of a script that has no spaces."""
RESPELLINGS = {
    "[\u2018\u2019]": "'",
    "[\u201c\u201d\u201e]|` ?`|''": '"',
    "' '": '"',
    "`": "'",
    "\u2026": "...",
    "\u2014": "--",
    r"\\([/*])": r"\1",
    r"(?i)(^| )'t (is|was)\b": r"\1't\2",
    r"(?i) n ?' ?t\b": "n't",
    r"(?i)(\w) ?' (s|t|d|m|re|ve|ll)\b": r"\1'\2",
    r"(?i)\b(?:(can) (not)|(gon|wan) (na)|(got) (ta)|(gim|lem) (me))\b": r"\1\2\3\4\5\6\7\8",
    **{
        rf"(?i)- ?{name} ?-": mark
        for name, mark in zip(("lrb", "rrb", "lsb", "rsb", "lcb", "rcb"), "()[]{}", strict=True)
    },
}
"""Replacements that give a sentence one spelling, whichever tokeniser has cut it up. They apply in this order.

The Penn Treebank's tokeniser, which BookCorpus has been through, writes `did n't` and has its own quotation marks and
brackets. Python and Arrow both apply these patterns, so they keep to the syntax that the two share.
"""
NEEDS_RESPELLING = (
    "(?i)[\u2018\u2019\u201c\u201d\u201e\u2026\u2014`]"
    r"|\\|'[' ]|'t [iw]| n ?'|can not|[ao]n na|got ta|m me|- ?[lr][rsc]b"
)
"""A quick test that matches every sentence which `RESPELLINGS` would change."""
_NEEDS_RESPELLING = re.compile(NEEDS_RESPELLING)
_NOT_WORDING = regex.compile(r"[\p{P}\p{Z}\s`]+")
_RESERVED = {"<s>": "_s_", "</s>": "_end_s_", "<unk>": "_unk_"}


def clean(text: str) -> str:
    """The text as one line in NFC, with single plain spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def without_colours(text: str) -> str:
    """The text without a terminal's escape sequences, of which `clean` would remove only the first character."""
    return _COLOURS.sub("", text)


@cache
def _compiled(pattern: str) -> regex.Pattern:
    return regex.compile(pattern, regex.V1)


def split_words(sentence: str, pattern: str = WORD_PATTERN) -> list[str]:
    """The lower-cased sentence's matches of `pattern`."""
    words: list[str] = _compiled(pattern).findall(clean(sentence.lower()).replace("\u2019", "'"))
    return words


def protocol_words(sentence: str, *, tokenized: bool = False) -> list[str]:
    """The words that are scored. The marks that an n-gram model reserves are renamed."""
    text = clean(sentence.lower())
    return words_as_spelt(text if tokenized else _respelt(text), tokenized)


def _respelt(text: str) -> str:
    if _NEEDS_RESPELLING.search(text):
        for pattern, replacement in RESPELLINGS.items():
            text = re.sub(pattern, replacement, text, flags=re.ASCII)
    return text


def words_as_spelt(text: str, tokenized: bool) -> list[str]:
    """`protocol_words` of text that is cleaned, in lower case and respelt already."""
    words: list[str] = text.split() if tokenized else _compiled(WORD_PATTERN).findall(text)
    return [_RESERVED.get(word, word) for word in words] if "<" in "".join(words) else words


def hash_text(text: str) -> int:
    """A 64-bit hash that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def identity(sentence: str) -> int:
    """Equal for sentences that differ only in case and spacing."""
    return hash_text(" ".join(protocol_words(sentence)))


def wording(sentence: str) -> int:
    """Equal for sentences that differ only in case, spacing and punctuation."""
    return hash_text(_NOT_WORDING.sub("", sentence.casefold()) or sentence)
