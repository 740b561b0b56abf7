"""Running the commands behind the tables, each on one thread and only once."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nlo_core.errors import NloError
from nlo_core.settings.run import PRESET_REVISION

_ONE_THREAD = ("--set=compute.threads=1", "--set=compute.actors=1", "--set=compute.device=cpu")


@dataclass(frozen=True)
class Outcome:
    arguments: list[str]
    output: str
    seconds: float
    """Of CPU time. For a command that was stopped and resumed, of its last attempt."""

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

    def study(self, name: str) -> dict[str, Any]:
        study: dict[str, Any] = self.metrics["studies"][name]
        return study


@dataclass(frozen=True)
class Workspace:
    corpora: Path
    root: Path

    @property
    def folder(self) -> Path:
        """Runs of other presets are never reused."""
        return self.root / f"revision-{PRESET_REVISION}"

    def corpus(self, name: str) -> Path:
        if not (path := self.corpora / name).exists():
            raise NloError(f"{path} is missing. docs/development.md lists the corpora that the tables need.")
        return path

    def python(self, name: str, module: str, *arguments: object) -> Outcome:
        """The outcome is kept under `name`, and the command runs again only if its arguments change."""
        command, record = [module, *map(str, arguments)], self.folder / f"{name}.json"
        if record.is_file() and (kept := Outcome(**json.loads(record.read_text()))).arguments == command:
            return kept
        print(f"{name}: python -m {' '.join(command)}", file=sys.stderr, flush=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        own = {"OMP_NUM_THREADS": "1", "MLFLOW_TRACKING_URI": f"sqlite:///{self.folder}/mlflow.db"}
        before = _childrens_seconds()
        done = subprocess.run([sys.executable, "-m", *command], env=os.environ | own, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            raise NloError(f"{name} failed. Repeat the command to resume.")
        outcome = Outcome(command, done.stdout, _childrens_seconds() - before)
        record.write_text(json.dumps(asdict(outcome)))
        return outcome

    def nlo(self, name: str, *arguments: object) -> Outcome:
        return self.python(name, "ray_jobs", *arguments)

    def train(self, name: str, *arguments: object, changes: Sequence[str] = ()) -> Run:
        return self._run(name, "train", *arguments, "--no-ray", *(f"--set={change}" for change in changes))

    def sweep(self, name: str, *arguments: object, changes: Sequence[str] = ()) -> Run:
        """On a private Ray."""
        options = ["--address=local", "--workers=1", *(f"--set={change}" for change in changes)]
        return self._run(name, "sweep", *arguments, *options)

    def _run(self, name: str, *arguments: object) -> Run:
        places = f"--out={self.folder / name}", f"--cache={self.folder / 'stages'}", "--overwrite"
        return Run(self.folder / name, self.nlo(name, *arguments, *places, *_ONE_THREAD).seconds)


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
