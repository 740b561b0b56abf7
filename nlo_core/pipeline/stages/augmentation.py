"""The stage `augmentation`: sentences that the draft decoder writes, each with the frozen encoder's vector for it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from nlo_core.corpus.shards import read_shard, shard_names, shard_sizes, vector_column, vector_matrix, write_shard
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoders.denoising import shrinkage
from nlo_core.decoders.loading import load_decoder
from nlo_core.encoders.loading import load_encoder
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key
from nlo_core.settings.seeds import derive_seed, random_stream
from nlo_core.storage.parts import Part
from nlo_core.storage.shard_store import ShardStore

_SHARD_ROWS = 4096
_LARGEST_NOISE = 1.5
"""The largest noise radius of a variation, in the decoder's units.

Each variation gets a noise radius from 0 to this, so some stay close and some drift far.
"""


class _Shard(NamedTuple):
    """One file of generated sentences that is to be written."""

    name: str
    origin: str
    """The corpus's shard whose sentences it starts from."""
    rows: int


class AugmentationStage(StageKind):
    """Writes variations on the training sentences, for the decoder to learn from beside the real ones."""

    name = "augmentation"
    title = "Write more sentences"
    uses_pool = True

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["draft"]

    def key(self, spec: RunSpec) -> Key:
        settings = spec.settings
        return Key(settings.augmentation.in_effect(only={"copies", "max_sentences"}) | {"seed": settings.seed})

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        settings = stage.settings.augmentation
        folder = stage.ancestors["corpus"].folder
        names = shard_names(folder, "train")
        sizes = np.array(shard_sizes(folder, names))
        total = min(settings.max_sentences, math.ceil(settings.copies * sizes.sum()))
        starts = range(0, total, _SHARD_ROWS)
        origins = random_stream(stage.settings.seed, "augmentation").choice(names, len(starts), p=sizes / sizes.sum())
        shards = [
            _Shard(f"train/{number:05}.parquet", str(origin), min(_SHARD_ROWS, total - start))
            for number, (start, origin) in enumerate(zip(starts, origins, strict=True))
        ]
        missing = ShardStore(stage.folder).missing([shard.name for shard in shards])
        runner.map_with(partial(_ShardWriter, stage), [shard for shard in shards if shard.name in missing])
        return {"sentences": total}


class _ShardWriter:
    """Writes one shard: the draft decodes real vectors with noise added, and each sentence is encoded again."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self._stage, earlier = stage, stage.ancestors
        draft = load_decoder(Part.open(earlier["draft"].part), load_tokeniser(earlier["tokens"].part))
        self._writer = Writer(draft.to(device))
        self._encoder = load_encoder(earlier["encoder"].part, device)
        self._transform = Transform.load(earlier["transform"].part)

    def __call__(self, shard: _Shard) -> None:
        stage = self._stage
        real = vector_matrix(read_shard(stage.ancestors["vectors"].folder / shard.origin, ["vector"])["vector"])
        generator = torch.Generator().manual_seed(derive_seed(stage.settings.seed, "augmentation", shard.name))
        rows = torch.randint(len(real), [shard.rows], generator=generator).numpy()
        outlines = self._transform(torch.from_numpy(real[rows]))  # (rows, width)
        radii = _LARGEST_NOISE * torch.rand(len(rows), 1, generator=generator)
        outlines = outlines + radii * torch.randn(outlines.shape, generator=generator)
        texts = self._writer.write(outlines * shrinkage(radii), Strategy(temperature=1), generator)
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = self._encoder.encode(list(distinct))[[distinct[text] for text in texts]]
        write_shard(stage.folder / shard.name, pa.table({"text": texts, "vector": vector_column(vectors)}))
