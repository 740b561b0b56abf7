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
    PRIOR_SECTIONS,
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
_NO_STEPS = ("gmm", "ngram")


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
    every_prior: dict[str, Stage]
    """Whether or not the settings ask for it."""
    gaussian: Stage
    gpt_weights: Stage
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
        priors = _priors(settings, survey, (vectors, transform))
        gaussian = Stage.of(cache, "gaussian", 1, (vectors, transform), {})
        _check_systems(settings, survey)
        weights = Stage.of(cache, "gpt_weights", 1, (), {"name": settings.gpt.name})
        baselines: dict[str, Stage] = {name: _baseline(name, settings, tokens, weights) for name in settings.systems}
        scored = (decoder, *(priors[name] for name in _trained_priors(settings)), gaussian, *baselines.values())
        sampling = {"sampling": changed} if (changed := settings.sampling.changed()) else {}
        evaluation = Stage.of(cache, "evaluation", 1, scored, settings.evaluation.changed() | sampling | seed)
        stages = corpus, tokens, encoder, vectors, transform, decoder
        return cls(settings, survey, pretrained, *stages, priors, gaussian, weights, evaluation, baselines)

    @property
    def priors(self) -> dict[str, Stage]:
        """Those that are trained, the model's own first."""
        return {name: self.every_prior[name] for name in _trained_priors(self.settings)}

    @property
    def prior(self) -> Stage:
        return self.every_prior[self.settings.prior]

    @property
    def gan(self) -> Stage:
        return self.every_prior["wgan"]

    def has_outside_data(self, system: str) -> bool:
        """Whether a row of the report rests on weights that were trained on other text."""
        return system == "gpt" or (self.pretrained is not None and system not in ("real", *self.baselines))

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

    def downloads(self) -> list[Stage]:
        """The pretrained models. They are fetched first, so that a wrong name costs no work."""
        return [self.encoder] * (self.pretrained is not None) + [self.gpt_weights] * ("gpt" in self.baselines)

    def training_stages(self) -> list[Stage]:
        """In the order they run."""
        first = [*self.downloads(), self.corpus, self.tokens, *[self.encoder] * (self.pretrained is None)]
        last = [*self.priors.values(), *self.baselines.values()]
        return [*first, self.vectors, self.transform, self.gaussian, self.decoder, *last]

    def networks(self) -> list[Stage]:
        """The stages that need training workers, in the order they run."""
        last = [stage for stage in [*self.priors.values(), *self.baselines.values()] if stage.name not in _NO_STEPS]
        return [*[self.encoder] * self.trains_encoder, self.decoder, *last]

    def finished(self) -> bool:
        return all(stage.finished() for stage in [*self.training_stages(), self.evaluation])

    def check_encoder(self) -> None:
        """Before any work, that it can be built."""
        if self.pretrained is None and self.settings.encoder.name == "word2vec" and not self.encoder.finished():
            from nlo_core.encoders.word2vec import require_gensim

            require_gensim()

    def check_judge(self) -> None:
        """Before any work, that the hub models which measure the run can be had, and suit it."""
        if (name := self.settings.evaluation.frechet_encoder) and not self.evaluation.finished():
            if identify_pretrained(name) == self.pretrained:
                raise NloError("evaluation.frechet_encoder takes a hub model other than the run's own encoder.")
            import torch

            from nlo_core.encoders.pretrained import hub_encoder

            hub_encoder(name, torch.device("cpu"))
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
            **{f"prior/{name}": stage for name, stage in sorted(self.priors.items())},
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


def _trained_priors(settings: Settings) -> list[str]:
    return list(dict.fromkeys([settings.prior, *settings.other_priors]))


def _priors(settings: Settings, survey: Survey, inputs: tuple[Stage, Stage]) -> dict[str, Stage]:
    uses = [(LABEL_SETTINGS, survey.labelled), (PAIR_SETTINGS, survey.paired), (CODE_SETTINGS, settings.gan.codes)]
    unused, stages = {key for keys, used in uses if not used for key in keys}, {}
    for prior, name in PRIOR_SECTIONS.items():
        section, late = getattr(settings, name), LENGTH_SETTINGS | {"solver_steps"}
        own = section.changed(without=late | unused) | {"seed": settings.seed}
        stages[prior] = Stage.of(inputs[0].cache, name, 1, inputs, own, section.changed(only=late))
    return stages


def _check_systems(settings: Settings, survey: Survey) -> None:
    if "seq2seq" in settings.systems and not survey.paired:
        raise NloError("The seq2seq baseline writes for a given sentence. Add --given-column, or leave it out.")
    if "gmm" in _trained_priors(settings) and survey.paired:
        raise NloError("The gmm prior takes no given sentence. For pairs, choose --prior wgan or flow.")
    if settings.gan.codes and "wgan" not in _trained_priors(settings):
        raise NloError("gan.codes is for the GAN. Choose --prior wgan, or leave it out.")


def _baseline(name: str, settings: Settings, tokens: Stage, weights: Stage) -> Stage:
    section, late = getattr(settings, name), LENGTH_SETTINGS | {"ngram_weight"}  # it is mixed after training
    own, length = section.changed(without=late), section.changed(only=late)
    if name != "ngram":
        own["seed"] = settings.seed
    if name == "arae":  # its GAN has the run's own sizes and rates
        own["gan"] = settings.gan.changed(without=LENGTH_SETTINGS | LABEL_SETTINGS | PAIR_SETTINGS | CODE_SETTINGS)
    if name == "nnlm" and settings.nnlm.ngram_weight:
        length["ngram"] = settings.ngram.changed()
    return Stage.of(tokens.cache, name, 1, (tokens, weights) if name == "gpt" else (tokens,), own, length)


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
