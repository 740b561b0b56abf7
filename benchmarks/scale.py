"""Does ten times the corpus cost only time? Runs `nlo train` at two sizes, with 2048-d vectors and the same steps.

    python benchmarks/scale.py CORPUS...

The corpus needs 294,000 sentences. Linux only. Exits with 1 if a target is missed.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.settings.run import CorpusSettings

SIZES = (30_000, 294_000)
MAX_TIME_RATIO, MAX_GROWTH_MB = 11, 300

# Narrow networks around wide vectors. Each network's steps reach into a second window of the larger corpus.
SETTINGS = {
    "corpus": {"max_words": 200, "valid_share": 0.01, "reference_share": 0.01},
    "encoder": {"embedding": 32, "hidden": 32, "bottleneck": 2048, "steps": 25},
    "decoder": {"embedding": 16, "hidden": 16, "steps": 300},
    "gan": {"hidden": 32, "steps": 150},
    "evaluation": {"samples": 500, "temperatures": [1.0], "beam": None, "reconstructions": 100},
    "compute": {"workers": 1},
}
_ROLES = {
    "ray_jobs train": "driver",
    "ray::MapWorker": "encoding or scoring actor",
    "ray::RayTrainWorker": "training worker",
    "ray::Map(": "preparing task",
}


@dataclass(frozen=True)
class Measurement:
    seconds: dict[str, float]
    vector_mb: float
    peak_mb: dict[str, float]
    """For each role, the most anonymous memory that any one of its processes held."""


def measure(sentences: list[str], folder: Path) -> Measurement:
    folder.mkdir()
    corpus, config, run = folder / "corpus.txt", folder / "settings.yaml", folder / "run"
    corpus.write_text("\n".join(sentences), encoding="utf-8")
    config.write_text(json.dumps(SETTINGS))
    began = time.monotonic()
    survey(Corpus(Source(str(corpus))), CorpusSettings())  # the run does this too, outside any stage
    surveying = time.monotonic() - began

    command = [sys.executable, "-m", "ray_jobs", "train", str(corpus), "--out", str(run), "--preset", "cpu"]
    options = ["--config", str(config), "--address", "local", "--tracking-uri", f"sqlite:///{folder}/mlflow.db"]
    driver, peaks = psutil.Popen([*command, *options], stdout=subprocess.DEVNULL), defaultdict[str, float](float)
    while driver.poll() is None:
        with suppress(psutil.Error):
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.Error):
                    role, memory = _role(process), process.memory_info()
                    peaks[role] = max(peaks[role], (memory.rss - memory.shared) / 1e6)
        time.sleep(0.1)
    if driver.returncode:
        sys.exit("The run failed.")
    stages = json.loads((run / "report/metrics.json").read_text())["seconds"]
    seconds = {"prepare": surveying + stages["corpus"] + stages["tokens"], "encode": stages["vectors"]}
    vectors = sum(file.stat().st_size for file in run.glob("stages/vectors-*/*/*.parquet"))
    return Measurement(seconds, vectors / 1e6, peaks)


def _role(process: psutil.Process) -> str:
    found = re.search("|".join(map(re.escape, _ROLES)), " ".join(process.cmdline()))
    return _ROLES[found[0]] if found else "any other of Ray's"


def main() -> None:
    sentences = list(itertools.islice(Source(*sys.argv[1:]).sentences(), SIZES[-1])) if sys.argv[1:] else []
    if len(sentences) < SIZES[-1]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="nlo-scale-") as scratch:
        small, large = (measure(sentences[:size], Path(scratch) / str(size)) for size in SIZES)

    ratios = {name: large.seconds[name] / seconds for name, seconds in small.seconds.items()}
    growths = {role: large.peak_mb[role] - peak for role, peak in sorted(small.peak_mb.items())}
    print(f"| | {SIZES[0]:,} sentences | {SIZES[1]:,} | change |\n|---|--:|--:|--:|")
    for name, ratio in ratios.items():
        print(f"| {name}, seconds | {small.seconds[name]:.0f} | {large.seconds[name]:.0f} | {ratio:.1f} times |")
    sizes = [("vectors on disk", small.vector_mb, large.vector_mb)]
    for name, before, after in sizes + [(role, small.peak_mb[role], large.peak_mb[role]) for role in growths]:
        print(f"| {name}, MB | {before:,.0f} | {after:,.0f} | {after - before:+,.0f} |")
    if max(ratios.values()) > MAX_TIME_RATIO or max(growths.values()) > MAX_GROWTH_MB:
        sys.exit(f"Missed: time may grow {MAX_TIME_RATIO} times, and a process by {MAX_GROWTH_MB} MB.")


if __name__ == "__main__":
    main()
