"""`gru`: GenSen's architecture, trained on the corpus as a denoising autoencoder and then frozen."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.neighbours import pair_neighbours
from nlo_core.corpus.shards import MapShards, shard_names
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.encoders.kind import Encoder, EncoderKind
from nlo_core.encoders.words import WordVectors
from nlo_core.events import Summary
from nlo_core.kernels.cross_entropy import without_padding
from nlo_core.networks.gru_decoder import AUTOENCODER_DECODER, GruDecoder, GruDecoderSettings
from nlo_core.networks.gru_encoder import GruEncoderNetwork, GruEncoderShape
from nlo_core.networks.reconstruction import Reconstruction
from nlo_core.settings.fields import Count, NonNegative, Optimisation, Positive, Share
from nlo_core.settings.key import Key
from nlo_core.settings.run import DecoderSettings, EncoderSettings, Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.cost import Cost, Sizes, embedding, recurrent
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup, seeded_weights

_CLASSIFIER_WIDTH = 512
_USUAL_WIDTH, _BITS_A_NUMBER = 64, 1.75
"""With `fit_width`, a `bottleneck` of 64 stays 64 for sentences of 112 bits, such as image captions."""


class GruEncoderSettings(Optimisation, EncoderSettings):
    switches_off: ClassVar[dict[str, dict[str, Any]]] = Optimisation.switches_off | {"bottleneck": {"fit_width": False}}

    fit_width: bool = True
    embedding: Count = 128
    hidden: Count = 256
    bidirectional: bool = False
    bottleneck: Annotated[int, Field(ge=2)] | None = 64
    token_drop: Share = 0.1
    noise: NonNegative = 0.4
    label_weight: NonNegative = 3
    task_weight: NonNegative = 0
    epochs: Positive = 1
    min_steps: Count = 600
    max_steps: Count | None = 2500
    batch_size: Count = 48
    learning_rate: Positive = 0.004

    def width_for(self, bits: float) -> int:
        """The bottleneck that `fit_width` gives, for sentences with this much information."""
        scale = (self.bottleneck or _USUAL_WIDTH) / _USUAL_WIDTH
        width = 32 * round(scale * bits / _BITS_A_NUMBER / 32)
        return max(32, min(width, self.hidden * (1 + self.bidirectional)))

    def predicts_labels(self, survey: Survey) -> bool:
        """A pair's label is about both sides, so neither predicts it."""
        return bool(self.label_weight) and survey.labelled and not survey.paired and not survey.keeps_unlabelled

    def task(self, survey: Survey) -> str | None:
        """Which of GenSen's tasks it learns too: the one that the corpus allows, if any."""
        if not self.task_weight:
            return None
        if survey.paired:
            return "inference" if survey.labelled else "translation"
        return "neighbours" if survey.ordered else None


def fitted_width(own: GruEncoderSettings, data: TrainingData) -> tuple[int, float]:
    """The bottleneck, and the bits in a mean sentence under a unigram model, which decide it.

    A number holds about half a bit under the decoder's noise, and the decoder needs only the gist from its outline.
    """
    train = data.tokens("pooled")[0]
    (rows,) = train.sample(16_384, 2 * train.rows)
    (tokens,) = without_padding(rows.lengths, rows.tokens.T)
    bits = float(-(tokens.bincount()[tokens] / len(tokens)).log2().sum()) / len(rows.lengths)
    return own.width_for(bits), bits


class Autoencoding(Reconstruction):
    """Reconstruct a sentence from the noisy vector of a copy with some tokens deleted.

    Where the corpus has labels, they are predicted from that vector too, so that noise does not wash them out.
    """

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own = settings.of(GruEncoderSettings)
        self._own, self._data = own, data
        bottleneck = fitted_width(own, data)[0] if own.fit_width else own.bottleneck
        shape = GruEncoderShape(data.tokeniser.size, own.embedding, own.hidden, own.bidirectional, bottleneck)
        self._encoder = GruEncoderNetwork(shape)
        decoder = settings.of(GruDecoderSettings).network(shape.width, data)
        others: dict[str, nn.Module] = {"encoder": self._encoder} | self._heads(decoder, settings.seed)
        splits = data.tokens("pooled", labels=own.predicts_labels(data.survey))
        if labels := splits[0].labels:
            with seeded_weights(settings.seed, "labeller"):
                others["labeller"] = nn.Linear(shape.width, len(labels.counts))
        super().__init__(decoder, others, own, settings.seed, splits, workers)
        self._labeller = others.get("labeller")

    def _heads(self, decoder: GruDecoder, seed: int) -> dict[str, nn.Module]:
        """The networks of any other tasks."""
        return {}

    def write(self, folder: Location) -> None:
        self._data.tokeniser.save(folder / "tokeniser")
        save_part(folder, "gru", asdict(self._encoder.shape), self._encoder)
        self._decoder.save(self._data.output / AUTOENCODER_DECODER)

    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        tokens, last = workers.scatter(batch.tokens), workers.scatter(batch.lengths).unsqueeze(1) - 1
        position = torch.arange(tokens.shape[1], device=tokens.device)
        spared = draws.uniform(tokens.shape[1]) >= self._own.token_drop
        kept = (spared & (position < last)) | (position == last)
        vectors: Tensor = self._encoder(tokens.gather(1, (~kept).argsort(dim=1, stable=True)), kept.sum(1))
        return vectors + self._own.noise * draws.normal(vectors.shape[1])

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        vectors = self.outlines(batch, workers, draws)
        loss = self.decoder_loss(vectors, batch, workers, draws)
        if self._labeller is None:
            return loss
        # The decoder's noise is about as large as the vectors' own spread, so the label must be legible under that.
        logits = self._labeller(vectors + vectors.detach().std(1, keepdim=True) * draws.normal(vectors.shape[1]))
        labelling = F.cross_entropy(logits, workers.scatter(batch.labels), reduction="sum")
        return loss + self._own.label_weight * labelling


