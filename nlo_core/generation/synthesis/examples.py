"""What synthesis knows of the user's own rows: how many each label has, some examples, and what would be a copy."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from nlo_core.corpus.shards import MapShards, read_shard, shard_names, vector_matrix
from nlo_core.corpus.splits import SPLITS
from nlo_core.corpus.text import wording
from nlo_core.metrics.overlap import union
from nlo_core.storage.location import Location

_MOST_EXAMPLES = 40_000


@dataclass(frozen=True)
class Examples:
    """Labelled rows with their vectors. None is from the reference, on which the evidence is measured."""

    texts: list[str]
    labels: list[str]
    vectors: np.ndarray
    """The examples' vectors, as the encoder gives them."""


@dataclass(frozen=True)
class OwnRows:
    counts: Counter[str]
    """The rows of each label in all splits, since the user has the held-out rows too."""
    wordings: np.ndarray
    """The sorted hashes of the real sentences' wordings."""
    examples: Examples

    @classmethod
    def of(cls, corpus: Location, vectors: Location, rows: int, labels: int, map_shards: MapShards) -> Self:
        """The corpus's own rows have the ids below `rows`. The rest came from --valid and --reference."""
        names, each = shard_names(corpus, *SPLITS), _MOST_EXAMPLES // max(1, labels)
        found = map_shards(partial(_survey_shard, corpus, rows, each), names)
        taken, texts, known, matrices = Counter[str](), [], [], []
        for name, (_, _, candidates) in zip(names, found, strict=True):
            places = []
            for place, text, label in [] if name.startswith("reference") else candidates:
                if taken[label] < each:
                    taken[label] += 1
                    places.append(place)
                    texts.append(text)
                    known.append(label)
            if places:
                matrices.append(vector_matrix(read_shard(vectors / name, ["vector"])["vector"])[places])
        examples = Examples(texts, known, np.concatenate(matrices or [np.empty((0, 0))]).astype(np.float32))
        return cls(sum((counts for counts, _, _ in found), Counter()), union(own for _, own, _ in found), examples)


def _survey_shard(
    corpus: Location, rows: int, each: int, name: str
) -> tuple[Counter[str], np.ndarray, list[tuple[int, str, str]]]:
    counts, hashes, candidates = Counter[str](), [], []
    for place, row in enumerate(read_shard(corpus / name, ["id", "text", "label"]).to_pylist()):
        if row["id"] < rows:
            hashes.append(wording(row["text"]))
            if label := row["label"]:
                counts[label] += 1
                candidates += [(place, row["text"], label)] * (counts[label] <= each)
    return counts, np.array(hashes, np.uint64), candidates
