"""The scorer's modified Kneser-Ney model, over the run's tokens, as something to sample from."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.baselines.plain import LanguageModel
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import END, START, Tokeniser
from nlo_core.metrics import kneser_ney
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location


@dataclass(frozen=True)
class NgramShape:
    vocabulary: int
    sizes: Sequence[int]
    """How many n-grams each order has."""
    max_tokens: int


class _Table(nn.Module):
    """A `kneser_ney.Table`, in nats."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(size, dtype=torch.long))
        self.log_probability = nn.Buffer(torch.zeros(size))
        self.log_backoff = nn.Buffer(torch.zeros(size))


class NgramNetwork(nn.Module):
    """A state holds the row of the last token, of the last two, and so on, or -1 where the tables have none."""

    def __init__(self, shape: NgramShape) -> None:
        super().__init__()
        self.shape, self.max_tokens = shape, shape.max_tokens
        self._tables = [_Table(size) for size in shape.sizes]
        self.tables = nn.ModuleList(self._tables)
        self.word_of_token = nn.Buffer(torch.full([shape.vocabulary], kneser_ney.UNKNOWN))
        self.token_of_word = nn.Buffer(torch.zeros(shape.sizes[0], dtype=torch.long))

    @classmethod
    def count(cls, course: Course) -> Self:
        settings, names = course.settings.ngram, [str(token) for token in range(course.vocabulary)]
        sentences = (
            [names[token] for token in tokens[: length - 1].tolist()]
            for batch in course.train.scan(settings.sample)
            for tokens, length in zip(batch.tokens.numpy(), batch.lengths.tolist(), strict=True)
        )
        # Padded to every token but START, so that those which the text lacks get their share.
        model = kneser_ney.KneserNey.fit(
            list(itertools.islice(sentences, settings.sample)), settings.order, course.vocabulary - 1
        )
        tables = [table for table in model.tables if len(table.keys)]
        network = cls(NgramShape(course.vocabulary, [len(table.keys) for table in tables], course.longest))
        for own, table in zip(network._tables, tables, strict=True):
            own.keys.copy_(torch.from_numpy(table.keys))
            own.log_probability.copy_(torch.from_numpy(table.log_probability * math.log(10)))
            own.log_backoff.copy_(torch.from_numpy(table.log_backoff * math.log(10)))
        words = {int(name): word for name, word in model.vocabulary.items() if name.isdigit()}
        words |= {START: kneser_ney.START, END: kneser_ney.END}
        network.word_of_token[list(words)] = torch.tensor(list(words.values()))
        network.token_of_word[list(words.values())] = torch.tensor(list(words))
        return network

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """Beam search wants a state of floats, and float64 holds any row exactly."""
        return nothing.new_full((len(nothing), len(self._tables) - 1), -1, dtype=torch.float64), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """Its logits are log-probabilities."""
        contexts, words = self._contexts(previous, state.long()), self.shape.sizes[0]
        # A token gets the probability of its longest n-gram, and the back-off weights of all longer contexts.
        weights = [
            table.log_backoff[rows].masked_fill(rows < 0, 0)
            for table, rows in zip(self._tables, contexts, strict=False)
        ]
        longer = torch.stack(weights).sum(0)
        logits = self._tables[0].log_probability[self.word_of_token] + longer.unsqueeze(1)
        for table, rows, weight in zip(self._tables[1:], contexts, weights, strict=True):
            longer = longer - weight
            first, end = (torch.searchsorted(table.keys, edge * words) for edge in (rows, rows + 1))
            owner = torch.repeat_interleave(end - first)
            found = torch.arange(len(owner), device=owner.device) + (end - (end - first).cumsum(0))[owner]
            logits[owner, self.token_of_word[table.keys[found] % words]] = table.log_probability[found] + longer[owner]
        logits[:, START] = -torch.inf
        return logits, torch.stack(contexts, 1).double()

    def _contexts(self, previous: Tensor, earlier: Tensor) -> list[Tensor]:
        contexts = [self.word_of_token[previous]]
        for table, rows in zip(self._tables[1:-1], earlier.T, strict=False):
            wanted = rows * self.shape.sizes[0] + contexts[0]
            found = torch.searchsorted(table.keys, wanted).clamp(max=len(table.keys) - 1)
            contexts.append(found.masked_fill(table.keys[found] != wanted, -1))
        return contexts

    def save(self, folder: Location) -> None:
        save_part(folder, "ngram", asdict(self.shape), self)

    @classmethod
    def load(cls, part: Part) -> Self:
        return part.restore(cls(NgramShape(**part.config)))


def open_ngram(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    return LanguageModel(part.kind, NgramNetwork.load(part).to(device), tokeniser, device)
