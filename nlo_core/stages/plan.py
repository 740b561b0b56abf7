"""The stages of a run, and what each depends on. Paths, devices and worker counts enter no key."""

from dataclasses import dataclass
from typing import Self

from nlo_core import presets
from nlo_core.config import (
    CODE_SETTINGS,
    DECODER_SHAPE_SETTINGS,
    HUB_SETTINGS,
    LABEL_SETTINGS,
    LENGTH_SETTINGS,
    PAIR_SETTINGS,
    Settings,
)
from nlo_core.corpus.survey import Survey
from nlo_core.errors import NloError
from nlo_core.reading.vectors import Vectors
from nlo_core.stages.stage import Stage
from nlo_core.storage import Location

EXTERNAL = "external"
_NETWORKS, _COUNTED = ("gru", "elmo", "mlm"), ("lsa", "word2vec")
"""The encoders that learn from the corpus: on training workers, and in the driver."""
_WORD_FILE = "word vectors"


@dataclass(frozen=True)
class Plan:
    settings: Settings
    survey: Survey
    pretrained: dict[str, str] | None
    """What identifies a pretrained encoder; `None` for one that is trained here."""
    corpus: Stage
    tokens: Stage
    encoder: Stage
    vectors: Stage
    transform: Stage
    decoder: Stage
    gan: Stage
    gaussian: Stage
    evaluation: Stage
    baselines: dict[str, Stage]

    @classmethod
    def of(cls, settings: Settings, survey: Survey, pretrained: dict[str, str] | None, cache: Location) -> Self:
        seed = {"seed": settings.seed}
        sampled = seed if settings.corpus.limit else {}
        corpus = Stage.of(cache, "corpus", 1, (), {"text": survey.digest} | settings.corpus.changed() | sampled)
        tokens = Stage.of(cache, "tokens", 1, (corpus,), settings.tokeniser.changed())
        encoder = _encoder(settings, survey, pretrained, tokens)
        vectors = Stage.of(cache, "vectors", 1, (corpus, encoder), {})
        transform = Stage.of(cache, "transform", 1, (vectors,), settings.vectors.changed())
        decoder = Stage.of(
            cache,
            "decoder",
            1,
            (tokens, encoder, vectors, transform),
            settings.decoder.changed(without=LENGTH_SETTINGS) | seed,
            settings.decoder.changed(only=LENGTH_SETTINGS),
        )
        uses = [(LABEL_SETTINGS, survey.labelled), (PAIR_SETTINGS, survey.paired), (CODE_SETTINGS, settings.gan.codes)]
        unused = {key for keys, used in uses if not used for key in keys}
        gan = Stage.of(
            cache,
            "gan",
            1,
            (vectors, transform),
            settings.gan.changed(without=LENGTH_SETTINGS | unused) | seed,
            settings.gan.changed(only=LENGTH_SETTINGS),
        )
        gaussian = Stage.of(cache, "gaussian", 1, (vectors, transform), {})
        if "seq2seq" in settings.systems and not survey.paired:
            raise NloError("The seq2seq baseline writes for a given sentence. Add --given-column, or leave it out.")
        baselines: dict[str, Stage] = {name: _baseline(name, settings, tokens) for name in settings.systems}
        scored = (decoder, gan, gaussian, *baselines.values())
        evaluation = Stage.of(cache, "evaluation", 1, scored, settings.evaluation.changed() | seed)
        stages = (corpus, tokens, encoder, vectors, transform, decoder, gan, gaussian, evaluation)
        return cls(settings, survey, pretrained, *stages, baselines)

    def with_changes(self, changes: presets.Flat) -> "Plan":
        """The plan for other settings, on the same corpus and cache."""
        settings = presets.change(self.settings, changes)
        same_encoder = settings.encoder.name == self.settings.encoder.name
        pretrained = self.pretrained if same_encoder else identify_pretrained(settings.encoder.name)
        return Plan.of(settings, self.survey, pretrained, self.corpus.cache)

    @property
    def external(self) -> bool:
        """Whether the user brought the vectors, so that there is no encoder to call."""
        return "vectors" in (self.pretrained or {}) and self.settings.encoder.name == EXTERNAL

    @property
    def trains_encoder(self) -> bool:
        return self.pretrained is None and self.settings.encoder.name in _NETWORKS

    def training_stages(self) -> list[Stage]:
        """In the order they run. A pretrained encoder is fetched first, so that a wrong name costs no work."""
        prepared = [self.corpus, self.tokens]
        first = [*prepared, self.encoder] if self.pretrained is None else [self.encoder, *prepared]
        return [*first, self.vectors, self.transform, self.gaussian, self.decoder, self.gan, *self.baselines.values()]

    def networks(self) -> list[Stage]:
        """The stages that need training workers, in the order they run."""
        trained = [self.encoder] * self.trains_encoder
        return [*trained, self.decoder, self.gan, *self.baselines.values()]

    def finished(self) -> bool:
        return all(stage.finished() for stage in [*self.training_stages(), self.evaluation])

    def check_encoder(self) -> None:
        """Before any work, that it can be built."""
        if self.pretrained is None and self.settings.encoder.name == "word2vec" and not self.encoder.finished():
            from nlo_core.encoders.word2vec import require_gensim

            require_gensim()

    def check_judge(self) -> None:
        """Before any work, that a judge of pairs can be had and knows the corpus's labels."""
        if (name := self.settings.evaluation.judge) and not self.evaluation.finished():
            if not self.survey.paired:
                raise NloError("evaluation.judge is for pairs. Train with --given-column, or leave it out.")
            from nlo_core.metrics.nli import require_labels

            require_labels(name, self.survey.labels if self.survey.labelled else [])

    def parts(self) -> dict[str, Stage]:
        """The stages that make the model, by the name of their part."""
        return {
            "tokeniser": self.tokens,
            "encoder": self.encoder,
            "transform": self.transform,
            "decoder": self.decoder,
            "prior/wgan": self.gan,
            "prior/gaussian": self.gaussian,
        } | {f"system/{name}": stage for name, stage in self.baselines.items()}


