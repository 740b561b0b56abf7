"""The two ends of encoding: reading sentences, and writing their vectors. Their tasks do not have to import torch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import read_shard, write_shard
from nlo_core.storage.location import Location
from nlo_core.storage.shard_store import ShardStore

CUT = "nlo.cut"
"""Names the column that says whether a row was longer than the encoder reads, and their count in a file's metadata."""


def write_counting_cut(store: ShardStore, name: str, rows: pa.Table) -> None:
    """Store a shard of a user's rows and their vectors."""
    count = int(rows[CUT].to_numpy().sum())
    store.write(name, rows.drop_columns(CUT).replace_schema_metadata({CUT: str(count)}))


class Piece(NamedTuple):
    """A shard's distinct sentences are cut into `of` equal pieces, and this is the one at `number`."""

    shard: str
    number: int
    of: int

    @property
    def name(self) -> str:
        return f"{self.shard}.{self.number}"


@dataclass(frozen=True)
class PieceFiles:
    """Reads the pieces of a run's `corpus` stage, and writes the shards of its `vectors` stage."""

    corpus: Location
    vectors: Location
    paired: bool

    @property
    def unfinished(self) -> ShardStore:
        """Holds the pieces of shards that were cut up."""
        return ShardStore(self.vectors / "pieces")

    def missing(self, pieces: list[Piece]) -> list[Piece]:
        """The pieces that are still to be encoded. A shard's first always is, so that some worker writes the shard."""
        shards = set(ShardStore(self.vectors).missing([piece.shard for piece in pieces]))
        names = set(self.unfinished.missing([piece.name for piece in pieces]))
        return [piece for piece in pieces if piece.shard in shards and (piece.name in names or not piece.number)]

    def read(self, piece: Piece) -> pa.Table:
        """A repeated sentence is there once. With more pieces than sentences, the spare ones repeat the first."""
        texts = self._shard(piece)[1].dictionary
        shares = np.array_split(np.arange(len(texts)), min(piece.of, len(texts)))
        return pa.table({"text": texts.take(shares[piece.number % len(shares)])})

    def write(self, piece: Piece, vectors: pa.Table) -> None:
        """Whichever worker finds all of a shard's pieces finished writes the shard."""
        if (target := self.vectors / piece.shard).exists():  # by a worker that died before it could say so
            return
        if piece.of > 1:
            self.unfinished.write(piece.name, vectors)
            names = [piece._replace(number=number).name for number in range(piece.of)]
            if self.unfinished.missing(names):
                return
            vectors = pa.concat_tables(map(self.unfinished.read, names))
        ids, texts = self._shard(piece)
        rows = vectors["vector"].take(texts.indices)
        sides = {"vector": rows[: len(ids)]} | ({"given_vector": rows[len(ids) :]} if self.paired else {})
        write_shard(target, pa.table({"id": ids} | sides))

    def _shard(self, piece: Piece) -> tuple[pa.ChunkedArray, pa.DictionaryArray]:
        ids, *sides = read_shard(self.corpus / piece.shard, ["id", "text", *["given"] * self.paired]).columns
        return ids, pa.concat_arrays([side.combine_chunks() for side in sides]).dictionary_encode()
