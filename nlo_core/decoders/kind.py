"""What a decoder's file has to define. `networks/decoder.py` has the protocol that its network follows."""

from safetensors.torch import load

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders.denoising import Denoising
from nlo_core.errors import NloError
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.networks.gru_decoder import GruDecoderSettings
from nlo_core.networks.lexical import Lexical
from nlo_core.settings.fields import Count
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.component import Component, Key
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup

TOKEN_VECTORS = "vectors.safetensors"
"""The file of the stage `token_vectors`."""


class LayeredSettings(GruDecoderSettings):
    layers: Count = 1


class DecoderKind(Component):
    """Its settings extend `DecoderSettings`. The lexical term and augmentation work with every kind."""

    title = "decoder"
    outside_data = False
    """Whether it starts from weights that were trained on other text."""
    valid_rows = 2048

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        """As training starts from it, for vectors of this width."""
        raise NotImplementedError

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        """`tokeniser` is the run's. A decoder with one of its own ignores it."""
        raise NotImplementedError

    def tokeniser(self, data: TrainingData) -> Tokeniser:
        return data.tokeniser

    def prepare_to_train(self, network: NeuralDecoder, settings: Settings, data: TrainingData) -> None:
        """Called once the network has its first weights, which may be a draft's."""

    def check(self, settings: Settings, survey: Survey) -> None:
        if not settings.vectors.standardise and (settings.decoder.keep_bleu or settings.vectors.whiten):
            raise NloError("decoder.keep_bleu and vectors.whiten need --set vectors.standardise=true.")

    def key(self, settings: Settings, survey: Survey) -> Key:
        """Training is the same for any share of BLEU to keep."""
        fixed, late = super().key(settings, survey)
        return Key(fixed | ({"keep_bleu": True} if settings.decoder.keep_bleu else {}), late)

    def load_whole(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        """With its lexical term, if it has one."""
        if part.kind != Lexical.kind:
            return self.load(part, tokeniser)
        return Lexical.load(part, self.load(Part.open(part.folder / Lexical.NETWORK), tokeniser))

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        width = data.summaries["vectors"]["width"]
        decoder = network = self.network(settings, data, width)
        if "token_vectors" in data.folders:
            decoder = Lexical(network, width)
            decoder.token_vectors.copy_(load((data.folders["token_vectors"] / TOKEN_VECTORS).read_bytes())["vectors"])
        if "draft" in data.folders:
            decoder.load_state_dict(self.load_whole(Part.open(data.part("draft")), data.tokeniser).state_dict())
        self.prepare_to_train(network, settings, data)
        decoder.max_tokens = network.max_tokens
        return Denoising(decoder, settings, data, workers, self.valid_rows)


class Draft(Component):
    """The decoder, trained briefly on the corpus alone. It writes the augmentation, and the decoder starts from it."""

    title = "draft decoder"

    def __init__(self, kind: DecoderKind) -> None:
        self.settings, self._kind = kind.settings, kind
        super().__init__("draft")

    def key(self, settings: Settings, survey: Survey) -> Key:
        return self._kind.key(self._shortened(settings), survey)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return self._kind.objective(self._shortened(settings), data, workers)

    def _shortened(self, settings: Settings) -> Settings:
        own = settings.decoder
        most = min(each for each in (own.steps, own.max_steps, settings.augmentation.draft_steps) if each)
        length = {"epochs": settings.augmentation.draft_epochs, "steps": None, "max_steps": most}
        return settings.model_copy(update={"decoder": own.model_copy(update=length)})
