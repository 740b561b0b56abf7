"""Temporary folders that do not pile up: a killed process cannot remove its own, so the next one to make any does."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_PREFIX = "nlo-scratch-"
_GRACE_SECONDS = 2
"""A folder is locked just after it is made."""


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary folder.

    It is locked while in use. The system drops that lock when the process ends, however it ends.
    """
    _remove_abandoned_once()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder, _locked(folder):
        yield folder


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or has just gone
            status = folder.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _GRACE_SECONDS:
                with _locked(str(folder)):
                    shutil.rmtree(folder)


_remove_abandoned_once = cache(remove_abandoned)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
