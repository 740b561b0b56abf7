"""How long a stage has taken over all its attempts, those that were killed among them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nlo_core.storage.lease import LeaseLostError
from nlo_core.storage.location import Location

_SAVE_SECONDS = 2.0


@contextmanager
def stopwatch(file: Location) -> Iterator[Callable[[], float]]:
    """Yields a function that gives the seconds so far. They are kept in `file` until the work succeeds."""
    began, stopped = time.monotonic() - (file.read_json() if file.is_file() else 0), threading.Event()

    def seconds() -> float:
        return float(time.monotonic() - began)

    def keep_saving() -> None:
        while True:
            ended = stopped.wait(_SAVE_SECONDS)
            with suppress(OSError, LeaseLostError):  # the work itself reports either, at its next write
                file.write_json(seconds())
            if ended:
                return

    (saver := threading.Thread(target=keep_saving, daemon=True)).start()
    try:
        yield seconds
    finally:
        stopped.set()
        saver.join()
    file.delete()
