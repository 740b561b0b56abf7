"""The two fixed views of a sentence: cleaned text, and the scoring protocol's words.

Scores and splits depend on both, so a change to either is a new version, beside the old.
"""

import hashlib
import re
import unicodedata

import regex

from nlo_core.settings.run import TEXT_VERSION

# Control characters that are not white space, zero-width spaces, and the byte-order marks of joined files.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\ufeff]")
_COLOURS = re.compile(r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\([B0]")


def _word_pattern(unspaced: str) -> regex.Pattern:
    letter = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--[{unspaced}]]"
    return regex.compile(rf"</?s>|<unk>|'(?:s|t|d|m|re|ve|ll)(?!{letter})|{letter}+|\S\p{{M}}*", regex.V1)


_CHINESE_AND_JAPANESE = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Unicode's "complex context" class is the scripts whose words only a dictionary can find: Thai, Lao, Khmer and others.
_WORDS = {1: _word_pattern(_CHINESE_AND_JAPANESE), 2: _word_pattern(_CHINESE_AND_JAPANESE + r"\p{Line_Break=SA}")}
_NOT_WORDING = regex.compile(r"[\p{P}\p{Z}\s`]+")
_RESERVED = {"<s>": "_s_", "</s>": "_end_s_", "<unk>": "_unk_"}


def clean(text: str) -> str:
    """One line in NFC, with single plain spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def without_colours(text: str) -> str:
    """Without a terminal's escape sequences, of which `clean` would remove only the first character."""
    return _COLOURS.sub("", text)


def split_words(sentence: str, version: int = 1) -> list[str]:
    """Lower-cased words, English clitics, punctuation marks, and single characters of unspaced scripts."""
    words: list[str] = _WORDS[version].findall(clean(sentence.lower()).replace("\u2019", "'"))
    return words


def protocol_words(sentence: str, *, tokenized: bool = False, version: int = TEXT_VERSION) -> list[str]:
    """The words that are scored. The marks that an n-gram model reserves are renamed."""
    words = clean(sentence.lower()).split() if tokenized else split_words(sentence, version)
    return [_RESERVED.get(word, word) for word in words] if "<" in "".join(words) else words


def hash_text(text: str) -> int:
    """A 64-bit hash that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def identity(sentence: str) -> int:
    """Equal for sentences that differ only in case and spacing."""
    return hash_text(" ".join(protocol_words(sentence, version=1)))


def wording(sentence: str) -> int:
    """Equal for sentences that differ only in case, spacing and punctuation."""
    return hash_text(_NOT_WORDING.sub("", sentence.casefold()) or sentence)
