"""Limits on the next token, so that sentences are made of the corpus's own words and do not loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import regex
import torch
from torch import Tensor, nn

from nlo_core.corpus.tokenisers import END, Tokeniser
from nlo_core.networks.decoder import Decoder, State
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

_MOST_WORDS = 200_000
_MOST_NEW = 0.5
"""If more of a corpus's words than this occur once, it has no spaces between words, and no list of them is kept."""
_LETTER = r"[\p{L}\p{M}\ufffd]"  # a token that holds part of a character decodes to U+FFFD
_HAS, _JOINS, _ENDS = (regex.compile(each) for each in (_LETTER, rf"^['\u2019]?{_LETTER}", rf"{_LETTER}$"))


@dataclass(frozen=True)
class Constraints:
    no_loops: bool = False
    words: Sequence[str] = ()
    """The allowed words, as the corpus has them between spaces, punctuation included.

    With none, any spelling is allowed.
    """

    @classmethod
    def fit(cls, sentences: Sequence[str], no_loops: bool) -> Self:
        counts = Counter(word for sentence in sentences for word in sentence.split() if _HAS.search(word))
        closed = sum(count == 1 for count in counts.values()) <= _MOST_NEW * counts.total()
        return cls(no_loops, [word for word, _ in counts.most_common(_MOST_WORDS)] if closed else [])

    def save(self, folder: Location) -> None:
        (folder / "words.json").write_json(self.words)
        save_part(folder, "constraints", {"no_loops": self.no_loops})

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls(Part.open(folder).config["no_loops"], (folder / "words.json").read_json())

    def on(self, decoder: Decoder, *, real_words: bool) -> Decoder:
        real_words = real_words and bool(self.words)
        decoder = NoLoops(decoder, spare_endings=real_words) if self.no_loops else decoder
        return (RealWords(decoder, self.words) if real_words else decoder).to(decoder.device)


def _matching(pattern: regex.Pattern, tokeniser: Tokeniser) -> list[bool]:
    return [bool(pattern.search(text)) for text in tokeniser.token_texts()]


class _Constraint(Decoder):
    """A decoder that forbids some of another decoder's tokens.

    Its state is the inner decoder's, and one tensor of its own.
    """

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder.tokeniser, decoder.max_tokens)
        self._decoder = decoder

    def select(self, state: State, rows: Tensor) -> State:
        return self._decoder.select(state[0], rows), state[1][rows]


class NoLoops(_Constraint):
    """No four tokens occur twice, and no word or phrase of up to three tokens is said twice in a row."""

    def __init__(self, decoder: Decoder, spare_endings: bool) -> None:
        """With `spare_endings`, a word that has begun can be finished, which `RealWords` may insist on."""
        super().__init__(decoder)
        has, joins = (torch.tensor(_matching(pattern, decoder.tokeniser)) for pattern in (_HAS, _JOINS))
        self.begins_word = nn.Buffer(has & ~joins)
        self.may_be_barred = nn.Buffer(~joins if spare_endings else torch.ones_like(joins))

    def start(self, vectors: Tensor) -> State:
        return self._decoder.start(vectors), torch.empty(len(vectors), 0, dtype=torch.long, device=self.device)

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        logits, own = self._decoder.step(previous, state[0])
        said = torch.cat([state[1], previous.unsqueeze(1)], 1)
        length, barred = said.shape[1], torch.zeros_like(said, dtype=torch.bool)
        if length > 3:
            barred[:, 3:] = (said[:, :-1].unfold(1, 3, 1) == said[:, None, -3:]).all(2) & self.may_be_barred[
                said[:, 3:]
            ]
        for period in range(1, min(3, length // 2) + 1):
            echoed = (said[:, length - period + 1 :] == said[:, length - 2 * period + 1 : length - period]).all(1)
            barred[:, -period] |= echoed & self.begins_word[said[:, -period]]
        rows, places = barred.nonzero().T
        logits[rows, said[rows, places]] = -torch.inf
        return logits, (own, said)


class RealWords(_Constraint):
    """Each run of letters is spelt with the tokens of a known word. A row's state is its node in a trie of those.

    Node 0 lies between words.
    """

    def __init__(self, decoder: Decoder, words: Sequence[str]) -> None:
        super().__init__(decoder)
        tokeniser, size = decoder.tokeniser, decoder.tokeniser.size
        has, joins, ends = (_matching(pattern, tokeniser) for pattern in (_HAS, _JOINS, _ENDS))
        edges, complete = {END: 0}, {0}  # by node * size + token
        for tokens in tokeniser.encode([*words, *(f" {word}" for word in words)]):
            node = 0
            for token in tokens:
                if not joins[token]:
                    complete.add(node)
                    node = 0
                if has[token]:
                    node = edges.setdefault(node * size + token, len(edges) * ends[token])
        keys = torch.tensor(sorted(edges))
        self.keys, self.children_of = nn.Buffer(keys), nn.Buffer(torch.tensor([edges[key] for key in keys.tolist()]))
        self.joins = nn.Buffer(torch.tensor(joins))
        between = ~torch.tensor(has).index_fill(0, keys[keys < size], False)
        # A control character is removed from the text, and would leave two words joined.
        between &= torch.tensor([bool(text) and text.isprintable() for text in tokeniser.token_texts()])
        between[END] = True
        allowed = torch.stack([between, between & ~self.joins, torch.zeros_like(between)])
        self.biases = nn.Buffer(allowed.float().log())
        """Between words, after a whole word, and within one. A node's own edges are allowed besides."""
        kinds = torch.full([len(edges) + 1], 2).index_fill(0, torch.tensor(list(complete)), 1)
        self.kinds = nn.Buffer(kinds.index_fill(0, torch.tensor(0), 0))

    def start(self, vectors: Tensor) -> State:
        return self._decoder.start(vectors), torch.zeros(len(vectors), dtype=torch.long, device=self.device)

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        (logits, own), size = self._decoder.step(previous, state[0]), self.tokeniser.size
        key = state[1] * self.joins[previous] * size + previous
        place = torch.searchsorted(self.keys, key).clamp(max=len(self.keys) - 1)
        nodes = self.children_of[place] * (self.keys[place] == key)
        first, end = (torch.searchsorted(self.keys, edge * size) for edge in (nodes, nodes + 1))
        counts = (end - first) * (nodes > 0)
        rows = torch.repeat_interleave(counts)
        edges = torch.arange(len(rows), device=rows.device) + (first + counts - counts.cumsum(0))[rows]
        tokens = self.keys[edges] % size
        spared = logits[rows, tokens]
        logits += self.biases.index_select(0, self.kinds[nodes])
        logits[rows, tokens] = spared
        return logits, (own, nodes)
