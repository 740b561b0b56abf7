"""Sentences to token ids and back: the paper's lower-cased words, or cased byte-level subwords."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from nlo_core.corpus.shards import token_column
from nlo_core.corpus.text import WORD_PATTERN, clean, split_words
from nlo_core.corpus.text_arrays import cut_by_token
from nlo_core.settings.run import TokeniserSettings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

START, END = 0, 1
"""Ids that no text maps to, so a sentence that spells out `</s>` stays text."""
_FIRST = 2
_MOST_WORDS = 2**17
_MANY = 20_000
"""From so many spaces between words on, it pays to tokenise each distinct word once."""
_BROKEN = "\ufffd"


class Tokeniser(Protocol):
    kind: ClassVar[str]

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: TokeniserSettings) -> Self: ...

    @classmethod
    def load(cls, part: Part) -> Self: ...

    def save(self, folder: Location) -> None: ...

    @property
    def size(self) -> int:
        """The number of ids, with `START` and `END`."""

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The ids of cleaned sentences, each followed by `END`."""

    def encode_column(self, sentences: pa.Array) -> pa.ListArray:
        """The same, from and to Arrow."""

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        """Turn each non-empty sequence of ids, which has no `END`, into one non-empty line."""

    def token_texts(self) -> list[str]:
        """The text that each token adds to a sentence, by id, with any space before it. START and END add nothing."""

    def blank_ids(self) -> list[int]:
        """The tokens that show nothing, after which a sentence may not end."""

    def whole_words(self) -> dict[str, int]:
        """The words that have one token to themselves."""


class WordTokeniser:
    kind: ClassVar[str] = "word"
    UNKNOWN = "<unk>"

    def __init__(self, words: list[str], pattern: str = WORD_PATTERN) -> None:
        """`pattern` is the regular expression by which the `words` were found."""
        self._words, self._pattern = words, pattern
        self._ids = {word: index for index, word in enumerate(words, _FIRST)}

    def split(self, sentence: str) -> list[str]:
        return split_words(sentence, self._pattern)

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: TokeniserSettings) -> Self:
        split = cls([]).split
        counts = Counter(word for sentence in sentences for word in split(sentence))
        del counts[cls.UNKNOWN]
        common = [word for word, count in counts.most_common(settings.size) if count >= settings.min_count]
        return cls([cls.UNKNOWN, *common])

    @classmethod
    def load(cls, part: Part) -> Self:
        return cls((part.folder / "words.json").read_json(), part.config["word_pattern"])

    def save(self, folder: Location) -> None:
        (folder / "words.json").write_json(self._words)
        save_part(folder, self.kind, {"word_pattern": self._pattern})

    @property
    def size(self) -> int:
        return _FIRST + len(self._words)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        unknown = self._ids[self.UNKNOWN]
        return [[*(self._ids.get(word, unknown) for word in self.split(text)), END] for text in sentences]

    def encode_column(self, sentences: pa.Array) -> pa.ListArray:
        return token_column(self.encode(sentences.to_pylist()))

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return [" ".join(self._words[token - _FIRST] for token in ids) for ids in sentences]

    def token_texts(self) -> list[str]:
        return [""] * _FIRST + [f" {word}" for word in self._words]

    def blank_ids(self) -> list[int]:
        return []

    def whole_words(self) -> dict[str, int]:
        return {word: token for word, token in self._ids.items() if word.isalnum()}


class TokenizedWords(WordTokeniser):
    """A word tokeniser for text that is cut into words already, as the Penn Treebank is."""

    kind: ClassVar[str] = "tokenized"

    def split(self, sentence: str) -> list[str]:
        return clean(sentence.lower()).split()


