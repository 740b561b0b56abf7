"""Times the commands that follow training, each from its start to its exit, and gives its peak memory.

Run it on an idle machine, with a finished run and the corpus that it was trained on.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.tables.markdown import table

_TO_SCORE = 200_000
_TO_ENCODE = 10_000
_TO_RECONSTRUCT = 1000
_TO_SYNTHESIZE = 1000


def commands(run: str, corpus: str, glue: str | None, folder: Path) -> dict[str, list[object]]:
    """Each command's arguments, by its row's name. The files that they read are cut from the corpus, into `folder`."""
    from nlo_core.corpus.reading.source import Source

    sentences = list(itertools.islice(Source(corpus).sentences(), 2 * _TO_SCORE))

    def saved(name: str, lines: list[str]) -> Path:
        (folder / name).write_text("\n".join(lines), "utf-8")
        return folder / name

    samples, reference = saved("samples.txt", sentences[::2]), saved("reference.txt", sentences[1::2])
    to_encode = saved("encode.txt", sentences[:_TO_ENCODE])
    to_reconstruct = saved("reconstruct.txt", sentences[:_TO_RECONSTRUCT])
    vectors, first, second = folder / "vectors.npy", *sentences[-2:]
    return {
        "`inspect`": ["inspect", corpus],
        "`train --dry-run`": ["train", corpus, "--out", folder / "planned", "--dry-run"],
        "`status`": ["status", run],
        "`compare --table 6`": ["compare", run, "--table", 6],
        "`sample -n 10`": ["sample", run, "-n", 10],
        "`sample -n 10000 --temperature 0.7`": ["sample", run, "-n", 10_000, "--temperature", 0.7],
        "`sample -n 1000 --beam 5`": ["sample", run, "-n", 1000, "--beam", 5],
        f"`reconstruct`, {_TO_RECONSTRUCT:,} sentences": ["reconstruct", run, to_reconstruct],
        f"`encode`, up to {_TO_ENCODE:,}": ["encode", run, to_encode, "--out", vectors],
        "`decode`, those vectors": ["decode", run, vectors],
        "`paraphrase`": ["paraphrase", run, first],
        "`interpolate`": ["interpolate", run, first, second],
        "`audit --sample 10`": ["audit", run, to_reconstruct, "--sample", 10, "--out", folder / "audit.html"],
        f"`synthesize -n {_TO_SYNTHESIZE}`, by the decoder": [
            *("synthesize", run, "-n", _TO_SYNTHESIZE, "--writer", "decoder", "--out", folder / "rows.csv")
        ],
        **({"`probe`, on GLUE": ["probe", run, "--glue", glue]} if glue else {}),
        f"`score`, up to {_TO_SCORE:,} against as many": ["score", samples, "--reference", reference],
    }


def measure(arguments: list[object]) -> tuple[float, int]:
    """The command's seconds, and the megabytes of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "ray_jobs", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"nlo {arguments[0]} failed.")
    return time.perf_counter() - began, usage.ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus")
    parser.add_argument("--glue", metavar="DIR", help="a folder of GLUE's tasks, to time `nlo probe` too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as other:  # a child's peak counts its parent's memory, so this process stays small
            named = other.submit(commands, options.run, options.corpus, options.glue, Path(folder)).result()
        print(table(["command", "seconds", "MB"], [(name, *measure(each)) for name, each in named.items()]))


if __name__ == "__main__":
    main()
