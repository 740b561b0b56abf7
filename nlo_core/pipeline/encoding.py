"""Encoding a large corpus into a folder of Parquet shards. Repeating it encodes only the shards that are missing."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from nlo_core.corpus.shards import in_shards, read_shard
from nlo_core.corpus.traced import Traced
from nlo_core.corpus.vector_output import with_vectors
from nlo_core.encoders.kind import Encoder
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, Started
from nlo_core.pipeline.runner import Runner
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.storage.location import Location
from nlo_core.storage.outputs import check_output_folder

SHARD_ROWS = 8192
# Readers of a folder of Parquet files pass over names that begin with an underscore or a dot.
_RECORD, _INPUT, _LOCK = "_nlo.json", "_input", ".lock"
_FORMAT = "nlo-vectors"
_CUT = b"nlo.cut"
"""The key in a shard's metadata that says how many of its rows were longer than the encoder reads."""


@dataclass
class CountingEncoder:
    """An encoder as a function, which counts the texts that were `cut` at its limit."""

    encoder: Encoder
    cut: int = 0

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        if isinstance(self.encoder, HubEncoder):
            self.cut += self.encoder.count_cut(texts)
        return self.encoder.encode(texts)


@dataclass(frozen=True)
class ShardedEncoding:
    folder: Location
    encoder: Any
    """What tells this encoder from any other, as JSON."""
    open_encoder: Callable[[torch.device], CountingEncoder]
    overwrite: bool

    def check(self) -> None:
        """Refuse a folder that holds anything but an earlier encoding."""
        check_output_folder(self.folder, "a folder of vectors", self._record() is not None, self.folder / _LOCK)

    def write(self, corpus: Traced, runner: Runner, listener: Listener) -> tuple[int, int]:
        """Returns the number of sentences, and how many of them were cut at the encoder's limit.

        Only this process reads the corpus, and workers read what it copies.
        """
        try:
            with lease(self.folder / _LOCK, self.folder):
                return self._write(corpus, runner, listener)
        except LeaseHeldError as error:
            raise NloError(f"{self.folder} is in use by {error.holder}. Wait for it to end.") from error

    def _write(self, corpus: Traced, runner: Runner, listener: Listener) -> tuple[int, int]:
        listener(Started("Read the corpus"))
        if (earlier := self._record()) is None:
            (self.folder / _RECORD).write_json(earlier := {"format": _FORMAT, "version": FORMAT_VERSION, "shards": {}})
        shards = dict(self._copy_in(corpus))
        written = {file.name for file in self.folder.children()} & earlier["shards"].keys()
        stale = [
            name
            for name in written
            if earlier["shards"][name] != shards.get(name) or earlier["encoder"] != self.encoder
        ]
        if stale and not self.overwrite:
            (self.folder / _INPUT).delete()
            raise NloError(f"{self.folder} holds the vectors of other text, or of another encoder. Add --overwrite.")
        for name in stale:
            (self.folder / name).delete()
        (self.folder / _RECORD).write_json(earlier | {"encoder": self.encoder, "shards": shards})
        left = [name for name in shards if name not in written or name in stale]
        if len(left) < len(shards):
            listener(Notice(f"Resuming: {len(shards) - len(left):,} of {len(shards):,} shards are done."))
        listener(Started("Encode"))
        runner.map_with(partial(_set_up, self.folder, self.open_encoder), left)
        (self.folder / _INPUT).delete()
        return sum(shard["rows"] for shard in shards.values()), sum(self.folder.each(self._rows_cut, shards))

    def _rows_cut(self, name: str) -> int:
        schema = pq.read_schema((self.folder / name).path, filesystem=self.folder.filesystem)
        return int((schema.metadata or {}).get(_CUT, 0))

    def _copy_in(self, corpus: Traced) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, rows in enumerate(in_shards(corpus.tables(), SHARD_ROWS)):
            _write_table(self.folder / _INPUT / (name := f"part-{number:06}.parquet"), rows)
            yield name, {"rows": len(rows), "digest": hashlib.sha256(repr(rows.to_pydict()).encode()).hexdigest()[:16]}

    def _record(self) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = (self.folder / _RECORD).read_json()
            return record if record["format"] == _FORMAT else None
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None


def _set_up(
    folder: Location, open_encoder: Callable[[torch.device], CountingEncoder], device: torch.device
) -> Callable[[str], None]:
    encode = open_encoder(device)

    def encode_shard(name: str) -> None:
        encode.cut = 0
        rows = with_vectors(read_shard(folder / _INPUT / name), encode)
        _write_table(folder / name, rows.replace_schema_metadata({_CUT: str(encode.cut)}))

    return encode_shard


def _write_table(file: Location, table: pa.Table) -> None:
    with file.writing() as stream:
        pq.write_table(table, stream)
