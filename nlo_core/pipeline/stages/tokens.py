"""The stage `tokens`: the tokeniser, and the training and validation shards as token ids."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.personal.output_filter import vocabulary_sentences
from nlo_core.corpus.shards import read_shard, shard_names, write_shard
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import TOKENISERS, Tokeniser, load_tokeniser
from nlo_core.events import Summary
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key
from nlo_core.storage.location import Location

if TYPE_CHECKING:  # these import torch, which this stage's tasks would otherwise wait for
    from nlo_core.pipeline.runner import Runner
    from nlo_core.pipeline.spec import RunSpec


class TokensStage(StageKind):
    name = "tokens"
    title = "Tokenise"
    uses_pool = True
    part = "tokeniser"

    def inputs(self, spec: "RunSpec") -> Sequence[str]:
        return ["corpus"]

    def key(self, spec: "RunSpec") -> Key:
        return Key(spec.settings.tokeniser.in_effect())

    def tokeniser(self, stage: Stage) -> Tokeniser:
        """Fit the tokeniser to the training sentences."""
        settings, shards = stage.settings.tokeniser, stage.ancestors["corpus"].folder
        return TOKENISERS[settings.kind].fit(vocabulary_sentences(shards, settings.sample), settings)

    def build(self, stage: Stage, runner: "Runner", corpus: Corpus | None) -> Summary:
        tokeniser, shards = self.tokeniser(stage), stage.ancestors["corpus"].folder
        tokeniser.save(stage.part)
        names = shard_names(shards, "train", "valid")
        longest = runner.map(partial(tokenise_shard, shards, stage.part, uuid.uuid4().hex, stage.folder), names)
        longest_trained = max(length for name, length in zip(names, longest, strict=True) if name.startswith("train"))
        return {"vocabulary": tokeniser.size, "longest": longest_trained}


def tokenise_shard(corpus: Location, tokeniser: Location, fit: str, folder: Location, name: str) -> int:
    """Write one shard's token ids into `folder`, and return the most tokens that one of its sentences has."""
    rows = read_shard(corpus / name, ["id", "text", "given"])
    encode = _kept_tokeniser(tokeniser, fit).encode_column
    sides = {"tokens": encode(rows["text"].combine_chunks())}
    if not rows["given"].null_count:
        sides["given_tokens"] = encode(rows["given"].combine_chunks())
    write_shard(folder / name, pa.table({"id": rows["id"]} | sides))
    return max(int(pc.max(pc.list_value_length(side)).as_py()) for side in sides.values())


_kept: dict[str, Tokeniser] = {}


def _kept_tokeniser(part: Location, fit: str) -> Tokeniser:
    """The tokeniser, loaded once in a process for each `fit`, since the library never frees a loaded copy's cache."""
    if fit not in _kept:
        _kept.clear()
        _kept[fit] = load_tokeniser(part)
    return _kept[fit]
