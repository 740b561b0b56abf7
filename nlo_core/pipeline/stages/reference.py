"""The stage `reference`: other text that a trained run is scored on, in place of its own reference split."""

from collections.abc import Sequence

import numpy as np

from nlo_core.corpus.shards import read_shard, shard_names, write_shard
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.text_arrays import identities
from nlo_core.events import Summary
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind, require_files
from nlo_core.settings.key import Key


class ReferenceStage(StageKind):
    name = "reference"
    title = "Read the reference"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["corpus"]

    def key(self, spec: RunSpec) -> Key:
        return Key({"text": spec.reference})

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        hashes = []
        for number, (_, batch) in enumerate(require_files(stage, corpus).text.batches()):
            write_shard(stage.folder / f"reference/{number:05}.parquet", batch.select(["text", "label", "given"]))
            hashes.append(identities(batch["text"].combine_chunks()))
        own, trained = np.concatenate(hashes), stage.ancestors["corpus"].folder
        seen = np.zeros(len(own), bool)
        for name in shard_names(trained, "train"):
            seen |= np.isin(own, identities(read_shard(trained / name, ["text"])["text"].combine_chunks()))
        notice = f"scored on {len(own):,} other sentences, of which the model was trained on {seen.sum():,}"
        return {"sentences": len(own), "trained_on": int(seen.sum()), "notice": notice}
