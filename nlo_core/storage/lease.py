"""A lock that works on any file system, object stores included: a file that its holder keeps renewing.

It guards against a second command started by mistake. It is no consensus protocol: two commands that start
within one write's latency of each other are told apart by reading the file back, and no better than that.
"""

import json
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nlo_core.errors import NloError
from nlo_core.storage.location import Location

_RENEW_SECONDS = 1.0
_EXPIRY_SECONDS = 12.0
_MIN_WATCH_SECONDS = 3.0


class LeaseHeldError(NloError):
    def __init__(self, holder: str) -> None:
        super().__init__(holder)
        self.holder = holder


@contextmanager
def lease(file: Location) -> Iterator[None]:
    """Hold `file`, or raise `LeaseHeldError` if a living process does."""
    _await_expiry(file)
    mine = {"token": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
    file.write_json(mine | {"time": time.time()})
    time.sleep(0.05 if file.is_local else 0.5)
    if (content := _read(file)) is not None and _holder(content).get("token") != mine["token"]:
        raise _held(content)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the work itself reports a full disk
                file.write_json(mine | {"time": time.time()})

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            file.delete()


def _await_expiry(file: Location) -> None:
    """Return once the lease is gone, or has stayed the same for so long that its holder must be dead."""
    began = time.monotonic()
    if (first := _read(file)) is None:
        return
    # Another machine's clock may be wrong, so even a lease that looks old is watched for a renewal.
    age = max(0, time.time() - _holder(first).get("time", math.inf))
    deadline = time.monotonic() + max(_MIN_WATCH_SECONDS, _EXPIRY_SECONDS - age)
    while True:
        if time.monotonic() - began > _MIN_WATCH_SECONDS:  # the store was away, and so took no renewal either
            deadline = time.monotonic() + _EXPIRY_SECONDS
        if time.monotonic() > deadline:
            return
        time.sleep(0.25)
        began = time.monotonic()
        if (now := _read(file)) is None:
            return
        if now != first:
            raise _held(now)


def _read(file: Location) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None


def _holder(content: bytes) -> dict[str, Any]:
    """Empty if the file was renewed while it was being read, which on an object store can cut it short."""
    try:
        return dict(json.loads(content))
    except ValueError:
        return {}


def _held(content: bytes) -> LeaseHeldError:
    holder = _holder(content)
    return LeaseHeldError(f"process {holder['pid']} on {holder['host']}" if holder else "another process")
