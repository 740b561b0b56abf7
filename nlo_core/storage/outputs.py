"""The checks on what a command is asked to write, so that it never replaces what it reads or did not write itself."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from nlo_core.errors import NloError, naming
from nlo_core.storage.lease import is_foreign
from nlo_core.storage.location import Location


def check_output(
    file: Location, inputs: Iterable[Location], may_replace: bool, advice: str = "Name a new file, or add --overwrite."
) -> None:
    """Refuse a file that a command may not write. Every command that writes a file of the user's choice calls this.

    `inputs` are the files and folders that the command reads or also writes. Nothing in them is ever replaced, by any
    name. Another file that exists is replaced only if `may_replace`, and otherwise the user gets the `advice`.
    """
    if file.is_stream():
        return
    exists = file.exists()
    for each in inputs:
        if file.is_within(each) and (exists or each.is_within(file)):
            what = "is" if each.is_within(file) else f"is part of {each}, which is"
            raise NloError(
                f"{file} {what} one of this command's inputs or outputs, or has the name of a file that its run was "
                "trained on. It would be lost, so name a new file."
            )
    if file.is_folder():
        raise NloError(f"{file} exists, and is a folder. Name a new file.")
    if exists and not may_replace:
        raise NloError(f"{file} exists. {advice}")


def check_output_folder(folder: Location, kind: str, is_of_kind: bool, lock: Location) -> None:
    """Refuse a folder that holds anybody else's files. `kind` says what it may hold, and `lock` is nlo's lock on it."""
    if folder.is_file():
        raise NloError(f"--out {folder} is a file. Name a new folder.")
    if not is_of_kind and any(not child.name.startswith(".") for child in folder.children()):
        raise NloError(f"--out {folder} holds other files, and is not {kind}. Name a new or empty folder.")
    if not is_of_kind and is_foreign(lock):
        raise NloError(
            f"--out {folder} holds another program's {lock.name}, and is not {kind}. Name a new or empty folder."
        )


@contextmanager
def writing_lines(file: Location, tell: Callable[[str], None]) -> Iterator[IO[bytes]]:
    """A stream to `file`, for lines that take long to make. If the work stops, those so far are kept beside it.

    `file` itself appears only once it is whole, so nobody takes a part for the result. `tell` gets a message on that.
    """
    if file.is_stream():
        with file.writing() as stream:
            yield stream
        return
    with naming(f"a temporary file in {tempfile.gettempdir()}"), tempfile.TemporaryFile() as lines:
        try:
            yield lines
        except BaseException:
            if lines.tell():
                names = (f"{file.name}.partial{number or ''}" for number in itertools.count())
                kept = next(place for name in names if not (place := file.parent / name).exists())
                _copy(lines, kept)
                if file.is_local and file.is_file():
                    shutil.copymode(file.path, kept.path)
                tell(f"The lines that were finished are in {kept}.")
            raise
        _copy(lines, file)


def _copy(source: IO[bytes], file: Location) -> None:
    source.seek(0)
    with file.writing() as stream:
        shutil.copyfileobj(source, stream)
