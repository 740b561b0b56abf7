"""One streaming pass over a corpus, before any work starts: is it usable, how large is it, what is its hash?"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from nlo_core.config import CorpusSettings
from nlo_core.corpus.splits import too_long
from nlo_core.corpus.text import identity
from nlo_core.errors import NloError
from nlo_core.reading.source import DEMO, Source

MIN_SENTENCES = 200


@dataclass(frozen=True)
class Corpus:
    """The text to be split by hash, and the files that bring a split of their own."""

    text: Source
    valid: Source | None = None
    reference: Source | None = None

    def with_splits(self) -> Iterator[tuple[Source, str | None]]:
        yield self.text, None
        if self.valid:
            yield self.valid, "valid"
        if self.reference:
            yield self.reference, "reference"


@dataclass(frozen=True)
class Survey:
    digest: str
    """Of the cleaned sentences, so the same for any name, encoding, compression or line ending."""
    sentences: int
    """Those that are to be split by hash."""
    empty: int
    names: list[str]
    synthetic: bool
    skipped: dict[str, int] = field(default_factory=dict)
    """What reading left out besides the empty, by reason."""

    @property
    def dropped(self) -> dict[str, int]:
        return {"empty": self.empty} | self.skipped


def survey(corpus: Corpus, settings: CorpusSettings) -> Survey:
    digest, sentences, dropped = hashlib.sha256(), 0, Counter[str]()
    usable: set[int] = set()
    for source, split in corpus.with_splits():
        source.require_files()
        if split:
            digest.update(f"\0{split}\0".encode())
        for _, (text, label, given, _), position in source.positioned():
            extras = f"\t{given or ''}\t{position}" if given or position is not None else ""
            digest.update(f"{text}\t{label or ''}{extras}\n".encode())
            sentences += not split
            if not split and len(usable) < MIN_SENTENCES and not too_long(text, settings):
                usable.add(identity(text))
        dropped += source.dropped
    corpus.text.require_columns()
    if len(usable) < MIN_SENTENCES:
        raise NloError(
            f"The corpus is too small: of its {sentences:,} sentences, {len(usable)} are distinct and within "
            f"corpus.max_words ({settings.max_words}) and corpus.max_characters ({settings.max_characters}). "
            f"Training needs at least {MIN_SENTENCES}, and does better with thousands."
        )
    if settings.limit is not None and settings.limit < MIN_SENTENCES:
        raise NloError(f"--limit {settings.limit} is too small: training needs {MIN_SENTENCES} sentences.")
    synthetic = set(corpus.text.addresses) == {DEMO}
    empty = dropped.pop("empty", 0)
    return Survey(digest.hexdigest(), sentences, empty, corpus.text.names, synthetic, dict(dropped))
