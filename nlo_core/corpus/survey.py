"""One streaming pass over a corpus, before any work starts: is it usable, how large is it, what is its hash?"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from nlo_core.config import CorpusSettings
from nlo_core.corpus.reading import DEMO, Source
from nlo_core.corpus.splits import too_long
from nlo_core.corpus.text import identity
from nlo_core.errors import NloError
from nlo_core.storage import Location

MIN_SENTENCES = 200


@dataclass(frozen=True)
class Corpus:
    """The sources to be split by hash, and the files that bring a split of their own."""

    sources: tuple[Source, ...]
    valid: Source | None = None
    reference: Source | None = None

    def with_splits(self) -> Iterator[tuple[Source, str | None]]:
        yield from ((source, None) for source in self.sources)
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


def survey(corpus: Corpus, settings: CorpusSettings) -> Survey:
    digest, sentences, empty = hashlib.sha256(), 0, 0
    usable: set[int] = set()
    for source, split in corpus.with_splits():
        found = 0
        if split:
            digest.update(f"\0{split}\0".encode())
        for text, label in source.records():
            if not text:
                empty += 1
                continue
            found += 1
            digest.update(f"{text}\t{label or ''}\n".encode())
            if not split and len(usable) < MIN_SENTENCES and not too_long(text, settings):
                usable.add(identity(text))
        if not found:
            raise source.empty_error()
        if source.address != DEMO and not Location.parse(source.address).is_file():
            raise NloError(f"{source.address} is a pipe, and training reads its corpus twice. Use a file.")
        sentences += 0 if split else found
    if len(usable) < MIN_SENTENCES:
        raise NloError(
            f"The corpus is too small: of its {sentences:,} lines, {len(usable)} are distinct sentences within "
            f"corpus.max_words ({settings.max_words}) and corpus.max_characters ({settings.max_characters}). "
            f"Training needs at least {MIN_SENTENCES}, one a line, and does better with thousands."
        )
    if settings.limit is not None and settings.limit < MIN_SENTENCES:
        raise NloError(f"--limit {settings.limit} is too small: training needs {MIN_SENTENCES} sentences.")
    names = [source.name for source in corpus.sources]
    synthetic = all(source.address == DEMO for source in corpus.sources)
    return Survey(digest.hexdigest(), sentences, empty, names, synthetic)
