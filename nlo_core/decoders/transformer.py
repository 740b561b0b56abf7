"""`transformer`: a small GPT with a key-value cache. A projection of the vector is added to every layer's input."""

from dataclasses import dataclass

from torch import Tensor, nn

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders.kind import DecoderKind, LayeredSettings
from nlo_core.errors import NloError
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.networks.gru_decoder import EmbeddingSettings
from nlo_core.networks.transformer import TransformerDecoder, TransformerOptions, TransformerShape
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData


class TransformerSettings(EmbeddingSettings, LayeredSettings, TransformerOptions):
    """The `transformer` decoder's width is `embedding`."""


@dataclass(frozen=True)
class OutlineTransformerShape(TransformerShape):
    vector_width: int


class OutlineTransformer(TransformerDecoder):
    def __init__(
        self,
        shape: OutlineTransformerShape,
        tokeniser: Tokeniser,
        dropout: float = 0,
        training: TransformerOptions | None = None,
    ) -> None:
        super().__init__(shape, tokeniser, dropout, training)
        self.projection = nn.Linear(shape.vector_width, shape.layers * shape.width, bias=False)

    def shifts(self, vectors: Tensor) -> Tensor:
        """What the vector adds to each layer's input. At its own scale the vector would drown the embeddings."""
        projected: Tensor = self.projection(vectors) * 0.5 * self._input_scale * self.shape.vector_width**-0.5
        return projected.unflatten(1, (self.shape.layers, 1, self.shape.width))


class Transformer(DecoderKind):
    """The `transformer` decoder, whose width is `decoder.embedding`."""

    settings = TransformerSettings

    def check(self, settings: Settings, survey: Survey) -> None:
        super().check(settings, survey)
        if (own := settings.of(TransformerSettings)).embedding % own.heads:
            raise NloError(f"decoder.embedding, {own.embedding}, must be a multiple of decoder.heads, {own.heads}.")

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(TransformerSettings)
        return own.cost(sizes, own.embedding, own.layers)

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        own = settings.of(TransformerSettings)
        sizes = data.tokeniser.size, own.embedding, own.layers, own.heads, data.longest, width
        shape = OutlineTransformerShape(*sizes, lean=own.lean, ngrams=own.ngrams, ngram_rows=own.ngram_rows)
        decoder = OutlineTransformer(shape, data.tokeniser, own.dropout, own)
        decoder.start_as_unigram(data.tokens(None)[0])
        return decoder

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        return part.restore(OutlineTransformer(OutlineTransformerShape(**part.config), tokeniser))
