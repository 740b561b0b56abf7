"""One file of a corpus: on any storage, perhaps compressed, perhaps inside an archive."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from nlo_core.corpus.reading.archives import Archive, Tar, Zip, seekable_copy
from nlo_core.errors import FULL_DISK, NloError
from nlo_core.storage.location import Location

MAX_LINE_CHARACTERS = 10_000_000
"""Room for a whole book on one line."""
_BLOCK_CHARACTERS = 8192
_HEAD_BYTES = 65_536
"""How much of a file shows what its lines end in."""
_CRS_FOR_EACH_LF = 10
_LINE_END = re.compile(r"\r{1,2}\n")
"""CRLF, which gains a second CR when a program writes it in text mode on Windows."""

_ZSTANDARD = (".zst", ".zstd")
_UNPACK: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys(_ZSTANDARD, lambda raw: pa.input_stream(raw, compression="zstd")),
}
_SHORT_SUFFIXES = {".tgz": ".tar.gz", ".tbz": ".tar.bz2", ".tbz2": ".tar.bz2", ".txz": ".tar.xz"}
_DAMAGE = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException, UnicodeDecodeError),
    *(zipfile.BadZipFile, tarfile.TarError, NotImplementedError),  # the last is for a zip's unknown compression
)


@dataclass(frozen=True, eq=False)
class File:
    location: Location
    shown: str
    """Its path, as messages give it."""
    size: int
    """Its size in bytes, before it is decompressed."""
    archive: "File | None" = None
    member: str | None = None
    """Its name in that archive."""
    part: str | None = None
    """The split or sheet that its address names, as in `data.json/test`."""

    @property
    def path(self) -> PurePosixPath:
        """The file's path without the extension of its compression."""
        return self._full_path.with_suffix("") if self._unpack else self._full_path

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_archive(self) -> bool:
        """Whether it holds other files. An archive inside another is not opened."""
        return self.suffix in (".zip", ".tar") and not self.member

    @property
    def _full_path(self) -> PurePosixPath:
        path = PurePosixPath(self.location.path, self.member or "")
        return path.with_name(path.stem + long) if (long := _SHORT_SUFFIXES.get(path.suffix.lower())) else path

    @property
    def _unpack(self) -> Callable[[IO[bytes]], Any] | None:
        return _UNPACK.get(self._full_path.suffix.lower())

    def members(self) -> list["File"]:
        """The files inside this archive, by name."""
        sizes = sorted(_open_archive(self).sizes().items())
        return [File(self.location, f"{self.shown}/{name}", size, self, name) for name, size in sizes]

    @contextmanager
    def opened(self, *, seekable: bool = False, place: Callable[[], str] = str) -> Iterator[IO[bytes]]:
        """Open the file's decompressed content. An error in reading it is reported with its name, and with `place`."""
        with self._naming_damage(place), ExitStack() as stack:
            inside = _open_archive(self.archive).open(self.member) if self.archive and self.member else None
            stream = stack.enter_context(inside or self.location.reading())
            if self._unpack:
                stream = stack.enter_context(self._unpack(stream))
            yield io.BytesIO(stream.read()) if seekable and (inside or self._unpack) else stream

    @contextmanager
    def _naming_damage(self, place: Callable[[], str] = str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if getattr(error, "errno", None) in FULL_DISK:
                reason = f"{tempfile.gettempdir()} has no room to unpack it. Name a larger folder in TMPDIR"
            elif "too much memory for decoding" in str(error):
                reason = "it was compressed with a long window. Unpack it with `zstd -d --long=31`"
            else:
                reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).rstrip('.')})"
            raise NloError(f"Cannot read {self.shown}{place()}: {reason}.") from error

    def lines(self, encoding: str | None = None, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Yield the file's lines with their line feeds.

        A line ends at LF or CRLF, and not at U+2028, U+0085 or a form feed. A lone CR ends a line only in a file whose
        lines all end so. Elsewhere it is white space, so that rows match those of a parallel file.

        Give no `encoding` for a file that `--encoding` does not apply to. It must then be UTF-8.
        """
        number = 0
        with self.opened(place=lambda: f" past line {number:,}" if number else "") as stream:
            try:
                text = _as_text(stream, "utf-8" if encoding is None else encoding)
                while block := text.read(_BLOCK_CHARACTERS):
                    block += "" if block.endswith("\n") else text.readline(limit + 1)
                    if "\r" in block:
                        block = _LINE_END.sub("\n", block).replace("\r", " ")
                    if (nul := block.find("\0")) >= 0:
                        line = number + block.count("\n", 0, nul) + 1
                        raise UnicodeError(f"line {line:,} holds a NUL")
                    lines = io.StringIO(block).readlines()
                    if len(lines[-1]) - lines[-1].endswith("\n") > limit:
                        raise self.error(f"Line {number + len(lines):,}", f"is over the limit of {limit:,} characters")
                    yield from [line.removeprefix("\ufeff") for line in lines] if "\ufeff" in block else lines
                    number += len(lines)
            except UnicodeError as error:
                reason = getattr(error, "reason", error)
                if encoding is None:
                    raise NloError(f"{self.shown} is not utf-8 text ({reason}). Save it as UTF-8.") from error
                raise NloError(
                    f"{self.shown} is not {encoding} text ({reason}). If it is text, name "
                    "its encoding, as in --encoding cp1252 or --encoding utf-16."
                ) from error
            except LookupError as error:
                raise NloError(f"--encoding {encoding} is not a known text encoding.") from error

    def error(self, place: str, problem: str) -> NloError:
        return NloError(f"{place} of {self.shown} {problem}.")


def _as_text(stream: Any, encoding: str) -> io.TextIOWrapper:
    """A text stream that turns CR into LF only if the first lines end in CR. A few cells may still hold an LF."""
    buffered = io.BufferedReader(stream, _HEAD_BYTES)
    head = _LINE_END.sub("\n", buffered.peek().decode(encoding, errors="ignore").removesuffix("\r"))
    ends_in_cr = head.count("\r") > _CRS_FOR_EACH_LF * head.count("\n")
    return io.TextIOWrapper(buffered, encoding, newline=None if ends_in_cr else "\n")


@lru_cache(maxsize=1)
def _open_archive(file: File) -> Archive:
    """Kept open, or an archive of many small files would have its directory parsed once for each."""
    with file._naming_damage():
        if file.suffix == ".zip":
            return Zip(file.location.reading(), file.shown)
        if file._full_path.suffix.lower() in _ZSTANDARD:
            with file.opened() as stream:
                return Tar(seekable_copy(stream))
        return Tar.of(file.location.reading())
