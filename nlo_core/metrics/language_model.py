"""The scorer's n-gram model, by whichever route this machine has. All routes give the same figures."""

import errno
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

from nlo_core.errors import RunFailedError, naming
from nlo_core.metrics.arpa import write_arpa
from nlo_core.metrics.kneser_ney import KneserNey, Words
from nlo_core.storage.scratch import scratch_folder

Route = Literal["lmplz+kenlm", "builtin+kenlm", "builtin"]
"""What estimates the model, and what queries it."""

MAX_ORDER = 6
"""KenLM's limit, as it is usually compiled."""
_LMPLZ_MEMORY = "200M"
_BLOCK_BYTES = 2**22


class LanguageModel(Protocol):
    def log10_probability(self, sentences: Sequence[Words]) -> float: ...


def find_lmplz() -> str | None:
    """Find `lmplz` on PATH, or beside this Python, where `make lmplz` puts it."""
    return shutil.which("lmplz") or shutil.which("lmplz", path=os.path.dirname(sys.executable))


@cache
def _has_kenlm() -> bool:
    try:
        import kenlm  # noqa: F401
    except (ImportError, OSError) as error:
        if importlib.util.find_spec("kenlm"):
            fix = "Rebuild it with `pip install --force-reinstall --no-cache-dir kenlm`."
            print(
                f"Warning: kenlm cannot be imported ({error}), so nlo's own n-gram model scores. {fix}", file=sys.stderr
            )
        return False
    return True


def available_routes() -> list[Route]:
    """The preferred one first."""
    if not _has_kenlm():
        return ["builtin"]
    return ["lmplz+kenlm", "builtin+kenlm", "builtin"] if find_lmplz() else ["builtin+kenlm", "builtin"]


def fit(sentences: Sequence[Words], order: int, vocab_pad: int, route: Route) -> LanguageModel:
    if route == "builtin":
        return KneserNey.fit(sentences, order, vocab_pad)
    with scratch_folder() as scratch:
        arpa = Path(scratch) / "model.arpa"
        if route == "lmplz+kenlm":
            _run_lmplz(sentences, order, vocab_pad, arpa)
        else:
            write_arpa(KneserNey.fit(sentences, order, vocab_pad), arpa)
        return _KenLM(arpa)


def perplexity(model: LanguageModel, sentences: Sequence[Words]) -> float:
    """The perplexity per word, with each sentence's end scored and counted."""
    return float(10 ** (-model.log10_probability(sentences) / sum(len(words) + 1 for words in sentences)))


def _run_lmplz(sentences: Sequence[Words], order: int, vocab_pad: int, arpa: Path) -> None:
    program = find_lmplz()
    assert program is not None
    options = ["--order", order, "--vocab_pad", vocab_pad, "--memory", _LMPLZ_MEMORY, "--temp_prefix", arpa.parent]
    text, written = arpa.with_name("text"), arpa.with_name("written")
    with naming(text), text.open("w", encoding="utf-8") as file:
        file.writelines(" ".join(words) + "\n" for words in sentences)
    options += ["--text", text, "--arpa", written]
    done = subprocess.run([program, "--discount_fallback", *map(str, options)], capture_output=True)
    if b"No space left on device" in done.stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(written))
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").splitlines()[-3:])
        raise RunFailedError(f"{program} failed ({reason}). Without it, nlo uses its own estimator.")
    # KenLM refuses the back-off of -inf that lmplz writes when a discount is exactly 0.
    with naming(arpa), written.open("rb") as source, arpa.open("wb") as target:
        while block := source.read(_BLOCK_BYTES) + source.readline():
            target.write(block.replace(b"\t-inf\n", b"\t-99\n"))
    written.unlink()


class _KenLM:
    def __init__(self, arpa: Path) -> None:
        import kenlm

        config = kenlm.Config()
        config.show_progress = False
        config.arpa_complain = kenlm.ARPALoadComplain.NONE
        self._model = kenlm.Model(str(arpa), config)

    def log10_probability(self, sentences: Sequence[Words]) -> float:
        return float(sum(self._model.score(" ".join(words)) for words in sentences))
