"""Errors that are shown to the user as one message, with no traceback."""

import errno

FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class NloError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class RunFailedError(NloError):
    """The input was acceptable, but the work could not be finished."""


class DivergedError(RunFailedError):
    """These settings give no usable network. A sweep goes on to its other trials."""


def explain(error: OSError) -> str:
    if error.errno in FULL_DISK:
        return "The disk is full. Free some space and repeat the command; finished stages are kept."
    return str(error)


def last_line(error: object) -> str:
    """The cause, from an error whose text is another process's traceback."""
    return str(error).strip().rpartition("\n")[2][:300]
