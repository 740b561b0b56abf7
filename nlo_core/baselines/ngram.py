"""`ngram`: the scorer's modified Kneser-Ney model, over the run's tokens, as something to sample from."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from nlo_core.baselines.language_model import LanguageModelKind
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import END, START, Tokeniser
from nlo_core.events import Summary
from nlo_core.metrics import kneser_ney
from nlo_core.networks.decoder import Decoder, State
from nlo_core.settings.fields import Count, Number, Section
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.cost import Cost, Layers, Sizes
from nlo_core.training.data import TrainingData


class NgramSettings(Section):
    section = "ngram"

    order: Annotated[int, Field(ge=2, le=10), Number] = 5
    sample: Count = 500_000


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


class NgramDecoder(Decoder):
    """An n-gram model as a decoder.

    Its state has the table row of the last token, of the last two, and so on; -1 for an unseen n-gram.
    """

    def __init__(self, shape: NgramShape, tokeniser: Tokeniser) -> None:
        super().__init__(tokeniser, shape.max_tokens)
        self.shape = shape
        self._tables = [_Table(size) for size in shape.sizes]
        self.tables = nn.ModuleList(self._tables)
        self.word_of_token = nn.Buffer(torch.full([shape.vocabulary], kneser_ney.UNKNOWN))
        self.token_of_word = nn.Buffer(torch.zeros(shape.sizes[0], dtype=torch.long))

    @classmethod
    def count(cls, settings: NgramSettings, data: TrainingData) -> Self:
        names = [str(token) for token in range(data.tokeniser.size)]
        sentences = (
            [names[token] for token in tokens[: length - 1].tolist()]
            for batch in data.tokens(None)[0].scan(settings.sample)
            for tokens, length in zip(batch.tokens.numpy(), batch.lengths.tolist(), strict=True)
        )
        # Padded to every token but START, so that those which the text lacks get their share.
        model = kneser_ney.KneserNey.fit(
            list(itertools.islice(sentences, settings.sample)), settings.order, len(names) - 1
        )
        tables = [table for table in model.tables if len(table.keys)]
        network = cls(NgramShape(len(names), [len(table.keys) for table in tables], data.longest), data.tokeniser)
        for own, table in zip(network._tables, tables, strict=True):
            own.keys.copy_(torch.from_numpy(table.keys))
            own.log_probability.copy_(torch.from_numpy(table.log_probability * math.log(10)))
            own.log_backoff.copy_(torch.from_numpy(table.log_backoff * math.log(10)))
        words = {int(name): word for name, word in model.vocabulary.items() if name.isdigit()}
        words |= {START: kneser_ney.START, END: kneser_ney.END}
        network.word_of_token[list(words)] = torch.tensor(list(words.values()))
        network.token_of_word[list(words.values())] = torch.tensor(list(words))
        return network

    def start(self, vectors: Tensor) -> State:
        return (self.word_of_token.new_full((len(vectors), len(self._tables) - 1), -1),)

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """Advance by one token. The logits that it returns are log-probabilities."""
        contexts, words = self._contexts(previous, state[0]), self.shape.sizes[0]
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
        return logits, (torch.stack(contexts, 1),)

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
    def load(cls, part: Part, tokeniser: Tokeniser) -> Self:
        return part.restore(cls(NgramShape(**part.config), tokeniser))


class Ngram(LanguageModelKind):
    title, settings = "n-gram", NgramSettings
    about = "A plain language model: the Kneser-Ney n-gram. The scorer is one too, which favours it."

    def key(self, settings: Settings, survey: Survey) -> Key:
        """Counting takes no seed."""
        return Key(settings.of(NgramSettings).in_effect())

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        return Cost(Layers(values=2 * sizes.vocabulary))

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        NgramDecoder.count(settings.of(NgramSettings), data).save(folder)
        return {}

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return NgramDecoder.load(part, tokeniser)
