"""Zip and tar archives, as lists of members that can be opened in any order."""

import shutil
import tarfile
import tempfile
import zipfile
from typing import IO, Any, Protocol, Self

from nlo_core.errors import NloError


class Archive(Protocol):
    def sizes(self) -> dict[str, int]:
        """The size of each file in the archive, by its name there."""

    def open(self, name: str) -> IO[bytes]: ...


class Zip:
    def __init__(self, stream: IO[bytes], shown: str) -> None:
        self._zip = zipfile.ZipFile(stream)
        if any(info.flag_bits & 1 for info in self._zip.infolist()):
            raise NloError(f"{shown} needs a password. Unpack it first.")

    def sizes(self) -> dict[str, int]:
        return {info.filename: info.file_size for info in self._zip.infolist() if not info.is_dir()}

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(name)


class Tar:
    """Nothing is extracted by name, so a member's path can lead nowhere. Symbolic links and devices are no files."""

    def __init__(self, stream: IO[bytes]) -> None:
        """`stream` must be decompressed, and able to seek."""
        self._tar = tarfile.TarFile(fileobj=stream)
        self._members = {info.name.removeprefix("./"): info for info in self._tar if info.isfile() or info.islnk()}
        # The library takes a file that stops where a header should begin for a whole archive.
        stream.seek(self._tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it lacks the mark that ends an archive")

    @classmethod
    def of(cls, file: IO[bytes]) -> Self:
        """Open a tar file with whichever compression the library finds in it, as its name may be wrong."""
        content: Any = tarfile.open(fileobj=file).fileobj  # noqa: SIM115
        content.seek(0)
        return cls(file if content is file else seekable_copy(content))

    def sizes(self) -> dict[str, int]:
        return {name: info.size for name, info in self._members.items()}

    def open(self, name: str) -> IO[bytes]:
        stream = self._tar.extractfile(self._members[name])
        assert stream is not None
        return stream


def seekable_copy(stream: IO[bytes]) -> IO[bytes]:
    """The stream's content in a temporary file that has no name, and so cannot be left behind.

    Members are read in the order of their names. In a compressed stream, each step back would start it again.
    """
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy
