"""The graph of stages: what each depends on, and what its key hashes. Paths, devices and worker counts enter no key.

corpus -> tokens -> encoder -> vectors -> transform -+-> decoder ---------+
             |                                       +-> priors, gaussian +-> evaluation
             +-> baselines -----------------------------------------------+
"""

from nlo_core.baselines import BASELINES
from nlo_core.corpus.survey import Survey
from nlo_core.decoders import DECODERS
from nlo_core.encoders.kind import Identity
from nlo_core.encoders.loading import encoder_kind
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.training.component import Component, Key


def stage_graph(settings: Settings, survey: Survey, pretrained: Identity | None, cache: Location) -> dict[str, Stage]:
    """By name. Each stage comes after its inputs."""
    stages: dict[str, Stage] = {}

    def add(name: str, title: str, inputs: list[Stage], key: Key, kind: Component | None = None) -> Stage:
        stages[name] = Stage.of(cache, name, title, inputs, key, kind, kind.version if kind else 1)
        return stages[name]

    def fit(kind: Component, inputs: list[Stage], name: str | None = None) -> Stage:
        if download := kind.download_key(settings):
            inputs = [*inputs, add(f"{kind.section}_weights", f"Fetch the {kind.title}", [], download, kind)]
        title = f"{'Train' if kind.takes_steps else 'Fit'} the {name or kind.title}"
        return add(name or kind.section, title, inputs, kind.key(settings, survey), kind)

    seed, kind = {"seed": settings.seed}, encoder_kind(settings.encoder.name, pretrained)
    text = {"text": survey.digest} | settings.corpus.changed() | (seed if settings.corpus.limit else {})
    corpus = add("corpus", "Split the corpus", [], Key(text))
    tokens = add("tokens", "Tokenise", [corpus], Key(settings.tokeniser.changed()))
    if pretrained is None:
        encoder = fit(kind, [tokens if kind.takes_steps else corpus], "encoder")
    else:
        identity = {"pretrained": pretrained} | kind.key(settings, survey).fixed
        encoder = add("encoder", "Copy the encoder in", [], Key(identity), kind)
    vectors = add("vectors", "Encode", [corpus, encoder], Key({}))
    transform = add("transform", "Scale the vectors", [vectors], Key(settings.vectors.changed()))
    gaussian = add("gaussian", "Fit the Gaussian", [vectors, transform], Key({}))
    decoder = fit(DECODERS[settings.decoder.name], [tokens, encoder, vectors, transform])
    priors = [fit(PRIORS[name], [vectors, transform]) for name in settings.priors]
    baselines = [fit(BASELINES[name], [tokens]) for name in settings.systems]
    sampling = {"sampling": changed} if (changed := settings.sampling.changed()) else {}
    scoring = settings.evaluation.changed() | sampling | seed
    add("evaluation", "Evaluate", [decoder, *priors, gaussian, *baselines], Key(scoring))
    return stages
