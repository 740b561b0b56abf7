"""What a run is asked to make."""

from dataclasses import dataclass

from nlo_core.corpus.survey import Survey
from nlo_core.decoders.kind import DecoderKind
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders import PRETRAINED_ENCODERS
from nlo_core.encoders.kind import EncoderKind, Identity
from nlo_core.encoders.loading import encoder_kind
from nlo_core.settings.run import Settings

STORED_KIND = "stored kind"
"""The key that gives the kind of a pretrained encoder which comes from the model of `--init`."""


@dataclass(frozen=True)
class RunSpec:
    """All that decides which stages a run has, and what they hold."""

    settings: Settings
    survey: Survey
    pretrained: Identity | None
    """What the pretrained encoder is known by, or `None` for an encoder that learns from the corpus."""
    reference: str | None = None
    """A hash of the text that the run is scored on, if that is not its own reference split."""

    @property
    def encoder(self) -> EncoderKind:
        if self.pretrained and STORED_KIND in self.pretrained:
            return PRETRAINED_ENCODERS[self.pretrained[STORED_KIND]]
        return encoder_kind(self.settings.encoder.name, self.pretrained)

    @property
    def decoder(self) -> DecoderKind:
        return decoder_kind(self.settings.decoder.name)

    @property
    def lexical(self) -> bool:
        """Whether the decoder has the lexical term, which needs an encoder to call."""
        return self.encoder.can_encode and self.settings.decoder.lexical

    @property
    def augmented(self) -> bool:
        """Whether the decoder also learns from generated sentences, which need an encoder to call."""
        augmentation = self.settings.augmentation
        sentences = min(self.survey.sentences, self.settings.corpus.limit or self.survey.sentences)
        small = augmentation.max_corpus is None or sentences <= augmentation.max_corpus
        return self.encoder.can_encode and augmentation.copies > 0 and small
