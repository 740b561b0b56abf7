"""`lstm`: an LSTM that is given the vector at every layer and step, and as a gated bag of words at its output."""

from dataclasses import dataclass

from torch import Tensor, nn

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders.kind import DecoderKind, LayeredSettings
from nlo_core.networks.decoder import NeuralDecoder, State
from nlo_core.networks.gru_decoder import RecurrentSettings
from nlo_core.networks.lstm import LstmDecoder, LstmDropout, LstmShape, lstm_layers
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.workers import Draws


@dataclass(frozen=True)
class OutlineLstmShape(LstmShape):
    width: int
    vector_scale: float


class OutlineLstm(LstmDecoder):
    def __init__(self, shape: OutlineLstmShape, tokeniser: Tokeniser, dropout: float = 0) -> None:
        """`dropout` is that of the outputs. The other rates follow it, in about the ratios of Merity et al. (2018)."""
        rates = LstmDropout(dropout / 5, dropout / 2, dropout, dropout, dropout)
        super().__init__(shape, tokeniser, rates, shape.width)
        self.bag = nn.Linear(shape.width, shape.embedding, bias=False)
        self.bag_gate = nn.Linear(self._widths[-1], shape.embedding)

    def head(self, features: Tensor) -> Tensor:
        return features

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        scaled = vectors * self.shape.vector_scale
        return self._features(super().read(scaled, tokens, draws), scaled)

    def start(self, vectors: Tensor) -> State:
        return super().start(vectors * self.shape.vector_scale)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, state = super().advance(previous, state)
        return self._features(outputs, state[0]), state

    def _features(self, outputs: Tensor, scaled: Tensor) -> Tensor:
        features: Tensor = self.readout(outputs) + self.bag(scaled) * (1 + self.bag_gate(outputs))
        return features


class LstmSettings(RecurrentSettings, LayeredSettings):
    """The LSTM has no settings beyond those of recurrent decoders and of layered ones."""


class Lstm(DecoderKind):
    settings = LstmSettings

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(LstmSettings)
        return Cost.of(own, sizes, lstm_layers(sizes, own.embedding, own.hidden or sizes.width, own.layers))

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        own = settings.of(LstmSettings)
        sizes = data.tokeniser.size, own.embedding, own.hidden or width, own.layers, data.longest
        return OutlineLstm(OutlineLstmShape(*sizes, width, own.vector_scale), data.tokeniser, own.dropout)

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        return part.restore(OutlineLstm(OutlineLstmShape(**part.config), tokeniser))
