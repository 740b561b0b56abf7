"""`gru`: the paper's decoder. Its network is in `networks/`, as autoencoders and baselines are built on it too."""

from collections.abc import Set

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders.kind import DecoderKind
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.networks.gru_decoder import AUTOENCODER_DECODER, GruDecoder, GruDecoderSettings
from nlo_core.settings.outside import is_address
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData


class GruSettings(GruDecoderSettings):
    warm_start: bool = True


class Gru(DecoderKind):
    settings = GruSettings

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        """The settings that it ignores. Of nlo's encoders, only the autoencoder leaves a decoder for `warm_start`."""
        may_start_warm = settings.encoder.name == "gru" or is_address(settings.encoder.name)
        return super().ignored(settings, survey) | (set() if may_start_warm else {"warm_start"})

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(GruSettings)
        return Cost.of(own, sizes, own.layers_for(sizes))

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        own, earlier = settings.of(GruSettings), data.folders["encoder"] / AUTOENCODER_DECODER
        decoder = own.network(width, data)
        if own.warm_start and earlier.exists():
            decoder.load_state_dict(self.load(Part.open(earlier), data.tokeniser).state_dict())
        return decoder

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        return GruDecoder.load(part, tokeniser)
