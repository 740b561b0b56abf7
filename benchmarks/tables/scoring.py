"""What MAUVE makes of real text, and of text that is known to be bad."""

import random

from benchmarks.tables import runs
from benchmarks.tables.markdown import table
from benchmarks.tables.workspace import Workspace

_COUNT = 1000


def mauve(work: Workspace) -> str:
    rng = random.Random(0)
    lines = rng.sample(work.corpus(runs.SNLI).read_text("utf-8").splitlines(), 2 * _COUNT)
    real = lines[_COUNT:]
    texts = {
        "reference": lines[:_COUNT],
        "real": real,
        "collapsed to 20": real[:20] * (_COUNT // 20),
        "words shuffled": [" ".join(rng.sample(words, len(words))) for words in map(str.split, real)],
    }
    files = {name: work.folder / f"mauve-{name.split()[0]}.txt" for name in texts}
    work.folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        file.write_text("\n".join(texts[name]), "utf-8")
    options = f"--reference={files.pop('reference')}", "--mauve=distilbert/distilgpt2", "--json"
    scores = (work.nlo(file.stem, "score", file, *options).json()["mauve"] for file in files.values())
    return table([f"{_COUNT:,} SNLI sentences", *files], [["MAUVE", *(f"{score:.3f}" for score in scores)]])
