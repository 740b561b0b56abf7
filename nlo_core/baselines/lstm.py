"""`lstm`: the weight-dropped LSTM language model (Merity et al. 2018)."""

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.lstm import LstmDecoder, LstmDropout, LstmShape, lstm_layers
from nlo_core.settings.fields import Count, Optimisation, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup


class LstmSettings(Optimisation):
    section = "lstm"

    embedding: Count = 128
    hidden: Count = 256
    layers: Count = 1
    embedding_drop: Share = 0.02
    input_drop: Share = 0.05
    hidden_drop: Share = 0.1
    output_drop: Share = 0.1
    weight_drop: Share = 0.2
    learning_rate: Positive = 0.012

    def overruled(self) -> dict[str, str]:
        between_layers = {"hidden_drop": "lstm.layers is 1, and this dropout is between layers"}
        return super().overruled() | (between_layers if self.layers == 1 else {})


class Lstm(LanguageModelKind):
    title, settings = "LSTM", LstmSettings
    about = "A plain language model: the weight-dropped LSTM."

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(LstmSettings)
        return Cost.of(own, sizes, lstm_layers(sizes, own.embedding, own.hidden, own.layers))

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        own = settings.of(LstmSettings)
        shape = LstmShape(data.tokeniser.size, own.embedding, own.hidden, own.layers, data.longest)
        dropout = LstmDropout(own.embedding_drop, own.input_drop, own.hidden_drop, own.output_drop, own.weight_drop)
        return LanguageModelling(LstmDecoder(shape, data.tokeniser, dropout), own, settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return part.restore(LstmDecoder(LstmShape(**part.config), tokeniser))
