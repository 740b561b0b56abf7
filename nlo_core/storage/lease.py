"""A lock that works on any file system, object stores included: a file that its holder keeps renewing.

It guards against a second command started by mistake. It is no consensus protocol: two commands that start
within one write's latency of each other are told apart by reading the file back, and no better than that.

A holder that is suspended, as by Ctrl-Z, stops renewing, and another process may take the lease over. So every write
under a lease first checks that the file still has the holder's token, in the holder and in its workers alike.
"""

import json
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from nlo_core.errors import NloError, RunFailedError
from nlo_core.storage.location import Location, write_guards

_RENEW_SECONDS = 1.0
_EXPIRY_SECONDS = 12.0
_MIN_WATCH_SECONDS = 3.0
"""No lease is taken over sooner than this after its last renewal."""


class LeaseHeldError(NloError):
    def __init__(self, holder: str) -> None:
        super().__init__(holder)
        self.holder = holder


class LeaseLostError(RunFailedError):
    """Another process has taken over a lease that this one held."""


@dataclass(eq=False)
class Lease:
    """A lease that is held, and the guard on writes below `folder`. It can be pickled and sent to a worker."""

    file: Location
    folder: Location
    token: str
    confirmed_at: float = -math.inf
    """When the file was last seen to hold `token`. This clock, unlike the monotonic one, runs while a laptop sleeps."""

    def __call__(self, written: Location) -> None:
        if f"{written}/".startswith(f"{self.folder}/"):
            self.confirm()

    def confirm(self) -> None:
        """Raise `LeaseLostError` unless the lease is still held. The file is read at most once in a renewal."""
        if 0 <= (now := time.time()) - self.confirmed_at < _RENEW_SECONDS:
            return
        content = _read(self.file)
        if content is None or _holder(content).get("token", self.token) != self.token:
            raise LeaseLostError(
                f"This command lost its lock on {self.folder}, as happens when it is suspended and another command "
                "takes over. It has stopped writing there. Repeat it once the other has ended."
            )
        self.confirmed_at = now


_held_here = ContextVar[tuple[Lease, ...]]("held_leases", default=())


def held_leases() -> list[Lease]:
    """The leases around the calling code. Those of another thread's stage are not among them, as they may end first."""
    return list(_held_here.get())


@contextmanager
def guarded_by(leases: Sequence[Lease]) -> Iterator[None]:
    """Inside, this process writes below each lease's folder only while that lease is held."""
    write_guards.extend(leases)
    before = _held_here.set((*_held_here.get(), *leases))
    try:
        yield
    finally:
        _held_here.reset(before)
        for each in leases:
            write_guards.remove(each)


@contextmanager
def lease(file: Location, folder: Location) -> Iterator[None]:
    """Hold `file` as the lock on `folder`, or raise `LeaseHeldError` if a living process does."""
    _await_expiry(file)
    held = Lease(file, folder, uuid.uuid4().hex)
    holder = {"token": held.token, "host": socket.gethostname(), "pid": os.getpid()}
    file.write_json(holder | {"time": time.time()})
    time.sleep(0.05 if file.is_local else 0.5)
    if (content := _read(file)) is not None and _holder(content).get("token") != held.token:
        raise _held(content)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError, LeaseLostError):  # the work itself reports either, at its next write
                held.confirm()
                file.write_json(holder | {"time": time.time()})

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        with guarded_by([held]):
            yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError, LeaseLostError):
            held.confirm()
            file.delete()


def is_foreign(file: Location) -> bool:
    """Whether something other than one of nlo's leases is at this place."""
    if file.is_folder():
        return True
    return (content := _read(file)) is not None and not {"token", "host", "pid"} <= _holder(content).keys()


def living_holder(file: Location) -> dict[str, Any] | None:
    """The `host` and `pid` of the process that holds a lease, or `None` if nothing is renewing it.

    Another machine's clock may be wrong, so the file is watched for a renewal, which takes up to a few seconds.
    """
    try:
        first, deadline = file.read_bytes(), time.monotonic() + _MIN_WATCH_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.25)
            if (now := file.read_bytes()) != first and "pid" in (holder := _holder(now)):
                return {key: holder[key] for key in ("host", "pid")}
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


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
    """Who holds the lease.

    Empty if the file was renewed while it was being read, which on an object store can cut it short.
    """
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        return {}


def _held(content: bytes) -> LeaseHeldError:
    holder = _holder(content)
    return LeaseHeldError(f"process {holder['pid']} on {holder['host']}" if holder else "another process")