class MultiTask(Autoencoding):
    """Adds one of GenSen's tasks (Subramanian et al. 2018), on a batch of sentence pairs at each step.

    Labelled pairs are classified from their two vectors. Of any others, each side is written from the other's vector:
    the next and the previous sentence in prose, and the translations in parallel text.
    """

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup, pairs: Shards) -> None:
        self._pairs = pairs
        super().__init__(settings, data, workers)

    def _heads(self, decoder: GruDecoder, seed: int) -> dict[str, nn.Module]:
        with seeded_weights(seed, "tasks"):
            if labels := self._pairs.labels:
                hidden = nn.Linear(4 * decoder.shape.width, _CLASSIFIER_WIDTH)
                self._classifier = nn.Sequential(hidden, nn.ReLU(), nn.Linear(_CLASSIFIER_WIDTH, len(labels.counts)))
                return {"tasks": self._classifier}
            self._decoders = [GruDecoder(decoder.shape, decoder.tokeniser) for _ in range(2)]
            return {"tasks": nn.ModuleList(self._decoders)}

    def batches(self, start: int) -> Iterator[Batch]:
        """The batch of pairs is passed in `given`, which a batch for autoencoding leaves empty."""
        pairs = self._pairs.batches(max(1, self._batch_size // 2), derive_seed(self._seed, "tasks"), start)
        return (batch._replace(given=more) for batch, more in zip(super().batches(start), pairs, strict=True))

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        assert batch.given is not None
        return super().loss(batch, workers, draws) + self._own.task_weight * self.task_loss(batch.given, workers)

    def task_loss(self, pairs: Batch, workers: WorkerGroup) -> Tensor:
        assert pairs.given is not None
        sides = pairs, pairs.given
        u, v = (self._encoder(workers.scatter(side.tokens), workers.scatter(side.lengths)) for side in sides)
        if self._pairs.labels:
            logits = self._classifier(torch.cat([u, v, (u - v).abs(), u * v], 1))
            # The other losses are summed over tokens, so this one is weighted by the pair's tokens.
            tokens = sum(float(side.lengths.float().mean()) for side in sides)
            return tokens * F.cross_entropy(logits, workers.scatter(pairs.labels), reduction="sum")
        forward, backward = (
            decoder.loss(vectors, workers.scatter(side.tokens), workers.local_rows(side.lengths))
            for decoder, vectors, side in zip(self._decoders, (v, u), sides, strict=True)
        )
        return forward + backward


class GruEncoder:
    def __init__(self, part: Part, device: torch.device) -> None:
        self._network = part.restore(GruEncoderNetwork(GruEncoderShape(**part.config))).to(device)
        self._tokeniser = load_tokeniser(part.folder / "tokeniser")

    @property
    def words(self) -> WordVectors:
        return WordVectors.of_embeddings(self._tokeniser, self._network.embedding.weight.cpu().numpy())

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return self._network.encode(self._tokeniser.encode(sentences))


class Gru(EncoderKind):
    title, settings, has_words = "autoencoder", GruEncoderSettings, True

    def key(self, settings: Settings, survey: Survey) -> Key:
        """The autoencoder's decoder is always a GRU with the run's `decoder` sizes, so those count too."""
        fixed, late = super().key(settings, survey)
        sizes = GruDecoderSettings.model_fields.keys() - DecoderSettings.model_fields.keys()
        return Key({**fixed, **settings.decoder.in_effect(only=sizes)}, late)

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        own = settings.of(GruEncoderSettings)
        used = {"label_weight": own.predicts_labels(survey), "task_weight": own.task(survey)}
        return {key for key in used if not used[key]}

    def prepare(self, settings: Settings, data: TrainingData, map_shards: MapShards) -> Summary:
        task, corpus = settings.of(GruEncoderSettings).task(data.survey), data.folders["corpus"]
        if task == "neighbours":
            pair = partial(pair_neighbours, corpus, data.folders["tokens"], data.scratch)
            task = task if sum(map_shards(pair, shard_names(corpus, "train"))) else None
        if not settings.of(GruEncoderSettings).fit_width:
            return {"task": task}
        width, bits = fitted_width(settings.of(GruEncoderSettings), data)
        notice = f"vectors of {width} numbers, for sentences of about {bits:.0f} bits (encoder.bottleneck sets another)"
        return {"task": task, "notice": notice}

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own, directions = settings.of(GruEncoderSettings), 1 + settings.of(GruEncoderSettings).bidirectional
        width = own.width_for(sizes.bits) if own.fit_width else own.bottleneck or own.hidden * directions
        encoder = embedding(sizes, own.embedding) + recurrent(sizes, 3, own.embedding, own.hidden) * directions
        decoder = settings.of(GruDecoderSettings).layers_for(replace(sizes, width=width))
        return replace(Cost.of(own, sizes, encoder, decoder), width=width)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        if task := settings.of(GruEncoderSettings).task(data.survey):
            folder = data.scratch if task == "neighbours" else data.folders["tokens"]
            pairs = Shards("train", tokens=folder, labels=data.labels if task == "inference" else None, pairs="paired")
            if pairs.rows:
                return MultiTask(settings, data, workers, pairs)
        return Autoencoding(settings, data, workers)

    def load(self, part: Part, device: torch.device) -> Encoder:
        return GruEncoder(part, device)

    def width(self, part: Part) -> int:
        return GruEncoderShape(**part.config).width
