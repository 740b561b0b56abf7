"""A folder of finished shards of work, from which a stopped job resumes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.events import Listener, Notice, ignore
from nlo_core.storage.location import Location


class Cipher(Protocol):
    """Encrypts a shard that must not be readable where it is stored."""

    def encrypt(self, data: bytes) -> bytes: ...

    def decrypt(self, token: bytes) -> bytes: ...


@dataclass(frozen=True)
class ShardStore:
    """Each shard is a Parquet file that appears only once it is whole. So a shard is finished if its file is there."""

    folder: Location

    def missing(self, names: Sequence[str], listener: Listener = ignore) -> list[str]:
        """The names of the shards that are still to be made. The listener is told if some are done already."""
        finished = self.folder.sizes()
        missing = [name for name in names if name not in finished]
        if done := len(names) - len(missing):
            listener(Notice(f"Resuming: {done:,} of {len(names):,} shards are done."))
        return missing

    def write(self, name: str, rows: pa.Table, cipher: Cipher | None = None) -> None:
        pq.write_table(rows, content := io.BytesIO())
        (self.folder / name).write_bytes(cipher.encrypt(content.getvalue()) if cipher else content.getvalue())

    def read(self, name: str, cipher: Cipher | None = None) -> pa.Table:
        content = (self.folder / name).read_bytes()
        return pq.ParquetFile(pa.BufferReader(cipher.decrypt(content) if cipher else content)).read(use_threads=False)