class SubwordTokeniser:
    kind: ClassVar[str] = "subword"

    def __init__(self, pieces: Tokenizer) -> None:
        self._pieces = pieces
        self._known: dict[str, tuple[int, ...]] = {}

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: TokeniserSettings) -> Self:
        pieces = Tokenizer(models.BPE())
        pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        pieces.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=settings.size,
            min_frequency=settings.min_count,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        pieces.train_from_iterator(sentences, trainer)
        return cls(pieces)

    @classmethod
    def load(cls, part: Part) -> Self:
        return cls(Tokenizer.from_str((part.folder / "pieces.json").read_bytes().decode()))

    def save(self, folder: Location) -> None:
        (folder / "pieces.json").write_bytes(self._pieces.to_str().encode())
        save_part(folder, self.kind, {})

    @property
    def size(self) -> int:
        return _FIRST + int(self._pieces.get_vocab_size())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        if sum(text.strip().count(" ") for text in sentences) < _MANY or not self._cuts_at_spaces:
            encoded = self._pieces.encode_batch_fast(list(sentences))
            return [[*(piece + _FIRST for piece in sentence.ids), END] for sentence in encoded]
        column = self.encode_column(pa.array(sentences, pa.string()))
        ids = column.values.to_numpy().tolist()
        return [ids[start:end] for start, end in itertools.pairwise(column.offsets.to_numpy().tolist())]

    def encode_column(self, sentences: pa.Array) -> pa.ListArray:
        if not self._cuts_at_spaces:
            return token_column(self.encode(sentences.to_pylist()))
        pieces = cut_by_token(sentences, self._pieces_of)
        offsets = pieces.offsets.to_numpy()
        ids = np.insert(pieces.values.to_numpy() + _FIRST, offsets[1:], END)
        return pa.ListArray.from_arrays(offsets + np.arange(len(offsets), dtype=np.int32), ids)

    def _pieces_of(self, words: list[str]) -> pa.ListArray:
        """The token ids of one word. It remembers the first words that it meets, which include all the common ones."""
        new = [word for word in words if word not in self._known]
        found = dict(zip(new, (tuple(each.ids) for each in self._pieces.encode_batch_fast(new)), strict=True))
        if len(self._known) < _MOST_WORDS:
            self._known |= found
        return token_column([found[word] if word in found else self._known[word] for word in words])

    @property
    def _cuts_at_spaces(self) -> bool:
        """Whether a word has the same tokens alone as in a sentence, as with those that `fit` makes."""
        cutter, plain = self._pieces.pre_tokenizer, self._pieces.normalizer is None
        plain &= not self._pieces.get_added_tokens_decoder()
        return plain and isinstance(cutter, pre_tokenizers.ByteLevel) and cutter.add_prefix_space and cutter.use_regex

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        # A sampler can draw half a character. Those bytes are left out, unless there is nothing else.
        return [clean(text.replace(_BROKEN, "")) or _BROKEN for text in self._join(sentences)]

    def token_texts(self) -> list[str]:
        before = self.encode(["a"])[0][:-1]  # some tokenisers drop the space of a sentence's first token
        start, *texts = self._join([before, *([*before, token] for token in range(_FIRST, self.size))])
        return [""] * _FIRST + [text.removeprefix(start) for text in texts]

    def blank_ids(self) -> list[int]:
        ids = range(_FIRST, self.size)
        return [token for token, text in zip(ids, self._join([[i] for i in ids]), strict=True) if not clean(text)]

    def whole_words(self) -> dict[str, int]:
        """The tokens that are whole words.

        With the beginnings of longer words, which nothing tells apart from them. Lower-case spellings come first.
        """
        ids = range(_FIRST, self.size)
        pieces = zip(self._join([[token] for token in ids]), ids, strict=True)
        words = [(text[1:], token) for text, token in pieces if text.startswith(" ") and text[1:].isalnum()]
        return dict(sorted(words, key=lambda entry: entry[0] != entry[0].lower()))

    def _join(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        texts: list[str] = self._pieces.decode_batch([[token - _FIRST for token in ids] for ids in sentences])
        return texts


TOKENISERS: dict[str, type[Tokeniser]] = {
    "word": WordTokeniser,
    "tokenized": TokenizedWords,
    "subword": SubwordTokeniser,
}


def load_tokeniser(folder: Location) -> Tokeniser:
    part = Part.open(folder)
    return part.choose(TOKENISERS).load(part)
