"""The stage `constraints`: the limits on what is sampled, among them the list of the corpus's words."""

from collections.abc import Sequence

from nlo_core.corpus.personal.output_filter import vocabulary_sentences
from nlo_core.corpus.survey import Corpus
from nlo_core.events import Summary
from nlo_core.generation.constraints import Constraints
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key

_MOST_SENTENCES = 1_000_000


class ConstraintsStage(StageKind):
    name = "constraints"
    title = "List the words"
    part = "constraints"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["corpus"]

    def key(self, spec: RunSpec) -> Key:
        return Key(spec.settings.sampling.in_effect(only={"real_words", "no_loops"}))

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        own = stage.settings.sampling
        sentences = vocabulary_sentences(stage.ancestors["corpus"].folder, _MOST_SENTENCES) if own.real_words else []
        constraints = Constraints.fit(sentences, own.no_loops)
        constraints.save(stage.part)
        if own.real_words and not constraints.words:
            return {"notice": "most words of the corpus occur once, so samples are not held to them"}
        return {}
