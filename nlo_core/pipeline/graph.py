"""The graph of stages: what each depends on, and what its key hashes. Paths, devices and worker counts enter no key.

corpus -> tokens -> encoder -> vectors -> transform -+-> decoder ---------+
   |         |                                       +-> priors, gaussian +-> evaluation
   |         +-> baselines -----------------------------------------------+
   +-> constraints -------------------------------------------------------+

Around the decoder, each only if the settings ask for it:

token_vectors -> draft -> augmentation -> decoder -> noise, corrector
"""

from nlo_core.baselines import BASELINES
from nlo_core.corpus.survey import Survey
from nlo_core.decoders.corrector import CorrectorKind, CorrectorSettings
from nlo_core.decoders.kind import Draft
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders.kind import Identity
from nlo_core.encoders.loading import encoder_kind
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.training.component import Component, Key


class _Graph:
    def __init__(self, settings: Settings, survey: Survey, cache: Location) -> None:
        self.settings, self.survey, self._cache, self.stages = settings, survey, cache, dict[str, Stage]()

    def add(self, name: str, title: str, inputs: list[Stage], key: Key, kind: Component | None = None) -> Stage:
        self.stages[name] = Stage.of(self._cache, name, title, inputs, key, kind, kind.version if kind else 1)
        return self.stages[name]

    def download(self, kind: Component) -> list[Stage]:
        key = kind.download_key(self.settings)
        return [self.add(f"{kind.section}_weights", f"Fetch the {kind.title}", [], key, kind)] if key else []

    def fit(self, kind: Component, inputs: list[Stage], name: str | None = None) -> Stage:
        title = f"{'Train' if kind.takes_steps else 'Fit'} the {name or kind.title}"
        inputs = [*inputs, *self.download(kind)]
        return self.add(name or kind.section, title, inputs, kind.key(self.settings, self.survey), kind)


def stage_graph(settings: Settings, survey: Survey, pretrained: Identity | None, cache: Location) -> dict[str, Stage]:
    """By name. Each stage comes after its inputs."""
    graph = _Graph(settings, survey, cache)
    add, fit = graph.add, graph.fit
    seed, kind = {"seed": settings.seed}, encoder_kind(settings.encoder.name, pretrained)
    text = {"text": survey.digest} | settings.corpus.changed() | (seed if settings.corpus.limit else {})
    text |= {"givens_held_out": True} if survey.paired and settings.text_version > 1 else {}
    corpus = add("corpus", "Split the corpus", [], Key(text))
    tokens = add("tokens", "Tokenise", [corpus], Key(settings.tokeniser.changed()))
    limits = settings.sampling.changed(without={"noise"})
    constraints = [add("constraints", "List the words", [corpus], Key(limits))] if limits else []
    if pretrained is None:
        encoder = fit(kind, [tokens if kind.takes_steps else corpus], "encoder")
    else:
        identity = {"pretrained": pretrained} | kind.key(settings, survey).fixed
        encoder = add("encoder", "Copy the encoder in", [], Key(identity), kind)
    vectors = add("vectors", "Encode", [corpus, encoder], Key({}))
    transform = add("transform", "Scale the vectors", [vectors], Key(settings.vectors.changed()))
    gaussian = add("gaussian", "Fit the Gaussian", [vectors, transform], Key({}))
    decoder = _decoder_stages(graph, [tokens, encoder, vectors, transform], kind.can_encode)
    priors = [fit(PRIORS[name], [vectors, transform]) for name in settings.priors]
    baselines = [fit(BASELINES[name], [tokens]) for name in settings.systems]
    sampling = {"sampling": changed} if (changed := settings.sampling.changed()) else {}
    scoring = settings.evaluation.changed() | sampling | seed | ({"protocol": 2} if settings.text_version > 1 else {})
    scoring |= {
        key: settings.model_identity(f"evaluation.{key}") for key in {*settings.evaluation.model_names} & {*scoring}
    }
    add("evaluation", "Evaluate", [*decoder, *priors, gaussian, *baselines, *constraints], Key(scoring))
    return graph.stages


def _decoder_stages(graph: _Graph, inputs: list[Stage], can_encode: bool) -> list[Stage]:
    """Returns those that are parts of the model. The lexical term and augmentation need an encoder to call."""
    settings, kind = graph.settings, decoder_kind(graph.settings.decoder.name)
    lexical, augmented = can_encode and settings.decoder.lexical, can_encode and settings.augmentation.copies
    weights = graph.download(kind)
    if lexical:
        inputs = [*inputs, graph.add("token_vectors", "Encode the tokens", [*inputs, *weights], Key({}))]
    if augmented:
        draft = graph.fit(Draft(kind), [*inputs, *weights], "draft")
        key = Key(settings.augmentation.changed(without={"draft_epochs", "draft_steps"}))
        inputs = [*inputs, graph.add("augmentation", "Write more sentences", [draft], key)]
    stages = [decoder := graph.fit(kind, inputs)]
    if share := settings.decoder.keep_bleu:
        stages.append(graph.add("noise", "Choose the noise", [decoder], Key({"keep_bleu": share})))
    if lexical and augmented and settings.of(CorrectorSettings).enabled:
        stages.append(graph.fit(CorrectorKind("corrector"), [decoder]))
    return stages
