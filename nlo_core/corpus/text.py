"""The two fixed views of a sentence: cleaned text, and the scoring protocol's words.

Scores and splits depend on both, so neither may change.
"""

import hashlib
import re
import unicodedata

import regex

# Control characters that are not white space, zero-width spaces, and the byte-order marks of joined files.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\ufeff]")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--[{_UNSPACED}]]"
_WORD = regex.compile(rf"</?s>|<unk>|'(?:s|t|d|m|re|ve|ll)(?!{_LETTER})|{_LETTER}+|\S\p{{M}}*", regex.V1)
_RESERVED = {"<s>": "_s_", "</s>": "_end_s_", "<unk>": "_unk_"}


def clean(text: str) -> str:
    """One line in NFC, with single plain spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def split_words(sentence: str) -> list[str]:
    """Lower-cased words, English clitics, punctuation marks, and single Chinese or Japanese characters."""
    words: list[str] = _WORD.findall(clean(sentence.lower()).replace("\u2019", "'"))
    return words


def protocol_words(sentence: str, *, tokenized: bool = False) -> list[str]:
    """The words that are scored. The marks that an n-gram model reserves are renamed."""
    words = clean(sentence.lower()).split() if tokenized else split_words(sentence)
    return [_RESERVED.get(word, word) for word in words] if "<" in "".join(words) else words


def hash_text(text: str) -> int:
    """A 64-bit hash that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def identity(sentence: str) -> int:
    """Equal for sentences that differ only in case and spacing."""
    return hash_text(" ".join(protocol_words(sentence)))
