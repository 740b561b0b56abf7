"""`transformer`: a small GPT-style language model, trained on the corpus alone."""

from typing import Self

from pydantic import model_validator

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.transformer import TransformerDecoder, TransformerOptions, TransformerShape
from nlo_core.settings.fields import Count, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup


class TransformerSettings(TransformerOptions):
    section = "transformer"

    hidden: Count = 128
    layers: Count = 2
    dropout: Share = 0.05
    learning_rate: Positive = 0.006

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


class Transformer(LanguageModelKind):
    title, settings = "Transformer", TransformerSettings
    about = "A plain language model: a small GPT-style Transformer."

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(TransformerSettings)
        return own.cost(sizes, own.hidden, own.layers)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        own = settings.of(TransformerSettings)
        sizes = data.tokeniser.size, own.hidden, own.layers, own.heads, data.longest
        shape = TransformerShape(*sizes, lean=own.lean, ngrams=own.ngrams, ngram_rows=own.ngram_rows)
        decoder = TransformerDecoder(shape, data.tokeniser, own.dropout, own)
        decoder.start_as_unigram(data.tokens(None)[0])
        return LanguageModelling(decoder, own, settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return part.restore(TransformerDecoder(TransformerShape(**part.config), tokeniser))
