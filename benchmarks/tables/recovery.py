"""The tables of turning embeddings back into text."""

from pathlib import Path
from typing import Any

from benchmarks.tables import runs
from benchmarks.tables.markdown import percent, table
from benchmarks.tables.workspace import Workspace

_EVERYDAY, _PERSONAL = "open_text/everyday_test.txt", "open_text/personal.jsonl"
_UNTUNED_ROWS = "--first=150"
"""The search was tuned on the last rows of the personal sentences, so those are left out."""
_FEW = "--count=12", "--budget=1000"
_MINILM = f"--encoder={runs.MINILM}"


def _measure(work: Workspace, name: str, file: Path, *options: str) -> dict[str, Any]:
    found: dict[str, Any] = work.python(f"decoding-{name}", "benchmarks.decoding", file, *options).json()
    return found


def decoding(work: Workspace) -> str:
    run, questions = runs.bank(work), work.corpus("banking77/test.csv")
    own = f"--run={run.folder}"
    cases = {
        "Everyday sentences, with no run": _measure(work, "everyday", work.corpus(_EVERYDAY), _MINILM),
        "Sentences that name people, with no run": _measure(
            work, "personal", work.corpus(_PERSONAL), _MINILM, _UNTUNED_ROWS
        ),
        "BANKING77's questions, with a run": _measure(work, "bank", questions, own),
    }
    rows = (
        [
            name,
            *(f"{share:.0%}" for share in (*found["exact_within"].values(), found["exact"])),
            f"{found['word_f1']:.2f}",
            None if found["names"] is None else f"{found['names']:.0%}",
        ]
        for name, found in cases.items()
    )
    header = ["100 vectors of", "exact in 300 calls", "in 1,000", "in 3,000", "word F1", "names' words"]
    greedy, drawn = (_measure(work, f"bank-{count}", questions, own, f"--budget={count}") for count in (1, 32))
    return (
        f"{table(header, rows)}\n\nThe run's decoder alone gets {greedy['exact']:.0%} exact, and {drawn['exact']:.0%} "
        f"with `--candidates 32`."
    )


def lengths(work: Workspace) -> str:
    """The search was tuned on Europarl's first year and on the news of 2015."""
    europarl, news = work.corpus("europarl/europarl-2011.en.gz"), work.corpus("wmt/newstest2016-deen-ref.en.sgm")
    cases = {f"Europarl's sentences of {n} tokens": (f"length-{n}", europarl, f"--length={n}") for n in (16, 32)}
    cases["News, in chunks of 128 tokens"] = "chunks", news, "--chunk=128"
    found = {name: _measure(work, *case, _MINILM, "--count=50") for name, case in cases.items()}
    rows = (
        [
            name,
            f"{own['exact']:.0%}",
            f"{own['word_f1']:.2f}",
            f"{own['names_and_numbers']:.0%}",
            f"{own['seconds']:.0f}",
        ]
        for name, own in found.items()
    )
    return table(["50 vectors, at 3,000 calls", "exact", "word F1", "names and numbers", "seconds a vector"], rows)


def reach(work: Workspace) -> str:
    everyday = work.corpus(_EVERYDAY)
    cases = {
        "Everyday sentences, e5-small-v2": ("e5", everyday, "--encoder=intfloat/e5-small-v2", "--prefix=query: "),
        "Everyday sentences, all-mpnet-base-v2": (
            "mpnet",
            everyday,
            "--encoder=sentence-transformers/all-mpnet-base-v2",
            "--prefix=",
        ),
        "Model-written German, all-MiniLM-L6-v2": ("german", Path("benchmarks/german.txt"), _MINILM, "--prefix="),
    }
    found = {name: _measure(work, *case, *_FEW) for name, case in cases.items()}
    rows = ([name, f"{own['exact']:.0%}", f"{own['word_f1']:.2f}"] for name, own in found.items())
    return table(["12 vectors, at 1,000 calls", "exact", "word F1"], rows)


def defences(work: Workspace) -> str:
    options = _MINILM, "--defences", "--sample=12", "--budget=500", "--json", f"--out={work.folder / 'audit.html'}"
    found = work.nlo("defences", "audit", work.corpus(_EVERYDAY), *options).json()
    rows = ([row["defence"], percent(row["retrieval"]), f"{row['word_f1']:.2f}"] for row in found["defences"])
    return table(["defence", "retrieval kept", "word F1"], rows)
