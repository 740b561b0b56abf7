"""A corpus's sentences with the rows that they came from, so that output can be laid beside the input."""

import itertools
import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading.source import Source, describe_dropped
from nlo_core.errors import NloError

_OWN_COLUMNS = ("text", "vector", "row", "file")


class Traced:
    """Give it a source that is read with `ReadOptions.trace`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._schema: pa.Schema | None = None

    @property
    def aligned(self) -> bool:
        """Whether no row that has been read so far holds several sentences."""
        return all(reading.one_sentence_a_row for reading in self.source.readings)

    def tables(self) -> Iterator[pa.Table]:
        """Tables of `text`, `row`, `file` if there are several, and the input's own columns of ids and labels.

        Rows count from 0 through all the files. Blank lines count too, but for those that end a file.
        """
        offset = 0
        for reading in self.source.begin():
            end = offset
            for batch in self.source.checked(reading):
                columns = {"text": batch["text"], "row": pc.add(batch["row"], offset)}
                if len(self.source.files) > 1:
                    columns["file"] = pa.repeat(reading.file.shown, len(batch))
                end = columns["row"][-1].as_py() + 1
                yield pa.table(columns | self._own_columns(batch, reading.file.shown))
            offset = end
        if not offset:
            raise self.source.empty_error()
        self.source.require_columns()

    def blocks(self, size: int) -> Iterator[list[str]]:
        """The sentences in blocks, with an empty string for each row that has none, if the rows can be aligned."""

        def lines() -> Iterator[str]:
            count = 0
            for table in self.tables():
                for text, row in zip(table["text"].to_pylist(), table["row"].to_pylist(), strict=True):
                    yield from [*[""] * ((row - count) * self.aligned), text]
                    count = row + 1

        remaining = lines()
        return iter(lambda: list(itertools.islice(remaining, size)), [])

    def notice(self, in_their_place: str) -> str | None:
        """After a pass: how the output's rows differ from the input's, if they do."""
        if not self.aligned:
            return f"A row of {self.source} holds several sentences, and each has a row of its own in the output."
        dropped = {reason: count for reason, count in self.source.dropped.items() if count and reason != "title"}
        return f"Rows with no sentence: {describe_dropped(dropped.items())}. {in_their_place}" if dropped else None

    def _own_columns(self, batch: pa.Table, shown: str) -> dict[str, pa.Array]:
        """The first rows decide the columns and their types. A column is text unless it has whole numbers."""
        if self._schema is not None and not self._schema.names:
            return {}
        rows = [json.loads(cells or "{}") for cells in batch["trace"].to_pylist()]
        if self._schema is None:
            whole = {
                name: all(type(row.get(name)) is int and abs(row[name]) < 2**63 for row in rows) for name in rows[0]
            }
            self._schema = pa.schema(
                {name: pa.int64() if is_whole else pa.string() for name, is_whole in whole.items()}
            )
        columns = {}
        for field in self._schema:
            cells = [row.get(field.name) for row in rows]
            if field.type == pa.string():
                cells = [cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells]
            try:
                columns[f"input_{field.name}" if field.name.lower() in _OWN_COLUMNS else field.name] = pa.array(
                    cells, field.type
                )
            except (pa.ArrowException, OverflowError) as error:
                raise NloError(
                    f"The column {field.name!r} of {shown} has both numbers and text. Give it one kind."
                ) from error
        return columns
