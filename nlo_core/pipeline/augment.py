"""The stages that use the frozen encoder to label more text: the decoder's tokens, and a draft decoder's sentences."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import save
from torch.nn import functional as F

from nlo_core.corpus.shards import read_shard, shard_names, shard_sizes, vector_column, vector_matrix, write_shard
from nlo_core.corpus.text import clean
from nlo_core.decoders.denoising import shrinkage
from nlo_core.decoders.kind import TOKEN_VECTORS
from nlo_core.decoders.loading import decoder_kind, load_decoder
from nlo_core.encoders.loading import load_encoder
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.fit import training_data
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.settings.seeds import derive_seed, random_stream
from nlo_core.storage.parts import Part
from nlo_core.training.component import Summary

_TOKENS_AT_ONCE, _SHARD_ROWS, _VALID_ROWS = 4096, 4096, 512
_LARGEST_NOISE = 1.5


def build_token_vectors(plan: Plan, runner: Runner) -> Summary:
    stage = plan.stages["token_vectors"]
    tokeniser = decoder_kind(plan.settings.decoder.name).tokeniser(training_data(plan, stage))
    texts = [clean(text.replace("\ufffd", "")) for text in tokeniser.token_texts()]
    rows = {text: row for row, text in enumerate(dict.fromkeys(filter(None, texts)), 1)}
    distinct = list(rows)
    pieces = [distinct[start : start + _TOKENS_AT_ONCE] for start in range(0, len(rows), _TOKENS_AT_ONCE)]
    found = runner.map_with(lambda device: load_encoder(plan.encoder.part, device).encode, pieces)
    vectors = torch.from_numpy(np.concatenate(found))
    directions = F.normalize(Transform.load(plan.transform.part).difference(vectors - vectors.mean(0)))
    table = F.pad(directions, (0, 0, 1, 0))[[rows.get(text, 0) for text in texts]]
    (stage.folder / TOKEN_VECTORS).write_bytes(save({"vectors": table}))
    return {}


class _Shard(NamedTuple):
    name: str
    source: str
    """The corpus's shard whose sentences it starts from."""
    rows: int


def build_augmentation(plan: Plan, runner: Runner) -> Summary:
    own, corpus = plan.settings.augmentation, plan.corpus.folder
    names = shard_names(corpus, "train")
    sizes = np.array(shard_sizes(corpus, names))
    total = min(own.max_sentences, math.ceil(own.copies * sizes.sum()))
    starts = range(0, total, _SHARD_ROWS)
    sources = random_stream(plan.settings.seed, "augmentation").choice(names, len(starts), p=sizes / sizes.sum())
    shards = [
        _Shard(f"train/{number:05}.parquet", str(source), min(_SHARD_ROWS, total - start))
        for number, (start, source) in enumerate(zip(starts, sources, strict=True))
    ]
    shards.append(_Shard("valid/00000.parquet", shard_names(corpus, "valid")[0], _VALID_ROWS))
    folder = plan.stages["augmentation"].folder
    runner.map_with(partial(_ShardWriter, plan), [shard for shard in shards if not (folder / shard.name).exists()])
    return {"sentences": total}


class _ShardWriter:
    """The draft writes variations on real sentences, and each is stored with its own vector.

    Its `given` is a near sentence, from which the corrector learns: the real one that it is a variation on.
    In the validation split the real sentence is the `text`, and the draft's greedy guess at it is the `given`.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan, self._stage = plan, plan.stages["augmentation"]
        tokeniser = training_data(plan, self._stage).tokeniser
        self._writer = Writer(load_decoder(Part.open(plan.stages["draft"].part), tokeniser).to(device))
        self._encoder, self._transform = load_encoder(plan.encoder.part, device), Transform.load(plan.transform.part)

    def __call__(self, shard: _Shard) -> None:
        plan, held_out = self._plan, shard.name.startswith("valid")
        texts = read_shard(plan.corpus.folder / shard.source, ["text"])["text"].to_numpy()
        vectors = vector_matrix(read_shard(plan.vectors.folder / shard.source, ["vector"])["vector"])
        generator = torch.Generator().manual_seed(derive_seed(plan.settings.seed, "augmentation", shard.name))
        rows = torch.randint(len(texts), [shard.rows], generator=generator).numpy()
        texts, vectors = texts[rows], vectors[rows]
        outlines = self._transform(torch.from_numpy(vectors))
        if not held_out:
            noise = _LARGEST_NOISE * torch.rand(len(rows), 1, generator=generator)
            outlines = outlines + noise * torch.randn(outlines.shape, generator=generator)
            outlines = outlines * shrinkage(noise)
        written = self._writer.write(outlines, Strategy(0 if held_out else 1), generator)
        distinct = {text: row for row, text in enumerate(dict.fromkeys(written))}
        encoded = self._encoder.encode(list(distinct))[[distinct[text] for text in written]]
        sides = [(written, encoded), (texts.tolist(), vectors)]
        (text, vector), (given, given_vector) = reversed(sides) if held_out else sides
        columns = {
            "text": text,
            "given": given,
            "vector": vector_column(vector),
            "given_vector": vector_column(given_vector),
        }
        write_shard(self._stage.folder / shard.name, pa.table(columns))
