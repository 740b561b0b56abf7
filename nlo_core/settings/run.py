"""The settings that belong to a whole run, and not to one kind of encoder, decoder, prior or baseline."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

from pydantic import Field, model_validator

from nlo_core.settings.fields import Count, NonNegative, Number, Optimisation, Positive, Section
from nlo_core.settings.flat import Flat, flatten

FORMAT_VERSION = 5
"""The version of every file that nlo stores. Raise it together with a new step in `storage/migrate.py`."""
MAX_TEMPERATURE = 1e38
"""Beyond it, float32 logits cannot be divided."""
MAX_SEED = 2**32 - 1

SectionType = TypeVar("SectionType", bound=Section)
_Temperature = Annotated[Positive, Field(le=MAX_TEMPERATURE)]


class CorpusSettings(Section):
    section = "corpus"

    max_words: Count = 50
    max_characters: Count = 1000
    valid_share: Annotated[float, Field(gt=0, lt=1)] = 0.05
    reference_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    max_valid: Count | None = 5000
    max_reference: Count | None = 20_000
    limit: Count | None = None
    seed: Annotated[int, Field(ge=0, le=MAX_SEED), Number] = 0
    """Chooses the sentences that `limit` keeps. The run's own seed does not, so that replicates share their splits."""
    drop_overlap: bool = True
    personal: Literal["replace", "withhold", "keep"] = "replace"

    def overruled(self) -> dict[str, str]:
        return {} if self.limit else {"seed": "it chooses the sample of --limit, and there is no limit"}

    @model_validator(mode="after")
    def _leaves_training_text(self) -> Self:
        if self.valid_share + self.reference_share >= 1:
            raise ValueError("valid_share and reference_share must add up to less than 1")
        return self


class TokeniserSettings(Section):
    section = "tokeniser"

    kind: Literal["word", "subword", "tokenized"] = "subword"
    size: Count = 4000
    min_count: Count = 5
    sample: Count = 200_000

    @model_validator(mode="after")
    def _holds_every_byte(self) -> Self:
        if self.kind == "subword" and self.size < 256:
            raise ValueError("a subword vocabulary needs a size of at least 256, one piece for each byte")
        return self


class EncoderSettings(Section):
    """Some kinds of encoder add their own keys to this section."""

    section = "encoder"

    name: Annotated[str, Field(min_length=1)] = "gru"


class VectorSettings(Section):
    section = "vectors"

    standardise: bool = True
    whiten: Annotated[float, Field(ge=0, le=1), Number] = 0


class DecoderSettings(Optimisation):
    """What every kind of decoder is trained with. Each adds its own keys to this section."""

    section, model_names = "decoder", ("name",)
    switches_off: ClassVar[dict[str, dict[str, Any]]] = Optimisation.switches_off | {"noise": {"keep_bleu": None}}

    name: Annotated[str, Field(min_length=1)] = "gru"
    noise: NonNegative = 1.05
    keep_bleu: Annotated[float, Field(gt=0, lt=1)] | None = 0.65
    lexical: bool = False
    epochs: Positive = 7
    min_steps: Count = 400
    max_steps: Count | None = 3000
    learning_rate: Positive = 0.006

    @property
    def largest_noise(self) -> float:
        """The largest noise radius in training.

        With `keep_bleu`, each training sentence has a noise radius of its own, from 0 to this.
        """
        return 2 * self.noise


class AugmentationSettings(Section):
    section = "augmentation"

    copies: NonNegative = 0
    max_corpus: Count | None = None
    max_sentences: Count = 200_000
    real_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    draft_epochs: Positive = 6
    draft_steps: Count = 10_000


class SamplingSettings(Section):
    section = "sampling"

    noise: NonNegative = 1
    beam: Annotated[int, Field(ge=1, le=100), Number] | None = None
    """With a width, a sample for which no decoding is asked comes from beam search, at `beam_noise`."""
    beam_noise: NonNegative = 1.5
    """In multiples of `decoder.noise`."""
    max_copies: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A prior's mixture is widened until at most this share of its greedy samples are training sentences."""
    real_words: bool = True
    no_loops: bool = True
    no_copies: bool = False
    """A sample that copies a training sentence, or an earlier sample of the same request, is drawn again."""

    def overruled(self) -> dict[str, str]:
        return {} if self.beam else {"beam_noise": "sampling.beam is off"}


