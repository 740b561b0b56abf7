"""Errors that are shown to the user as one message, with no traceback."""


class NloError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class RunFailedError(NloError):
    """The input was acceptable, but the work could not be finished."""
