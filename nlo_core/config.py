"""A run's typed settings.

The defaults are the paper's values, or ours where it gives none, and they never change: a stage's key
covers only the values that differ from them, so that adding a setting leaves stored runs valid. Tuned
values belong in `presets/`. A new setting's default must keep the earlier behaviour.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

SETTINGS_VERSION = 1
PRESET_REVISION = 2
"""Raise it when a preset changes a value, and put the old one in `presets/superseded.yaml`."""
MAX_SEED = 2**32 - 1


def _no_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


_Number = BeforeValidator(_no_booleans)
Count = Annotated[int, Field(ge=1), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
NonNegative = Annotated[float, Field(ge=0), _Number]
Share = Annotated[float, Field(ge=0, lt=1), _Number]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def changed(self, *, only: set[str] | None = None, without: set[str] | None = None) -> dict[str, Any]:
        """The values that differ from the defaults, as they enter a stage's key."""
        return self.model_dump(mode="json", exclude_defaults=True, include=only, exclude=without)


class CorpusSettings(Section):
    max_words: Count = 50
    max_characters: Count = 1000
    valid_share: Annotated[float, Field(gt=0, lt=1)] = 0.05
    reference_share: Annotated[float, Field(gt=0, lt=1)] = 0.45
    max_valid: Count | None = None
    max_reference: Count | None = None
    limit: Count | None = None
    drop_overlap: bool = True

    @model_validator(mode="after")
    def _leaves_training_text(self) -> Self:
        if self.valid_share + self.reference_share >= 1:
            raise ValueError("valid_share and reference_share must add up to less than 1")
        return self


class TokeniserSettings(Section):
    kind: Literal["word", "subword", "tokenized"] = "word"
    size: Count = 80_000
    min_count: Count = 1
    sample: Count = 1_000_000

    @model_validator(mode="after")
    def _holds_every_byte(self) -> Self:
        if self.kind == "subword" and self.size < 256:
            raise ValueError("a subword vocabulary needs a size of at least 256, one piece for each byte")
        return self


