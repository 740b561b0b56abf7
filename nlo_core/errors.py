"""Errors that are shown to the user as one message, with no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class NloError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class NoRoomError(NloError):
    """A cluster did not make room for some workers in the time that it was given."""


class RunFailedError(NloError):
    """The input was acceptable, but the work could not be finished."""


class DivergedError(RunFailedError):
    """These settings give no usable network. A sweep goes on to its other trials."""


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Give the name of `file` to an error from a full disk, which has none when it comes from a write."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK and not error.filename:
            raise OSError(error.errno, error.strerror, str(file)) from error
        raise


def explain(error: OSError) -> str:
    if error.errno in FULL_DISK:
        where = f", so {error.filename} could not be written" if error.filename else ""
        return f"The disk is full{where}. Free some space and repeat the command; finished stages are kept."
    return str(error)


def describe_error(error: BaseException) -> str:
    """Why a job failed, as the user was told, or with the error's class if it was not foreseen."""
    if isinstance(error, OSError):
        return explain(error)
    return str(error) if isinstance(error, NloError) else f"{type(error).__name__}: {error}"


def last_line(error: object) -> str:
    """The cause, from an error whose text is another process's traceback."""
    return str(error).strip().rpartition("\n")[2][:300]
