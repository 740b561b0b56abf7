"""A run that is submitted to a private Ray as a job, and the memory of its processes in each stage."""

import itertools
import json
import logging
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat
from ray_jobs.private import LOOPBACK, private_environment

SETTINGS: Flat = {
    "encoder.embedding": 32,
    "encoder.hidden": 32,
    "encoder.bottleneck": 64,
    "encoder.steps": 200,
    "decoder.embedding": 32,
    "decoder.hidden": 64,
    "decoder.steps": 200,
    "gan.steps": 200,
    "evaluation.samples": 2000,
    "evaluation.temperatures": [1.0],
    "evaluation.beam": None,
    "evaluation.reconstructions": 200,
    "evaluation.neighbours": 100,
    "evaluation.interpolations": 0,
    "compute.workers": 1,
}


@contextmanager
def private_cluster(home: Path) -> Iterator[None]:
    """As the product's own private Ray, with the dashboard that takes jobs."""
    home.mkdir()
    os.environ.update(private_environment(home))
    import ray

    started = ray.init(
        "local",
        dashboard_host=LOOPBACK,
        include_dashboard=True,
        object_store_memory=2**30,
        logging_level=logging.ERROR,
        log_to_driver=False,
        _node_ip_address=LOOPBACK,
    )
    os.environ["RAY_API_SERVER_ADDRESS"] = f"http://{started.dashboard_url}"
    try:
        yield
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class Timed:
    seconds: float
    peaks: dict[tuple[str, str], float]
    """For a stage and `driver` or `worker`, the most MB that one such process held meanwhile, without shared pages."""


@dataclass(frozen=True)
class Job:
    corpus: Path
    out: Path

    def submit(self, *more: str) -> Timed:
        command = [sys.executable, "-m", "ray_jobs", "train", str(self.corpus), f"--out={self.out}", "--preset=cpu"]
        command += [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
        command += [f"--tracking-uri=sqlite:///{self.out.parent}/mlflow.db", *more]
        began, peaks = time.monotonic(), defaultdict[tuple[str, str], float](float)
        ray = str(Path(sys.executable).with_name("ray"))
        with subprocess.Popen([ray, "job", "submit", "--", *command], stdout=sys.stderr) as client:
            while client.poll() is None:
                for stage, (role, megabytes) in itertools.product(self._running_stages(), _memory()):
                    peaks[stage, role] = max(peaks[stage, role], megabytes)
                time.sleep(0.5)
        if client.returncode:
            raise NloError("The job failed.")
        return Timed(time.monotonic() - began, peaks)

    def stage_seconds(self) -> dict[str, float]:
        seconds: dict[str, float] = json.loads((self.out / "report/metrics.json").read_text())["seconds"]
        return seconds

    def _running_stages(self) -> list[str]:
        begun = (file.parent for file in self.out.glob("stages/*/started.json"))
        return [each.name.partition("-")[0] for each in begun if not (each / "stage.json").exists()] or ["survey"]


def _memory() -> Iterator[tuple[str, float]]:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            words, memory = process.cmdline(), process.memory_info()
            if words[1:3] == ["-m", "ray_jobs"] or "".join(words).startswith("ray::"):
                yield "worker" if words[0].startswith("ray::") else "driver", (memory.rss - memory.shared) / 1e6
