"""Times training on two hosts with a core each, against one. Exits with 1 if a target is missed.

Run it as root, on an idle machine. `docs/performance.md` says what each row measures.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.speed.timing import HEADER, TIMES, Row, report
from benchmarks.speed.workload import Workload
from benchmarks.two_hosts.hosts import Hosts, two_hosts
from nlo_core.settings.flat import Flat

Result = dict[str, float]

_SLOW_LINK = "50mbit"
_EPOCHS = 1.5
_LONE_BATCHES = (128, 256)
_REPLICAS: Flat = {"decoder.replicas": 2, "decoder.batch_size": 128}
_MORE_EPOCHS = 1.1
"""The factor between the lengths that are tried, until one reaches the lone worker's loss."""
_WHOLE_RUN: Flat = {"systems": ["lstm", "gru"], "compute.workers": None}


@dataclass(frozen=True)
class Benchmark:
    hosts: Hosts
    workload: Workload

    def rows(self, only: str | None) -> Iterator[Row]:
        if only != "run":
            plan = self.workload.plan_for({})
            self.workload.builder.build([*plan.decoder.ancestors.values()])
            alone = self._best_alone()
            epochs, pair = self._reaching(alone["loss"])
            yield _row("on an unlimited link", pair, alone, 1.7)
        self.hosts.limit_link(_SLOW_LINK)
        if only != "run":
            yield _row("at 50 Mbit/s", self._replicas(epochs), alone, 1.5)
        if only != "decoder":
            with self.hosts.ray_node(0):
                one = _result(self._start(0, "whole_run", _WHOLE_RUN))["seconds"]
                with self.hosts.ray_node(1):
                    two = _result(self._start(0, "whole_run", _WHOLE_RUN))["seconds"]
            yield Row("a run with two baselines, at 50 Mbit/s", f"{two:.0f} against {one:.0f} s", one / two, TIMES, 1.7)

    def _best_alone(self) -> Result:
        """Each host tries one batch size. The better is that with the lower loss, at 0.15 nats for twice the time."""
        with tempfile.TemporaryDirectory() as scratch:
            started = [
                self._start(host, "decoder", _length(_EPOCHS) | {"decoder.batch_size": size}, 0, 1, f"{scratch}/{size}")
                for host, size in enumerate(_LONE_BATCHES)
            ]
            return min(map(_result, started), key=lambda run: run["loss"] + 0.15 * math.log2(run["seconds"]))

    def _reaching(self, loss: float) -> tuple[float, Result]:
        """Lengthen the replicas' training until it reaches a loss. Returns its epochs, and that last run."""
        epochs = _EPOCHS * _MORE_EPOCHS
        while (pair := self._replicas(epochs))["loss"] > loss and epochs < 2 * _EPOCHS:
            epochs *= _MORE_EPOCHS
        return epochs, pair

    def _replicas(self, epochs: float) -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            started = [self._start(host, "decoder", _length(epochs) | _REPLICAS, host, 2, scratch) for host in (0, 1)]
            leader, _ = map(_result, started)
        return leader

    def _start(self, host: int, job: str, *arguments: object) -> "subprocess.Popen[str]":
        asked = json.dumps([job, self.workload.files, str(self.workload.folder), *arguments])
        return self.hosts.start(host, sys.executable, "-m", "benchmarks.two_hosts.jobs", asked)


def _row(link: str, pair: Result, alone: Result, target: float) -> Row:
    measured = ", against ".join(f"{run['seconds']:.0f} s to {run['loss']:.3f}" for run in (pair, alone))
    ratio = alone["seconds"] / pair["seconds"] if pair["loss"] <= alone["loss"] else 0
    return Row(f"two replicas of the decoder, {link}", measured, ratio, TIMES, target)


def _length(epochs: float) -> Flat:
    return {"decoder.epochs": epochs}


def _result(job: "subprocess.Popen[str]") -> Result:
    printed = job.communicate()[0]
    if job.returncode:
        sys.exit("Error: a job failed; its message is above.")
    print(printed, end="", file=sys.stderr)
    return dict(json.loads(printed.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.two_hosts", description=__doc__)
    parser.add_argument("corpus", nargs="*", default=["demo"], help="as for `nlo train`; default: demo")
    parser.add_argument("--only", choices=["decoder", "run"])
    parser.add_argument("--folder", type=Path, default=Path("runs/speed"), help="keeps the encoder and its vectors")
    options = parser.parse_args()
    print(HEADER, flush=True)
    with two_hosts() as hosts:
        report(Benchmark(hosts, Workload(options.corpus, options.folder, torch.device("cpu"))).rows(options.only))


if __name__ == "__main__":
    main()
