"""Running the commands behind the tables, each only once, and on one thread unless it says otherwise."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.timing import MISSED
from nlo_core.errors import NloError

_ONE_THREAD = ("--set=compute.threads=1", "--set=compute.actors=1", "--set=compute.device=cpu")


def processor() -> str:
    cpu = torch.cpu.get_capabilities()
    return f"{cpu['cpu_name']} with {'AVX-512' if cpu.get('avx512_f') else torch.backends.cpu.get_cpu_capability()}"


@dataclass(frozen=True)
class Outcome:
    arguments: list[str]
    output: str
    seconds: float
    """Of CPU time. For a command that was stopped and resumed, of its last attempt."""
    processor: str = field(default_factory=processor)

    def json(self) -> Any:
        return json.loads(self.output)


@dataclass(frozen=True)
class Run:
    folder: Path
    seconds: float

    @property
    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = json.loads((self.folder / "report/metrics.json").read_text())
        return metrics

    def row(self, system: str, decoding: str = "none") -> dict[str, Any]:
        return next(row for row in self.metrics["rows"] if (row["system"], row["decoding"]) == (system, decoding))


@dataclass(frozen=True)
class Workspace:
    corpora: Path
    folder: Path
    processors: set[str] = field(default_factory=set)
    """Those on which the outcomes that were asked for so far were measured."""

    def corpus(self, name: str) -> Path:
        if not (path := self.corpora / name).exists():
            raise NloError(f"{path} is missing. --help lists the corpora that the tables need.")
        return path

    def python(self, name: str, module: str, *arguments: object, benchmark: bool = False) -> Outcome:
        """The outcome is kept under `name`, and the command runs again only if its arguments change.

        A `benchmark` gets every core, and may exit with 1 to say that it missed a target.
        """
        command, record = [module, *map(str, arguments)], self.folder / f"{name}.json"
        if not record.is_file() or (outcome := Outcome(**json.loads(record.read_text()))).arguments != command:
            print(f"{name}: python -m {' '.join(command)}", file=sys.stderr, flush=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{self.folder}/mlflow.db"}
            environment |= {} if benchmark else {"OMP_NUM_THREADS": "1"}
            before = _childrens_seconds()
            done = subprocess.run([sys.executable, "-m", *command], env=environment, stdout=subprocess.PIPE, text=True)
            if done.returncode and not (benchmark and done.stdout.rstrip().endswith(MISSED)):
                raise NloError(f"{name} failed. Repeat the command to resume.")
            outcome = Outcome(command, done.stdout, _childrens_seconds() - before)
            record.write_text(json.dumps(asdict(outcome)))
        self.processors.add(outcome.processor)
        return outcome

    def nlo(self, name: str, *arguments: object) -> Outcome:
        return self.python(name, "ray_jobs", *arguments)

    def train(self, name: str, *arguments: object, changes: Sequence[str] = ()) -> Run:
        return self._run(name, "train", *arguments, "--no-ray", *(f"--set={change}" for change in changes))

    def train_on_every_core(self, name: str, *arguments: object, changes: Sequence[str] = ()) -> Run:
        """On a private Ray, as a user's command is."""
        options = ["--address=local", *self._places(name), *(f"--set={change}" for change in changes)]
        outcome = self.python(name, "ray_jobs", "train", *arguments, *options, benchmark=True)
        return Run(self.folder / name, outcome.seconds)

    def sweep(self, name: str, *arguments: object, changes: Sequence[str] = ()) -> Run:
        """On a private Ray."""
        options = ["--address=local", "--workers=1", *(f"--set={change}" for change in changes)]
        return self._run(name, "sweep", *arguments, *options)

    def _run(self, name: str, *arguments: object) -> Run:
        return Run(self.folder / name, self.nlo(name, *arguments, *self._places(name), *_ONE_THREAD).seconds)

    def _places(self, name: str) -> tuple[str, ...]:
        return f"--out={self.folder / name}", f"--cache={self.folder / 'stages'}", "--overwrite"


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
