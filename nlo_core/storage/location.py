"""Files on a local disk or in an object store, behind `pyarrow.fs`."""

import hashlib
import io
import json
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from nlo_core.errors import NloError, naming
from nlo_core.storage.remote import BlockReader, Item, Result, concurrently, retrying
from nlo_core.storage.scratch import scratch_folder

_ADDRESS = re.compile(r"(?P<store>.*?://[^/?]*)(?P<path>.*?)(?P<options>\?\w+=.*)?", re.DOTALL)
_SECRET = re.compile(r"\w+://[^/:@]+:(?!\d+/)[^@]*@")
"""An address that begins with `NAME:SECRET@`. A secret may have a slash in it, but `HOST:PORT/` is none."""
_UPLOAD_BYTES = 2**25
"""How much of an upload is in memory at once. A larger file waits on the local disk."""
_reached: set[str] = set()
"""The buckets that have answered this process."""
write_guards: list[Callable[["Location"], None]] = []
"""Each is called before a file is published or deleted, and may refuse by raising. Leases add theirs here."""


@dataclass(frozen=True)
class Location:
    """A file or folder. It can be pickled and sent to a worker."""

    filesystem: fs.FileSystem
    path: str
    scheme: str = ""

    @classmethod
    def parse(cls, address: str | os.PathLike[str]) -> Self:
        """A local path, or an address such as `s3://bucket/key`."""
        text = os.fspath(address)
        if "://" not in text:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
        match = _ADDRESS.fullmatch(text)
        assert match is not None
        if _SECRET.match(text):  # it would be pickled with the file system, and Ray Tune keeps its pickles in the run
            raise NloError(
                "An address may not hold a secret key, as Ray would store it in the run's folder. Leave out the part "
                "before the @, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        # Arrow takes a URI, where users type a key as it is. Escapes and options such as ?region= are still taken.
        escaped = quote(re.sub(r"%(?![0-9a-fA-F]{2})", "%25", match["path"]), safe="/%")
        try:
            filesystem, path = fs.FileSystem.from_uri(match["store"] + escaped + (match["options"] or ""))
            if isinstance(filesystem, fs.S3FileSystem) and match["store"] not in _reached:
                filesystem.get_file_info(path)  # not retried, so that a wrong endpoint is an error at once
                _reached.add(match["store"])
        except (pa.ArrowException, OSError) as error:
            raise NloError(f"Cannot open {text}: {error}") from error
        local = isinstance(filesystem, fs.LocalFileSystem)
        return cls(filesystem, path.rstrip("/"), "" if local else text.partition("://")[0])

    def __truediv__(self, name: str) -> "Location":
        return Location(self.filesystem, f"{self.path}/{name}", self.scheme)

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.filesystem, self.path.rpartition("/")[0] or "/", self.scheme)

    def is_within(self, other: "Location") -> bool:
        """Whether this is `other`, or lies below it. Links on a local disk are followed."""
        if not (self.is_local and other.is_local):
            return f"{self}/".startswith(f"{other}/")
        own, others = Path(self.path).resolve(), Path(other.path).resolve()
        return own.is_relative_to(others) or (own.exists() and others.exists() and own.samefile(others))

    def exists(self) -> bool:
        return bool(self._info(self.path).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self._info(self.path).type == fs.FileType.File)

    def is_folder(self) -> bool:
        return bool(self._info(self.path).type == fs.FileType.Directory)

    def is_stream(self) -> bool:
        """Whether this is a pipe or a device, such as `/dev/stdout`, which holds nothing that could be lost."""
        return self.is_local and os.path.exists(self.path) and not os.path.isfile(self.path) and not self.is_folder()

    def size(self) -> int:
        """The file's size in bytes; 0 for a folder or a pipe."""
        return int(self._info(self.path).size or 0)

    def stamp(self) -> tuple[int, str | None]:
        """The file's size, and a value that changes whenever the file does. That is `None` if the store has none.

        A program such as `cp -p` or `tar` can set a local file's time of modification, but not its inode's time of
        change. An object store sets an object's time itself.
        """
        info = self._info(self.path)
        if self.is_local and info.is_file:
            status = os.stat(self.path)
            return info.size, f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        return info.size or 0, info.mtime_ns and str(info.mtime_ns)

    def stamps(self) -> dict[str, tuple[int, str | None]]:
        """The `stamp` of each file in this folder of an object store, by name, from one listing."""
        return {info.base_name: (info.size, str(info.mtime_ns)) for info in self._info(fs.FileSelector(self.path))}

    def children(self) -> list["Location"]:
        """What this folder holds, by name; nothing if it does not exist."""
        found = self._info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found)]

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, by relative path."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        files = (info for info in self._info(selector) if info.is_file)
        return dict(sorted((info.path[len(self.path) + 1 :], info.size) for info in files))

    def each(self, read: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Reads from this folder, in order. An object store gets many at once."""
        return list(map(read, items)) if self.is_local else concurrently(read, items)

    def reading(self) -> IO[bytes]:
        # Python's own `open` also reads pipes, which Arrow's does not.
        return open(self.path, "rb") if self.is_local else io.BufferedReader(BlockReader(self.filesystem, self.path))

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A stream to this file. No reader sees the file until it is whole.

        A local file keeps its permissions, a link stays and its target is replaced, and a pipe is written to.
        """
        if not self.is_local:
            # Closing an object store's stream publishes the object, after an error too. So it is opened last.
            with tempfile.SpooledTemporaryFile(_UPLOAD_BYTES) as whole:
                yield whole
                self._check_guards()
                retrying(lambda: self._upload(whole))
            return
        if self.is_stream():
            with open(self.path, "wb") as stream:
                yield stream
            return
        # Folders on the way are not resolved, as a link such as /proc/PID/root leads elsewhere than it reads.
        target = Path(os.path.realpath(self.path) if os.path.islink(self.path) else self.path)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with naming(self), partial.open("wb") as stream:
                _copy_access(target, partial)
                yield stream
            self._check_guards()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def read_bytes(self) -> bytes:
        with self.reading() as stream:
            return stream.read()

    def write_bytes(self, data: bytes) -> None:
        with self.writing() as stream:
            stream.write(data)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.reading() as stream:
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
        return digest.hexdigest()

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of every file below this folder, by relative path."""
        names = list(self.sizes())
        return dict(zip(names, self.each(lambda name: (self / name).sha256(), names), strict=True))

    def copy_folder_to(self, target: "Location") -> None:
        for name in self.sizes():
            (self / name)._copy_to(target / name)

    def _copy_to(self, target: "Location") -> None:
        with self.reading() as source, target.writing() as sink:
            shutil.copyfileobj(source, sink, 1 << 20)

    @contextmanager
    def as_local_file(self) -> Iterator[str]:
        """This file's path, or that of a temporary copy."""
        if self.is_local:
            yield self.path
            return
        with scratch_folder() as folder:
            self._copy_to(copy := Location.parse(folder) / self.name)
            yield copy.path

    @contextmanager
    def as_local_folder(self) -> Iterator[str]:
        """This folder's path, or that of a temporary copy, for libraries that need a real folder."""
        if self.is_local:
            yield self.path
            return
        with scratch_folder() as copy:
            self.copy_folder_to(Location.parse(copy))
            yield copy

    def delete(self) -> None:
        self._check_guards()
        if self.is_folder():
            retrying(lambda: self.filesystem.delete_dir(self.path))
        elif self.exists():
            retrying(lambda: self.filesystem.delete_file(self.path))

    def _check_guards(self) -> None:
        for guard in tuple(write_guards):
            guard(self)

    def _info(self, what: str | fs.FileSelector) -> Any:
        return retrying(lambda: self.filesystem.get_file_info(what))

    def _upload(self, whole: IO[bytes]) -> None:
        whole.seek(0)
        with self.filesystem.open_output_stream(self.path, compression=None) as upload:
            while piece := whole.read(_UPLOAD_BYTES):
                upload.write(piece)
                upload.flush()  # or Arrow would keep all that the network has not yet taken


def _copy_access(source: Path, file: Path) -> None:
    """Give `file` the owner, group and mode of `source`, if that exists, as far as this user and file system allow."""
    with suppress(OSError):
        status = source.stat()
        file.chmod(stat.S_IMODE(status.st_mode))
        os.chown(file, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
