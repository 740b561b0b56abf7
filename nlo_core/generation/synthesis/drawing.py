"""Drawing sentences in numbered chunks. A chunk depends on no other, so any process may draw it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlo_core.corpus.personal.output_filter import OutputFilter
from nlo_core.corpus.text import wording
from nlo_core.decoders.denoising import shrinkage
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.synthesis.examples import Examples
from nlo_core.generation.synthesis.prompting import PromptedWriter
from nlo_core.generation.systems import Outlines, fitted_noise
from nlo_core.metrics.classifier import Classifier, VectorClassifier
from nlo_core.networks.conditions import Steering
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.model_folder import ModelFolder

Label = str | None
"""`None` for a model without labels."""

FEW = 200
"""A label with fewer examples than this is drawn from those, and not from the prior."""
LINES_A_PROMPT = 128
"""How many lines a language model writes after one prompt. With more, attending to them costs more than it saves."""
_EXAMPLES_A_PROMPT = 10
_SPREAD, _NOISE, _LEAST_MARGIN = 0.3, 0.5, 0.0


class Sentence(NamedTuple):
    text: str
    label: Label
    wording: int
    fault: str | None
    """Why it may not be kept, apart from being a copy or a duplicate: it is `personal`, `doubtful` or `unfinished`."""


class Chunk(NamedTuple):
    number: int
    labels: list[Label]


class LabelCheck:
    """A classifier that is fitted to the real examples: over a pretrained encoder's vectors, or else over TF-IDF."""

    def __init__(self, examples: Examples, by_vector: bool) -> None:
        self._classifier: Classifier | VectorClassifier = (
            VectorClassifier(examples.vectors, examples.labels, balanced=True)
            if by_vector
            else Classifier(examples.texts, examples.labels)
        )

    def doubtful(self, texts: list[str], labels: list[str], outlines: Outlines) -> list[bool]:
        if isinstance(self._classifier, VectorClassifier):
            encoder = outlines.encoder
            encode = (
                encoder.approximate if isinstance(encoder, HubEncoder) and encoder.can_approximate else encoder.encode
            )
            margins = self._classifier.margins(encode(texts), labels)
        else:
            margins = self._classifier.margins(texts, labels)
        return list((margins <= _LEAST_MARGIN).tolist())


@dataclass(frozen=True)
class SynthesisRequest:
    model: ModelFolder
    strategy: Strategy
    seed: int
    examples: Examples
    few: Set[Label]
    """The labels that have fewer than `FEW` rows."""
    check: LabelCheck | None
    filter: OutputFilter
    """It binds the rows that are written, and the examples that a language model is shown."""
    writer: str | None
    """The language model that writes from the examples, or `None` for the model's own decoder."""


def apportion(count: int, weights: Mapping[Label, float]) -> dict[Label, int]:
    """Whole shares that add up to `count`, by the largest remainders. A label with no share is left out."""
    exact = np.array([*weights.values()], float) * count / sum(weights.values())
    shares = exact.astype(int)
    shares[np.argsort(shares - exact, kind="stable")[: count - shares.sum()]] += 1
    return {label: int(share) for label, share in zip(weights, shares, strict=True) if share}


def _fault(text: str, passes_filter: bool, doubtful: bool) -> str | None:
    if not text:
        return "unfinished"
    if not passes_filter:
        return "personal"
    return "doubtful" if doubtful else None


class ChunkSampler:
    """Writes a chunk's sentences, with the model's decoder or with a language model."""

    def __init__(self, request: SynthesisRequest, device: torch.device) -> None:
        self._request, self._outlines = request, Outlines.of(request.model, device)
        self._writer = PromptedWriter(request.writer, device) if request.writer else None
        self._rows: dict[Label, list[int]] = {}
        for row, label in enumerate(request.examples.labels):
            self._rows.setdefault(label, []).append(row)
        if self._rows:
            self._vectors = self._outlines.transform(torch.from_numpy(request.examples.vectors))
            self._deviations = self._vectors.clone()
            for rows in self._rows.values():
                self._deviations[rows] -= self._vectors[rows].mean(0)

    @torch.no_grad()
    def __call__(self, chunk: Chunk) -> list[Sentence]:
        request = self._request
        generator = torch.Generator().manual_seed(derive_seed(request.seed, "chunk", chunk.number))
        texts = self._prompted(chunk.labels, generator) if self._writer else self._decoded(chunk.labels, generator)
        doubtful = [False] * len(texts)
        if request.check:
            doubtful = request.check.doubtful(texts, [label or "" for label in chunk.labels], self._outlines)
        faults = map(_fault, texts, request.filter.passes(texts), doubtful)
        return list(map(Sentence, texts, chunk.labels, map(wording, texts), faults))

    def _decoded(self, labels: list[Label], generator: torch.Generator) -> list[str]:
        request, outlines = self._request, self._outlines
        few = torch.tensor([label in request.few and label in self._rows for label in labels])
        vectors = torch.empty(len(few), outlines.transform.width)
        if near := list(compress(labels, few)):
            vectors[few] = self._near_examples(near, generator)
        if others := list(compress(labels, ~few)):
            condition = outlines.condition(Steering([label for label in others if label is not None]))
            vectors[~few] = outlines.prior.sample(len(others), generator, condition).cpu()
        return outlines.sampler.write(vectors, request.strategy, generator)

    def _prompted(self, labels: list[Label], generator: torch.Generator) -> list[str]:
        """All of the labels are one. Its prompt has some of its examples, in a new order each time."""
        assert self._writer is not None
        request, rows, topic = self._request, self._rows[labels[0]], str(labels[0]).replace("_", " ")
        texts = [request.examples.texts[rows[at]] for at in torch.randperm(len(rows), generator=generator).tolist()]
        # Where every example has a personal value, the model sees placeholders, and its rows have those too.
        shown = list(compress(texts, request.filter.passes(texts))) or request.filter.redacted(texts)
        examples = shown[:_EXAMPLES_A_PROMPT]
        return self._writer.write(topic, examples, len(labels), request.strategy.temperature, generator)

    def _near_examples(self, labels: list[Label], generator: torch.Generator) -> Tensor:
        """A point between two of the label's examples, moved as some other example departs from its own label's mean.

        Ten examples cannot show all the ways to say a thing, but the other labels' examples show more of them.
        """
        draws, own = torch.rand(len(labels), 3, generator=generator), [self._rows[label] for label in labels]
        first, second = (
            self._vectors[[rows[int(at * len(rows))] for rows, at in zip(own, column, strict=True)]]
            for column in draws[:, :2].T.tolist()
        )
        borrowed = self._deviations[torch.randint(len(self._deviations), [len(labels)], generator=generator)]
        noise = _NOISE * self._vectors.std() * torch.randn(first.shape, generator=generator)
        vectors: Tensor = first.lerp(second, draws[:, 2:]) + _SPREAD * borrowed + noise
        # Such a point is no real sentence's vector, so the decoder is told to put fluency first.
        return vectors * shrinkage(fitted_noise(self._request.model) or 0)
