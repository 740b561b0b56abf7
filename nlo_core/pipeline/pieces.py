"""The two ends of encoding: reading a piece's sentences, and writing their vectors. Neither imports torch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import read_shard, write_shard
from nlo_core.storage.location import Location


class Piece(NamedTuple):
    """A shard's distinct sentences are cut into `of` equal pieces, and this is the one at `number`."""

    shard: str
    number: int
    of: int


@dataclass(frozen=True)
class PieceFiles:
    corpus: Location
    vectors: Location
    paired: bool

    @property
    def unfinished(self) -> Location:
        """Holds the pieces of shards that were cut up."""
        return self.vectors / "pieces"

    def file(self, piece: Piece) -> Location:
        return self.unfinished / f"{piece.shard}.{piece.number}"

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
            write_shard(self.file(piece), vectors)
            files = [self.file(piece._replace(number=number)) for number in range(piece.of)]
            if not all(file.exists() for file in files):
                return
            vectors = pa.concat_tables(map(read_shard, files))
        ids, texts = self._shard(piece)
        rows = vectors["vector"].take(texts.indices)
        sides = {"vector": rows[: len(ids)]} | ({"given_vector": rows[len(ids) :]} if self.paired else {})
        write_shard(target, pa.table({"id": ids} | sides))

    def _shard(self, piece: Piece) -> tuple[pa.ChunkedArray, pa.DictionaryArray]:
        ids, *sides = read_shard(self.corpus / piece.shard, ["id", "text", *["given"] * self.paired]).columns
        return ids, pa.concat_arrays([side.combine_chunks() for side in sides]).dictionary_encode()
