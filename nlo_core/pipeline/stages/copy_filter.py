"""The stage `copy_filter`: the filter by which a sample that copies a training sentence is drawn again."""

from collections.abc import Sequence

from nlo_core.corpus.survey import Corpus
from nlo_core.events import Summary
from nlo_core.generation.copy_filter import PART, CopyFilter
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key


class CopyFilterStage(StageKind):
    name = "copy_filter"
    title = "Hash the sentences"
    uses_pool = True
    part = PART

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["corpus"]

    def key(self, spec: RunSpec) -> Key:
        return Key(spec.settings.sampling.in_effect(only={"no_copies"}))

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        split = stage.ancestors["corpus"]
        CopyFilter.fit(split.folder, split.summary()["sentences"]["train"], runner.map).save(stage.part)
        return {}
