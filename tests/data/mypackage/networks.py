"""Components that store one of nlo's own networks, under nlo's name for it."""

from nlo_core.baselines.language_model import LanguageModelKind
from nlo_core.baselines.ngram import NgramDecoder, NgramSettings
from nlo_core.decoders.kind import DecoderKind
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderSettings
from nlo_core.priors.wgan import Wgan
from nlo_core.settings.fields import Count


class NarrowSettings(GruDecoderSettings):
    narrowing: Count = 1


class Narrow(DecoderKind):
    settings = NarrowSettings

    def network(self, settings, data, width):
        wide = settings.of(NarrowSettings)
        return wide.model_copy(update={"hidden": wide.hidden // wide.narrowing}).network(width, data)

    def load(self, part, tokeniser):
        return GruDecoder.load(part, tokeniser)


class CountsSettings(NgramSettings):
    section = "counts"


class Counts(LanguageModelKind):
    title, settings, about = "counts", CountsSettings, "It counts."

    def fit(self, settings, data, folder):
        NgramDecoder.count(settings.of(CountsSettings), data).save(folder)
        return {}

    def load_decoder(self, part, tokeniser):
        return NgramDecoder.load(part, tokeniser)


class Gan(Wgan):
    title = "other GAN"