class EvaluationSettings(Section):
    section, model_names = "evaluation", ("judge", "frechet_encoder", "mauve")

    samples: Count = 20_000
    temperatures: Annotated[tuple[_Temperature, ...], Field(min_length=1)] = (0.5, 0.7, 0.85, 1.0, 1.2)
    beam: Annotated[int, Field(ge=2, le=100)] | None = 5
    noises: tuple[NonNegative, ...] = ()
    openings: tuple[Count, ...] = ()
    length_rewards: Annotated[tuple[NonNegative, ...], Field(min_length=1)] = (0,)
    """Every opening is searched on with each of these."""
    max_reference: Count = 50_000
    reconstructions: Count = 2000
    interpolations: Annotated[int, Field(ge=0)] = 200
    neighbours: Annotated[int, Field(ge=0, le=10_000)] = 500
    steered_samples: Count = 3200
    shifts: Annotated[int, Field(ge=0)] = 0
    candidates: Annotated[int, Field(ge=1, le=1024), Number] = 1
    pairs: Annotated[int, Field(ge=2)] = 600
    judge: Annotated[str, Field(min_length=1)] | None = None
    perplexity_sentences: Count = 4000
    frechet_encoder: Annotated[str, Field(min_length=1)] | None = None
    mauve: Annotated[str, Field(min_length=1)] | None = None

    def overruled(self) -> dict[str, str]:
        if not self.beam:
            return dict.fromkeys(("noises", "openings", "length_rewards"), "evaluation.beam is off")
        return {} if self.openings else {"length_rewards": "evaluation.openings is empty"}


class InitSettings(Section):
    """The earlier model that a run goes on from, if it has one."""

    section, model_names = "init", ("model",)
    kept: ClassVar[tuple[str, ...]] = ("tokeniser.", "encoder.", "vectors.", "decoder.name")
    """How the keys begin that have to stay as that model has them."""

    model: Annotated[str, Field(min_length=1)] | None = None


class ComputeSettings(Section):
    """Where the work runs. None of this enters a stage's key."""

    section = "compute"

    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus: Count | None = None
    workers: Count | None = None
    encoder_workers: Count | None = None
    decoder_workers: Count | None = None
    gan_workers: Count | None = None
    actors: Count | None = None
    threads: Count | None = None
    wait_seconds: NonNegative = 60
    checkpoint_seconds: NonNegative = 60


class Settings(Section):
    """`resolve_settings` returns a subclass, which also has every component's section. `of` reads those."""

    preset: str = "cpu"
    minutes: Annotated[Positive, Field(le=1e6)] | None = None
    """The training time that the networks' sizes and steps were chosen for. No stage depends on it directly."""
    seed: Annotated[int, Field(ge=0, le=MAX_SEED), Number] = 0
    systems: tuple[str, ...] = ()
    prior: str = "wgan"
    other_priors: tuple[str, ...] = ()
    checksums: tuple[tuple[str, str], ...] = ()
    """For each setting that names a model's folder, `KEY=FOLDER` and a hash of that folder's files. For each component
    from outside, `source=ADDRESS` and a hash of its source."""
    init: InitSettings = Field(default_factory=InitSettings)
    corpus: CorpusSettings = Field(default_factory=CorpusSettings)
    tokeniser: TokeniserSettings = Field(default_factory=TokeniserSettings)
    encoder: EncoderSettings = Field(default_factory=EncoderSettings)
    vectors: VectorSettings = Field(default_factory=VectorSettings)
    decoder: DecoderSettings = Field(default_factory=DecoderSettings)
    augmentation: AugmentationSettings = Field(default_factory=AugmentationSettings)
    sampling: SamplingSettings = Field(default_factory=SamplingSettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    compute: ComputeSettings = Field(default_factory=ComputeSettings)

    def of(self, section: type[SectionType]) -> SectionType:
        return cast(SectionType, getattr(self, section.section))

    def flat(self, *without: str) -> Flat:
        """Every value by its dotted key, but for the sections named in `without`."""
        return flatten(self.model_dump(mode="json", exclude=set(without)))

    def to_yaml(self, *without: str) -> str:
        import yaml  # a served model may lack it

        tree = {"resolved": True, "version": FORMAT_VERSION} | self.model_dump(mode="json", exclude=set(without))
        return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)

    @property
    def priors(self) -> list[str]:
        """The priors to train, the model's own first."""
        return list(dict.fromkeys([self.prior, *self.other_priors]))

    def model_identity(self, key: str) -> str:
        """What a stage's key holds for a setting that names a pretrained model: its files' hash, or its hub name."""
        section, _, field = key.partition(".")
        name: str = getattr(getattr(self, section), field)
        return dict(self.checksums).get(f"{key}={name}", name)

    def source_identity(self, address: str | None) -> Flat:
        """What a stage's key holds for the code of a component from outside. A built-in one has no address."""
        return {"source": [address, dict(self.checksums).get(f"source={address}")]} if address else {}
