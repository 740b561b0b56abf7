"""What a decoder's file has to define. `networks/decoder.py` has the protocol that its network follows."""

from collections.abc import Set

from safetensors.torch import load

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders.denoising import Denoising
from nlo_core.errors import NloError
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.networks.lexical import Lexical
from nlo_core.settings.fields import Count
from nlo_core.settings.key import Key
from nlo_core.settings.run import DecoderSettings, Settings
from nlo_core.storage.parts import Part
from nlo_core.training.component import Component
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.warm_start import start_decoder_from
from nlo_core.training.workers import WorkerGroup

TOKEN_VECTORS = "vectors.safetensors"
"""The file of the stage `token_vectors`."""


class LayeredSettings(DecoderSettings):
    """The settings of every decoder that stacks layers."""

    layers: Count = 1


class DecoderKind(Component):
    """What a kind of decoder has to define.

    Its settings extend `DecoderSettings`. The lexical term and augmentation work with every kind.
    """

    title = "decoder"
    outside_data = False
    """Whether it starts from weights that were trained on other text."""
    valid_rows = 2048

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        """The network as training starts from it, for vectors of this width."""
        raise NotImplementedError

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        """`tokeniser` is the run's. A decoder with one of its own ignores it."""
        raise NotImplementedError

    def tokeniser(self, data: TrainingData) -> Tokeniser:
        return data.tokeniser

    def prepare_to_train(self, network: NeuralDecoder, settings: Settings, data: TrainingData) -> None:
        """Adjust the network for training, once it has its first weights, which may be a draft's."""

    def check(self, settings: Settings, survey: Survey) -> None:
        if not settings.vectors.standardise and (settings.decoder.keep_bleu or settings.vectors.whiten):
            raise NloError("decoder.keep_bleu and vectors.whiten need --set vectors.standardise=true.")

    def key(self, settings: Settings, survey: Survey) -> Key:
        """Training depends on whether the noise is fitted, and not on the share of BLEU that the fit keeps."""
        fixed, late = super().key(settings, survey)
        return Key({**fixed, "decoder.keep_bleu": settings.decoder.keep_bleu is not None}, late)

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        return {"lexical"}  # it enters through the stage `token_vectors`, where the run has one

    def load_whole(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        """Load a stored decoder, with its lexical term if it has one."""
        network = self.load(part.unwrapped(), tokeniser)
        return Lexical.load(part, network) if part.kind == Lexical.kind else network

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        width = data.summaries["vectors"]["width"]
        decoder = network = self.network(settings, data, width)
        if "token_vectors" in data.folders:
            decoder = Lexical(network, width)
            decoder.token_vectors.copy_(load((data.folders["token_vectors"] / TOKEN_VECTORS).read_bytes())["vectors"])
        if "draft" in data.folders:
            decoder.load_state_dict(self.load_whole(Part.open(data.part("draft")), data.tokeniser).state_dict())
        elif "init" in data.folders:
            start_decoder_from(decoder, self.load_whole(Part.open(data.part("init") / "decoder"), data.tokeniser))
        self.prepare_to_train(network, settings, data)
        decoder.max_tokens = network.max_tokens
        return Denoising(decoder, settings, data, workers, self.valid_rows)


class Draft(Component):
    """The decoder, trained briefly on the corpus alone. It writes the augmentation, and the decoder starts from it."""

    title = "draft decoder"

    def __init__(self, kind: DecoderKind) -> None:
        self.settings = kind.settings
        self.version = kind.version
        self._kind = kind
        super().__init__("draft")
        self.address = kind.address

    def key(self, settings: Settings, survey: Survey) -> Key:
        shortened = self._shortened(settings).decoder
        length = {
            "augmentation.draft_epochs": shortened.epochs,
            "augmentation.draft_steps": shortened.max_steps,
            "fewest steps": shortened.min_steps,
        }
        return Key(self._kind.key(settings, survey).fixed, length)

    def cost(self, settings: Settings, sizes: Sizes) -> Cost | None:
        return self._kind.cost(self._shortened(settings), sizes)

    def useful_threads(self, settings: Settings) -> int:
        return self._kind.useful_threads(settings)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return self._kind.objective(self._shortened(settings), data, workers)

    def _shortened(self, settings: Settings) -> Settings:
        decoder = settings.decoder
        most = min(each for each in (decoder.steps, decoder.max_steps, settings.augmentation.draft_steps) if each)
        length = {"epochs": settings.augmentation.draft_epochs, "steps": None, "max_steps": most}
        return settings.model_copy(update={"decoder": decoder.model_copy(update=length)})
