"""Prints what Ray and MLflow add to the demo, in seconds, for whichever release of nlo is first on the path.

That is `nlo train`, less the same stages in this process, where nothing is imported, started, reported or logged.
It trains so briefly that the noise of training does not hide the difference.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

try:
    from benchmarks.speed.workload import Workload
except ImportError:  # the earlier release has another name for it
    from benchmarks.speed.subject import Subject as Workload  # type: ignore[import-untyped,no-redef]

_SHORT = {"encoder.steps": 25, "decoder.steps": 25, "gan.steps": 25}
_SHORT |= {"evaluation.samples": 200, "evaluation.reconstructions": 200}
_SHORT |= {"evaluation.interpolations": 0, "evaluation.neighbours": 0}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="nlo-speed-") as scratch:
        command = [sys.executable, "-m", "ray_jobs", "train", "demo", "--preset=demo", f"--out={scratch}/run"]
        command += ["--address=local", f"--tracking-uri=sqlite:///{scratch}/mlflow.db"]
        began = time.perf_counter()
        subprocess.run([*command, *(f"--set={key}={n}" for key, n in _SHORT.items())], check=True, stdout=sys.stderr)
        middle = time.perf_counter()
        builder = Workload(["demo"], Path(scratch), torch.device("cpu")).builder(_SHORT, "demo")
        for stage in [*builder.plan.training_stages(), builder.plan.evaluation]:
            builder.build(stage)
        print(middle - began - (time.perf_counter() - middle))
