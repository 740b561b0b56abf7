"""How long whole commands take to start."""

import subprocess
import sys
from collections.abc import Iterator, Sequence

from benchmarks.speed.timing import SECONDS, Row, Work, race
from benchmarks.speed.workload import Workload
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

_NLO = ("-m", "ray_jobs")


def start_up(workload: Workload) -> Iterator[Row]:
    folder = RunFolder(Location.parse(workload.folder / "run"))
    with folder.locked():
        folder.begin(workload.plan)
        folder.publish_model(workload.plan)
    programs = _python(*_NLO, "--help"), _python(*_NLO, "sample", str(folder.root)), _python("-c", "import torch")
    helping, sampling, importing = (1 / runs for runs in race(*programs, rounds=5))
    yield Row("`nlo --help`", "", helping, SECONDS, 0.4, at_most=True)
    measured = f"{sampling:.2f} s, and {importing:.2f} s to import torch"
    yield Row("`nlo sample -n 10`, beyond torch", measured, sampling - importing, SECONDS, 1, at_most=True)


def _output(arguments: Sequence[str]) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _python(*arguments: str) -> Work:
    def work() -> float:
        _output(arguments)
        return 1

    return work