class Optimisation(Section):
    """How a network is fitted by maximum likelihood."""

    epochs: Positive = 10
    min_steps: Count = 1
    max_steps: Count | None = None
    steps: Count | None = None
    batch_size: Count = 64
    learning_rate: Positive = 2e-4
    betas: tuple[Share, Share] = (0.5, 0.9)
    weight_decay: NonNegative = 0
    clip: Positive | None = None
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0

    def batch_for(self, sentences: int) -> int:
        """A small corpus gets smaller batches, so that an epoch still has some dozens of steps."""
        return min(self.batch_size, max(16, sentences // 64))

    def steps_for(self, sentences: int) -> int:
        if self.steps is not None:
            return self.steps
        steps = max(self.min_steps, math.ceil(self.epochs * sentences / self.batch_for(sentences)))
        return min(steps, self.max_steps or steps)


LENGTH_SETTINGS = {"epochs", "min_steps", "max_steps", "steps"}
"""The settings that say only how long a network trains."""


class EncoderSettings(Optimisation):
    name: Annotated[str, Field(min_length=1)] = "gru"
    embedding: Count = 512
    hidden: Count = 1024
    bidirectional: bool = True
    bottleneck: Annotated[int, Field(ge=2)] | None = None
    token_drop: Share = 0.1
    noise: NonNegative = 0
    label_weight: NonNegative = 0
    task_weight: NonNegative = 0
    pooling: Literal["mean", "first", "last", "max"] | None = None
    layer: Count | None = None


HUB_SETTINGS = {"pooling", "layer"}
"""The encoder's settings that apply to a hub model. The others apply to `gru`."""


class LsaSettings(Section):
    width: Annotated[int, Field(ge=2)] = 300
    weighting: Literal["counts", "tfidf"] = "tfidf"
    vocabulary: Annotated[int, Field(ge=2)] = 50_000
    min_count: Count = 2
    sample: Count = 500_000


class Word2vecSettings(Section):
    width: Annotated[int, Field(ge=2)] = 300
    window: Count = 5
    negatives: Count = 5
    epochs: Count = 5
    vocabulary: Annotated[int, Field(ge=2)] = 300_000
    min_count: Count = 5
    sample: Count = 2_000_000


class ElmoSettings(Optimisation):
    hidden: Count = 512
    dropout: Share = 0.1
    mix: tuple[float, float, float] = (0, 0, 0)


class MlmSettings(Optimisation):
    hidden: Count = 512
    layers: Count = 4
    heads: Count = 8
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


class VectorSettings(Section):
    standardise: bool = False


class DecoderSettings(Optimisation):
    embedding: Count = 512
    hidden: Count | None = None
    tied: bool = False
    dropout: Share = 0
    noise: NonNegative = 0.2
    warm_start: bool = False
    direct: bool = False
    gated: bool = False
    vector_scale: Positive = 1


DECODER_SHAPE_SETTINGS = {"embedding", "hidden", "tied", "dropout", "direct", "gated", "vector_scale"}
"""The decoder's settings that the autoencoder's own decoder shares."""


class GanSettings(Section):
    layers: Annotated[int, Field(ge=2)] = 5
    hidden: Count = 1024
    noise_size: Count = 128
    critic_steps: Count = 5
    penalty: NonNegative = 10
    generator_learning_rate: Positive = 2e-4
    critic_learning_rate: Positive = 2e-4
    betas: tuple[Share, Share] = (0.5, 0.9)
    batch_size: Count = 64
    steps: Count = 100_000
    average: Share = 0.999
    label_embedding: Count = 128
    regression: NonNegative = 0
    codes: Annotated[int, Field(ge=2, le=100)] | None = None
    code_weight: NonNegative = 1
    code_noise: NonNegative = 0


LABEL_SETTINGS, PAIR_SETTINGS = {"label_embedding"}, {"regression"}
CODE_SETTINGS = {"codes", "code_weight", "code_noise"}
"""The GAN's settings that count only with labels, with pairs, and with a code."""


class GmmSettings(Section):
    components: Annotated[int, Field(ge=1, le=4096), _Number] = 32
    rank: Annotated[int, Field(ge=1, le=512), _Number] = 64
    spread: Annotated[float, Field(ge=1e-4), _Number] = 0.001
    sample: Count = 100_000


class FlowSettings(Section):
    hidden: Count = 1024
    blocks: Count = 3
    steps: Count = 50_000
    batch_size: Count = 256
    learning_rate: Positive = 5e-4
    average: Share = 0.999
    solver_steps: Annotated[int, Field(ge=1, le=1000), _Number] = 8


PRIOR_SECTIONS = {"wgan": "gan", "gmm": "gmm", "flow": "flow"}
"""Each prior's section of the settings, which also names its stage."""


class SamplingSettings(Section):
    noise: NonNegative = 0


class NgramSettings(Section):
    order: Annotated[int, Field(ge=2, le=10), _Number] = 5
    sample: Count = 500_000


class Adam(Optimisation):
    """Defaults for the networks that the paper does not have."""

    learning_rate: Positive = 1e-3
    betas: tuple[Share, Share] = (0.9, 0.99)
    weight_decay: NonNegative = 0.01
    clip: Positive | None = 1
    warmup_steps: Annotated[int, Field(ge=0)] = 100
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0.6


class NnlmSettings(Adam):
    context: Annotated[int, Field(ge=1, le=50), _Number] = 4
    embedding: Count = 128
    hidden: Count = 256
    direct: bool = False
    dropout: Share = 0.1
    ngram_weight: Share = 0


class RnnSettings(Adam):
    hidden: Count = 256
    dropout: Share = 0.1


class GruSettings(Adam):
    embedding: Count = 512
    hidden: Count = 2048
    tied: bool = False
    dropout: Share = 0


class TransformerSettings(Adam):
    hidden: Count = 512
    layers: Count = 6
    heads: Count = 8
    dropout: Share = 0.1

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


class GptSettings(Adam):
    name: Annotated[str, Field(min_length=1)] = "distilbert/distilgpt2"
    epochs: Positive = 3
    batch_size: Count = 32
    learning_rate: Positive = 1e-4


LANGUAGE_MODELS = ("ngram", "nnlm", "rnn", "gru", "lstm", "transformer", "gpt")
"""The baselines that give a sentence a probability."""


class LstmSettings(Optimisation):
    """The sizes and dropouts are those of Merity et al. (2018)."""

    embedding: Count = 400
    hidden: Count = 1150
    layers: Count = 3
    embedding_drop: Share = 0.1
    input_drop: Share = 0.4
    hidden_drop: Share = 0.3
    output_drop: Share = 0.4
    weight_drop: Share = 0.5


class AraeSettings(Optimisation):
    """The sizes and the noise are those of Zhao et al. (2018), whose 0.2 on a unit sphere is 3.5 in our units."""

    embedding: Count = 300
    hidden: Count = 300
    width: Annotated[int, Field(ge=2)] = 300
    tied: bool = False
    dropout: Share = 0
    noise: NonNegative = 3.5
    noise_half_life: Count = 13_800
    adversarial_weight: NonNegative = 0.1
    gan_steps: Count = 1


class Seq2seqSettings(Optimisation):
    embedding: Count = 512
    hidden: Annotated[int, Field(ge=2)] = 1024
    tied: bool = False
    dropout: Share = 0


class EvaluationSettings(Section):
    samples: Count = 100_000
    temperatures: Annotated[tuple[Positive, ...], Field(min_length=1)] = (0.5, 0.7, 0.85, 1.0)
    beam: Annotated[int, Field(ge=2, le=100)] | None = 5
    max_reference: Count = 200_000
    reconstructions: Count = 2000
    interpolations: Annotated[int, Field(ge=0)] = 0
    neighbours: Annotated[int, Field(ge=0, le=10_000)] = 0
    steered_samples: Count = 3200
    shifts: Annotated[int, Field(ge=0)] = 0
    candidates: Annotated[int, Field(ge=1, le=1024), _Number] = 1
    pairs: Annotated[int, Field(ge=2)] = 600
    judge: Annotated[str, Field(min_length=1)] | None = None
    perplexity_sentences: Count = 4000
    frechet_encoder: Annotated[str, Field(min_length=1)] | None = None


class ComputeSettings(Section):
    """Where the work runs. None of this enters a stage's key."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: Count | None = None
    encoder_workers: Count | None = None
    decoder_workers: Count | None = None
    gan_workers: Count | None = None
    actors: Count | None = None
    threads: Count | None = None
    wait_seconds: NonNegative = 60
    checkpoint_seconds: NonNegative = 60


def _as_names(value: object) -> object:
    """`lstm,arae` or a list, in any order."""
    names = value.split(",") if isinstance(value, str) else value
    return sorted({str(name).strip().lower() for name in names} - {""}) if isinstance(names, list | tuple) else names


_Baseline = Literal["ngram", "nnlm", "rnn", "gru", "lstm", "transformer", "gpt", "arae", "seq2seq"]
_Prior = Literal["wgan", "gmm", "flow"]


class Settings(Section):
    version: Literal[1] = 1
    preset: str = "paper"
    preset_revision: Annotated[int, Field(ge=1, le=PRESET_REVISION), _Number] = 1
    seed: Annotated[int, Field(ge=0, le=MAX_SEED), _Number] = 0
    systems: Annotated[tuple[_Baseline, ...], BeforeValidator(_as_names)] = ()
    prior: _Prior = "wgan"
    other_priors: Annotated[tuple[_Prior, ...], BeforeValidator(_as_names)] = ()
    corpus: CorpusSettings = CorpusSettings()
    tokeniser: TokeniserSettings = TokeniserSettings()
    encoder: EncoderSettings = EncoderSettings()
    lsa: LsaSettings = LsaSettings()
    word2vec: Word2vecSettings = Word2vecSettings()
    elmo: ElmoSettings = ElmoSettings()
    mlm: MlmSettings = MlmSettings()
    vectors: VectorSettings = VectorSettings()
    decoder: DecoderSettings = DecoderSettings()
    gan: GanSettings = GanSettings()
    gmm: GmmSettings = GmmSettings()
    flow: FlowSettings = FlowSettings()
    sampling: SamplingSettings = SamplingSettings()
    ngram: NgramSettings = NgramSettings()
    nnlm: NnlmSettings = NnlmSettings()
    rnn: RnnSettings = RnnSettings()
    gru: GruSettings = GruSettings()
    lstm: LstmSettings = LstmSettings()
    transformer: TransformerSettings = TransformerSettings()
    gpt: GptSettings = GptSettings()
    arae: AraeSettings = AraeSettings()
    seq2seq: Seq2seqSettings = Seq2seqSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    compute: ComputeSettings = ComputeSettings()

    @property
    def sampling_radius(self) -> float:
        """The noise on a prior's vectors, in the decoder's units."""
        return self.sampling.noise * self.decoder.noise
