"""Ending a Ray worker that hangs while it exits."""

import atexit
import signal
from functools import cache

_EXIT_SECONDS = 30


@cache
def limit_exit_time() -> None:
    """Have the default action of an alarm end this process, if its exit takes too long.

    Ray Data's actors and Ray Train's controller exit by themselves. If their cluster ends just then, they can hang in
    Ray's C++ destructors, with no node left to watch them, and keep their memory for good.
    """
    atexit.register(signal.alarm, _EXIT_SECONDS)
