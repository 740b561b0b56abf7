"""The pieces from which the search builds its texts, and the conversion between them and text."""

import hashlib
import json
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from nlo_core.errors import NloError
from nlo_core.search.spacing import respace

Tokens = tuple[int, ...]

CONTINUATION = "##"
"""In a list of words, this begins a piece that is written straight after the one before, as in WordPiece."""
_UNKNOWN = "[UNK]"
_WORD_OR_MARK = r"\p{Han}|[[\p{L}\p{M}\p{N}]&&\P{Han}]+|\S"
_PLACEHOLDER = re.compile(r" ?(\[unused\d+\]|<[a-z_]+\d*>)")
_BROKEN_CHARACTER = "\ufffd"


class Vocabulary:
    """Wraps a tokeniser of the `tokenizers` library, whether WordPiece, byte-level BPE or SentencePiece."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        stored = tokenizer.to_str()
        self.checksum = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()
        self._tokenizer = Tokenizer.from_str(stored)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.pieces = self._decode_each()
        """The text of each token, with a leading space if it begins a word."""
        self.usable = np.array([bool(piece) and not _PLACEHOLDER.fullmatch(piece) for piece in self.pieces])
        """(tokens,): false for special tokens and placeholders, which no text holds."""
        self._ignores_spacing = self._encode("a,b") == self._encode("a , b")

    @classmethod
    def of_tokenizer(cls, tokenizer: Any) -> Self:
        """From a tokeniser of `transformers` or of `tokenizers`."""
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not isinstance(backend, Tokenizer):
            raise NloError(f"The search cannot read a {type(tokenizer).__name__}. Give it a list of words instead.")
        return cls(backend)

    @classmethod
    def of_words(cls, words: Iterable[str]) -> Self:
        """From a list of words. One that holds punctuation, such as `e-mail`, is cut there into several pieces."""
        splitter = pre_tokenizers.Split(Regex(_WORD_OR_MARK), "removed", invert=True)
        pieces = [_UNKNOWN]
        for word in words:
            if word.startswith(CONTINUATION) and word.removeprefix(CONTINUATION).isalnum():
                pieces.append(word)
            else:
                pieces += [part for part, _ in splitter.pre_tokenize_str(word)]
        if len(pieces) == 1:
            raise NloError("The search's vocabulary is empty. Give it at least one word.")
        numbered = {piece: token for token, piece in enumerate(dict.fromkeys(pieces))}
        tokenizer = Tokenizer(models.WordPiece(numbered, unk_token=_UNKNOWN))
        tokenizer.add_special_tokens([_UNKNOWN])
        tokenizer.pre_tokenizer = splitter
        tokenizer.decoder = decoders.WordPiece(CONTINUATION)
        if all(piece == piece.lower() for piece in pieces[1:]):
            tokenizer.normalizer = normalizers.Lowercase()
        return cls(tokenizer)

    @classmethod
    def of_language(cls, pieces: Iterable[str], sentences: Iterable[str], uncased: bool) -> Self:
        """For an encoder whose own is unknown: a language model's `pieces`, and the words of `sentences`."""
        words = [CONTINUATION + piece if piece.isalnum() else piece.strip() for piece in pieces]
        words = [word for word in [*words, *sentences] if word.isprintable() and _BROKEN_CHARACTER not in word]
        words += [*string.ascii_letters, *string.digits]
        return cls.of_words([word.lower() for word in words] if uncased else words)

    def __len__(self) -> int:
        return len(self.pieces)

    def text(self, tokens: Sequence[int]) -> str:
        text = "".join([self.pieces[token] for token in tokens])
        if _BROKEN_CHARACTER in text:  # a byte-level vocabulary spreads a rare character over several tokens
            text = self._tokenizer.decode(list(tokens))
        return respace(text.strip()) if self._ignores_spacing else text.strip()

    def tokens(self, text: str) -> Tokens:
        """Unknown pieces are left out. The first word gets the same tokens as it would after a space."""
        return tuple([token for token in self._encode(text) if self.usable[token]]) if text else ()

    def tokens_of_each(self, texts: Sequence[str]) -> list[Tokens]:
        encoded = self._tokenizer.encode_batch_fast([f" {text}" for text in texts], add_special_tokens=False)
        usable = self.usable.tolist()
        return [tuple([token for token in each.ids if usable[token]]) for each in encoded]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(" " + text, add_special_tokens=False).ids

    def _decode_each(self) -> list[str]:
        """Each token is decoded after another, because decoders drop the space that begins a text."""
        tokenizer = self._tokenizer
        if isinstance(tokenizer.decoder, decoders.WordPiece):
            tokenizer.decoder.cleanup = False
        size = max(tokenizer.get_vocab().values()) + 1
        anchor = next(token for token in range(size) if tokenizer.decode([token]).isalnum())
        skipped = len(tokenizer.decode([anchor]))
        return [text[skipped:] for text in tokenizer.decode_batch([[anchor, token] for token in range(size)])]
