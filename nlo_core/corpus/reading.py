"""Reading users' files. Every command that takes text reads it through `Source`."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa

from nlo_core.corpus import demo
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError
from nlo_core.storage import Location

DEMO = "demo"
MAX_LINE_CHARACTERS = 1_000_000

_COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_STRUCTURED = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".sgm", ".xml", ".zip", ".xlsx", ".docx", ".pdf"}


class Record(NamedTuple):
    """One line of a source. A blank line has empty text."""

    text: str
    label: str | None = None


@dataclass(frozen=True)
class Source:
    """A file with one sentence a line, plain or compressed; or the built-in corpus, named `demo`."""

    address: str
    encoding: str = "utf-8"

    @property
    def name(self) -> str:
        return PurePosixPath(self.address).name

    def records(self) -> Iterator[Record]:
        if self.address == DEMO:
            return (Record(*row) for row in demo.corpus())
        return (Record(clean(line)) for line in self._lines())

    def sentences(self) -> Iterator[str]:
        """The lines that are not blank. A source with none is an error."""
        empty = True
        for record in self.records():
            if record.text:
                empty = False
                yield record.text
        if empty:
            raise self.empty_error()

    def empty_error(self) -> NloError:
        return NloError(f"{self.address} is empty. It should hold one sentence a line.")

    def _lines(self) -> Iterator[str]:
        file, compression = self._locate()
        try:
            with file.reading() as raw:
                stream = pa.input_stream(raw, compression=compression) if compression else raw
                # Universal newlines end a line at LF, CRLF or CR, and not at U+2028 or a form feed.
                text = io.TextIOWrapper(stream, encoding=self.encoding)
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                    if len(line.rstrip("\n")) > MAX_LINE_CHARACTERS:
                        raise NloError(
                            f"Line {number} of {self.address} is over the limit of {MAX_LINE_CHARACTERS:,} "
                            "characters. Put one sentence on each line."
                        )
                    if "\0" in line:
                        raise UnicodeError(f"line {number} holds a NUL")
                    yield line
        except UnicodeError as error:
            raise NloError(
                f"{self.address} is not {self.encoding} text ({getattr(error, 'reason', error)}). If it is "
                "text, name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from error
        except LookupError as error:
            raise NloError(f"--encoding {self.encoding} is not a known text encoding.") from error
        except OSError as error:
            raise NloError(f"Cannot read {self.address}: {error.strerror or error}.") from error

    def _locate(self) -> tuple[Location, str | None]:
        file = Location.parse(self.address)
        if not file.exists():
            raise NloError(f"There is no file at {self.address}.")
        if file.is_folder():
            raise NloError(f"{self.address} is a folder. Name the text files in it instead.")
        name = PurePosixPath(file.name.lower())
        compression = _COMPRESSION.get(name.suffix)
        suffix = name.with_suffix("").suffix if compression else name.suffix
        if suffix in _STRUCTURED:
            raise NloError(
                f"{self.address} is a {suffix} file, and nlo reads plain text. Save its sentences in a .txt "
                "file, one a line."
            )
        return file, compression
