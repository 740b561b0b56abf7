"""Running `nlo` in the background while watching the processes that it starts."""

import ipaddress
import math
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
from harness import NLO, Outcome

_SECONDS_BETWEEN_LOOKS = 0.5
"""A look reads every process's sockets, which would take much of a core at each poll."""


def _heed_ctrl_c():
    """A suite that a shell runs in the background ignores SIGINT, and its children would too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Watched:
    def __init__(self, command, folder, **options):
        self._out, self._err = folder / "stdout.log", folder / "stderr.log"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = psutil.Popen(
                command, stdout=out, stderr=err, start_new_session=True, preexec_fn=_heed_ctrl_c, **options
            )
        self.family = {self.process}
        self.listeners, self.peers = set(), set()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def out(self):
        return self._out.read_text()

    def look(self):
        with suppress(psutil.Error):
            self.family |= set(self.process.children(recursive=True))
        pids = {process.pid for process in self.alive()}
        for connection in psutil.net_connections("inet"):
            if connection.pid in pids:
                if connection.status == psutil.CONN_LISTEN:
                    self.listeners.add(connection.laddr.ip)
                elif connection.raddr:
                    self.peers.add(connection.raddr.ip)

    def alive(self):
        found = []
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def until(self, condition, timeout=600, every=0.1):
        """Returns the condition's first true value."""
        deadline, looked = time.monotonic() + timeout, -math.inf
        while True:
            running = self.process.poll() is None
            if time.monotonic() - looked >= _SECONDS_BETWEEN_LOOKS:
                looked = time.monotonic()
                self.look()
            if found := condition():
                return found
            assert running, self.err
            assert time.monotonic() < deadline, self.err
            time.sleep(every)

    def titled(self, title):
        """Ray names a worker's process after its actor."""
        self.look()
        found = []
        for process in self.alive():
            with suppress(psutil.NoSuchProcess):
                found += [process] * (title in " ".join(process.cmdline()))
        return found

    def kill_all(self):
        self.look()
        for process in self.alive():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        deadline = time.monotonic() + 30
        while self.alive() and time.monotonic() < deadline:  # a killed process takes a moment to end
            time.sleep(0.05)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finish(self, timeout=600):
        self.until(lambda: self.process.poll() is not None, timeout)
        return Outcome(self.process.returncode, self.out, self.err)

    def assert_kept_to_loopback(self):
        assert self.listeners
        for text in self.listeners | self.peers:
            address = ipaddress.ip_address(text)
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, text


@contextmanager
def watched(command, folder, **options):
    """Whatever happens, the processes that it started are ended."""
    folder.mkdir(parents=True, exist_ok=True)
    running = Watched([str(part) for part in command], folder, stdin=subprocess.DEVNULL, **options)
    try:
        yield running
    finally:
        running.kill_all()


def watched_nlo(folder, *arguments, **options):
    return watched([*NLO, *arguments], folder, **options)