def encoder_task(settings: Settings, survey: Survey) -> str | None:
    """Which of GenSen's tasks `gru` learns too: the one that the corpus allows, if any."""
    if not settings.encoder.task_weight:
        return None
    if survey.paired:
        return "inference" if survey.labelled else "translation"
    return "neighbours" if survey.ordered else None


def _encoder(settings: Settings, survey: Survey, pretrained: dict[str, str] | None, tokens: Stage) -> Stage:
    name, seed = settings.encoder.name, {"seed": settings.seed}
    if pretrained is not None:
        read = (
            settings.word2vec.changed(only={"vocabulary"})
            if _WORD_FILE in pretrained
            else settings.encoder.changed(only=HUB_SETTINGS)
        )
        return Stage.of(tokens.cache, "encoder", 1, (), {"pretrained": pretrained} | read)
    if name in _COUNTED:
        return Stage.of(tokens.cache, "encoder", 1, tokens.inputs, {name: getattr(settings, name).changed()} | seed)
    if name != "gru":
        section, late = getattr(settings, name), LENGTH_SETTINGS | {"mix"}  # another mix can share checkpoints too
        own = {name: section.changed(without=late)} | seed
        return Stage.of(tokens.cache, "encoder", 1, (tokens,), own, section.changed(only=late))
    uses = {"label_weight": survey.labelled and not survey.paired, "task_weight": encoder_task(settings, survey)}
    own = settings.encoder.changed(without=LENGTH_SETTINGS | HUB_SETTINGS | {key for key in uses if not uses[key]})
    own["decoder"] = settings.decoder.changed(only=DECODER_SHAPE_SETTINGS)
    return Stage.of(tokens.cache, "encoder", 1, (tokens,), own | seed, settings.encoder.changed(only=LENGTH_SETTINGS))


def _baseline(name: str, settings: Settings, tokens: Stage) -> Stage:
    section = getattr(settings, name)
    own = section.changed(without=LENGTH_SETTINGS) | {"seed": settings.seed}
    if name == "arae":  # its GAN has the run's own sizes and rates
        own["gan"] = settings.gan.changed(without=LENGTH_SETTINGS | LABEL_SETTINGS | PAIR_SETTINGS | CODE_SETTINGS)
    return Stage.of(tokens.cache, name, 1, (tokens,), own, section.changed(only=LENGTH_SETTINGS))


def identify_pretrained(name: str, vectors: Vectors | None = None) -> dict[str, str] | None:
    """A file or folder is known by its content, a hub model by its name, and an external encoder by its vectors."""
    if vectors is not None:
        return {"vectors": vectors.digest(), "width": str(vectors.width)}
    folder = Location.parse(name)
    saved = name != "gru" and any((folder / file).is_file() for file in ("config.json", "modules.json"))
    if name in _NETWORKS + _COUNTED and not saved:  # a model's folder of the same name wins
        return None
    if folder.is_file():
        return {_WORD_FILE: folder.sha256()}
    if not folder.is_folder():
        if name == EXTERNAL:
            raise NloError("These settings are for ready-made vectors. Give them with --vectors FILE.")
        return {"hub": name.removeprefix("sentence-transformers/")}
    visible = (file for file in folder.sizes() if not any(part.startswith(".") for part in file.split("/")))
    return {file: (folder / file).sha256() for file in visible}
