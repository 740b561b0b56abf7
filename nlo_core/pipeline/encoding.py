"""Encoding a user's rows, and storing them as a folder of Parquet shards of which a repeat makes only the missing."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from nlo_core.corpus.shards import in_shards
from nlo_core.corpus.vector_output import encode_filled
from nlo_core.encoders.hub_options import AS_PUBLISHED, HubOptions
from nlo_core.encoders.loading import load_encoder
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.errors import NloError
from nlo_core.events import Listener, Started
from nlo_core.networks.hub import folder_checksum
from nlo_core.pipeline.pieces import CUT, write_counting_cut
from nlo_core.pipeline.runner import Runner, Stream
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.outputs import check_output_folder
from nlo_core.storage.shard_store import ShardStore

SHARD_ROWS = 8192
# Readers of a folder of Parquet files pass over names that begin with an underscore or a dot.
_RECORD, _INPUT, _LOCK = "_nlo.json", "_input", ".lock"
_FORMAT = "nlo-vectors"


@dataclass(frozen=True)
class EncoderChoice:
    """The encoder of a `run`, or else the hub encoder with this `name`. It can be sent to a worker."""

    run: str | None
    name: str | None
    hub: HubOptions = AS_PUBLISHED

    def __post_init__(self) -> None:
        if bool(self.run) == bool(self.name):
            raise NloError("Name either a hub encoder or a run.")
        if self.run and self.hub != AS_PUBLISHED:
            raise NloError("A run's encoder is as it was trained. Prompts and dimensions go with a hub encoder.")

    @property
    def model(self) -> ModelFolder | None:
        return ModelFolder.open(Location.parse(self.run)) if self.run else None

    def identity(self) -> Any:
        """What tells its vectors from any others, as JSON, so that a resumed folder never holds two kinds."""
        if model := self.model:
            return model.manifest.parts["encoder"].folder
        asked = [self.hub.prefix, self.hub.prompt_name, self.hub.dimensions]
        return [folder_checksum(self.name or "") or self.name, asked if any(asked) else ""]


class RowEncoder:
    """A loaded encoder, which also knows which texts are longer than it reads."""

    def __init__(self, choice: EncoderChoice, column: str, device: torch.device) -> None:
        model, self._column = choice.model, column
        self._encoder = (
            load_encoder(model.part("encoder"), device)
            if model
            else HubEncoder.named(choice.name or "", device, choice.hub)
        )
        self.cut: list[bool] = []
        """Whether each text of the latest call was longer than the encoder reads."""
        self.total_cut = 0

    @cached_property
    def width(self) -> int:
        return int(self._encoder.encode(["a"]).shape[1])

    def encode(self, texts: list[str]) -> np.ndarray:
        """[texts, width], in float32. An empty text gets zeros."""
        self.cut = self._encoder.is_cut(texts) if isinstance(self._encoder, HubEncoder) else [False] * len(texts)
        self.total_cut += sum(self.cut)
        return encode_filled(texts, self._encoder.encode, self.width)

    def with_vectors(self, rows: pa.Table) -> pa.Table:
        """The rows, with a column `vector` after their text."""
        texts = rows[self._column].to_pylist()
        if not all(isinstance(text, str | None) for text in texts):
            raise NloError(f"The column {self._column!r} holds {rows[self._column].type}, and not text.")
        vectors = pa.FixedSizeListArray.from_arrays(self.encode([text or "" for text in texts]).ravel(), self.width)
        return rows.add_column(rows.column_names.index(self._column) + 1, "vector", vectors)


def describe_cut(cut: int, rows: int) -> str:
    return (
        f"{cut:,} of the {rows:,} rows were cut at the encoder's limit of tokens, so their ends are not in their "
        "vectors. Split long texts first; --prose cuts them into sentences."
    )


@dataclass(frozen=True)
class ShardedEncoding:
    """A job that writes rows and their vectors into `folder`. A record there has a hash of each shard's rows."""

    folder: Location
    encoder: EncoderChoice
    overwrite: bool
    column: str = "text"

    def check(self) -> None:
        """Refuse a folder that holds anything but an earlier encoding."""
        check_output_folder(self.folder, "a folder of vectors", self._record() is not None, self.folder / _LOCK)

    def shared_folders(self) -> list[Location]:
        """The folders that every worker has to see."""
        return [self.folder, *([model.root] if (model := self.encoder.model) else [])]

    def write(self, tables: Iterable[pa.Table], runner: Runner, listener: Listener) -> tuple[int, int]:
        """Returns the number of rows, and how many of them were cut at the encoder's limit.

        Only this process reads `tables`, and workers read what it copies.
        """
        try:
            with lease(self.folder / _LOCK, self.folder):
                listener(Started("Read the corpus"))
                rows_in_shard = self._prepare(tables)
                inputs, outputs = ShardStore(self.folder / _INPUT), ShardStore(self.folder)
                missing = outputs.missing(list(rows_in_shard), listener)
                listener(Started("Encode"))
                set_up = partial(_marking_cut, self.encoder, self.column)
                runner.stream(Stream(inputs.read, set_up, partial(write_counting_cut, outputs)), missing)
                inputs.folder.delete()
                return sum(rows_in_shard.values()), sum(self.folder.each(self._rows_cut, rows_in_shard))
        except LeaseHeldError as error:
            raise NloError(f"{self.folder} is in use by {error.holder}. Wait for it to end.") from error

    def _prepare(self, tables: Iterable[pa.Table]) -> dict[str, int]:
        """Copy the rows in, and delete shards that were made of others. Returns each shard's number of rows."""
        if (earlier := self._record()) is None:
            (self.folder / _RECORD).write_json(earlier := {"format": _FORMAT, "version": FORMAT_VERSION, "shards": {}})
        shards = dict(self._copy_in(tables))
        made_by = {"encoder": self.encoder.identity(), "column": self.column}
        same_encoder = made_by == {"encoder": earlier.get("encoder"), "column": earlier.get("column", "text")}
        written = {file.name for file in self.folder.children()} & earlier["shards"].keys()
        stale = [name for name in written if not same_encoder or earlier["shards"][name] != shards.get(name)]
        if stale and not self.overwrite:
            (self.folder / _INPUT).delete()
            raise NloError(f"{self.folder} holds the vectors of other text, or of another encoder. Add --overwrite.")
        for name in stale:
            (self.folder / name).delete()
        (self.folder / _RECORD).write_json(earlier | made_by | {"shards": shards})
        return {name: shard["rows"] for name, shard in shards.items()}

    def _copy_in(self, tables: Iterable[pa.Table]) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, rows in enumerate(in_shards(tables, SHARD_ROWS)):
            ShardStore(self.folder / _INPUT).write(name := f"part-{number:06}.parquet", rows)
            with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # for a column of tensors
                content = repr(rows.to_pydict())
            yield name, {"rows": len(rows), "digest": hashlib.sha256(content.encode()).hexdigest()[:16]}

    def _rows_cut(self, name: str) -> int:
        schema = pq.read_schema((self.folder / name).path, filesystem=self.folder.filesystem)
        return int((schema.metadata or {}).get(CUT.encode(), 0))

    def _record(self) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = (self.folder / _RECORD).read_json()
            return record if record["format"] == _FORMAT else None
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None


def _marking_cut(choice: EncoderChoice, column: str, device: torch.device) -> Callable[[pa.Table], pa.Table]:
    encoder = RowEncoder(choice, column, device)

    def encode(batch: pa.Table) -> pa.Table:
        return encoder.with_vectors(batch).append_column(CUT, pa.array(encoder.cut))

    return encode
