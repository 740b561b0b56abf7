"""`gru`: the paper's decoder with no outline. It is built for vectors of width 1, and reads zeros."""

from dataclasses import asdict, replace

from torch import nn

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import Decoder, NeuralDecoder
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderShape, gru_decoder_layers
from nlo_core.settings.fields import Count, NonNegative, Optimisation, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup


class PlainGruSettings(Optimisation):
    section = "gru"

    embedding: Count = 128
    hidden: Count = 256
    tied: bool = True
    dropout: Share = 0.2
    learning_rate: Positive = 0.008
    weight_decay: NonNegative = 0.15  # with less, it overfits within 10 epochs


def _as_stored(decoder: NeuralDecoder) -> nn.Module:
    """The format has this baseline's weights under the prefix `decoder`."""
    return nn.ModuleDict({"decoder": decoder})


class GruModelling(LanguageModelling):
    def _stored(self) -> nn.Module:
        return _as_stored(self._decoder)

    def write(self, folder: Location) -> None:
        save_part(folder, self.name, asdict(self._decoder.shape), self._stored())


class Gru(LanguageModelKind):
    title, settings = "plain GRU", PlainGruSettings
    about = "A plain language model: our decoder with no outline."

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(PlainGruSettings)
        return Cost.of(own, sizes, gru_decoder_layers(replace(sizes, width=1), own.embedding, own.hidden, own.tied))

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        own = settings.of(PlainGruSettings)
        shape = GruDecoderShape(data.tokeniser.size, 1, own.embedding, own.hidden, own.tied, data.longest)
        return GruModelling(GruDecoder(shape, data.tokeniser, own.dropout), own, settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        decoder = GruDecoder(GruDecoderShape(**part.config), tokeniser)
        part.restore(_as_stored(decoder))
        return decoder
