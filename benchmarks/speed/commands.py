"""Whole commands: how long they take to start, and what Ray and MLflow add to a run."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.speed.timing import SECONDS, SHARE, Row, Work, race
from benchmarks.speed.workload import Workload
from nlo_core.errors import NloError
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

_NLO = ("-m", "ray_jobs")
_EARLIER = "d539dde"
"""The release that Ray's cost is held against."""


def start_up(workload: Workload) -> Iterator[Row]:
    folder = RunFolder(Location.parse(workload.folder))
    with folder.locked():
        folder.begin(workload.plan)
        folder.publish_model(workload.plan)
    programs = _python(*_NLO, "--help"), _python(*_NLO, "sample", str(folder.root)), _python("-c", "import torch")
    helping, sampling, importing = (1 / runs for runs in race(*programs, rounds=5))
    yield Row("`nlo --help`", "", helping, SECONDS, 0.4, at_most=True)
    measured = f"{sampling:.2f} s, and {importing:.2f} s to import torch"
    yield Row("`nlo sample -n 10`, beyond torch", measured, sampling - importing, SECONDS, 1, at_most=True)


def overhead(workload: Workload) -> Iterator[Row]:
    """Both releases start a private Ray, and run the same script."""
    root, script = Path(__file__).parents[2], Path(__file__).with_name("short_run.py")
    archive = subprocess.run(["git", "-C", root, "archive", _EARLIER], capture_output=True)
    if archive.returncode:
        raise NloError(f"The row for Ray's cost needs a git checkout that has the commit {_EARLIER}.")
    with tempfile.TemporaryDirectory(prefix="nlo-speed-") as earlier:
        subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
        compileall.compile_dir(earlier, quiet=1)
        now, before = (float(_output(["-P", str(script)], folder)) for folder in (str(root), earlier))
    measured = f"{now:.0f} against {before:.0f} s at {_EARLIER}"
    yield Row("Ray's fixed cost on the demo", measured, now / before, SHARE, 0.5, at_most=True)


def _output(arguments: Sequence[str], checkout: str = ".") -> str:
    environment = os.environ | {"PYTHONPATH": checkout}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=checkout, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _python(*arguments: str) -> Work:
    def work() -> float:
        _output(arguments)
        return 1

    return work
