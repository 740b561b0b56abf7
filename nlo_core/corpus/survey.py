"""One streaming pass over a corpus, before any work starts: is it usable, how large is it, what is its hash?"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from nlo_core.corpus.reading.source import DEMO, Source, describe_dropped
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.shards import LARGEST_VALUE
from nlo_core.corpus.splits import too_long
from nlo_core.corpus.text import identity
from nlo_core.errors import NloError
from nlo_core.settings.run import CorpusSettings

MIN_SENTENCES = 200


@dataclass(frozen=True)
class Corpus:
    """The text to be split by hash, and the files that bring a split of their own."""

    text: Source
    valid: Source | None = None
    reference: Source | None = None
    vectors: Vectors | None = None
    """Ready-made: a row for each sentence of the three, in that order."""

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
    labels: list[str] = field(default_factory=list)
    """Those of the sentences that are to be split, if there are two or more."""
    unlabelled: int = 0
    paired: bool = False
    """Whether every sentence has a given one."""
    ordered: bool = False
    """Whether some sentence follows another in a document."""
    keeps_unlabelled: bool = False
    """Whether rows with no label train the encoder and the decoder, while the others teach the prior their labels."""

    @property
    def labelled(self) -> bool:
        return bool(self.labels) and (self.keeps_unlabelled or not self.unlabelled)

    @property
    def dropped(self) -> dict[str, int]:
        return {"empty": self.empty} | self.skipped


def survey(corpus: Corpus, settings: CorpusSettings) -> Survey:
    digest, sentences, dropped = hashlib.sha256(), 0, Counter[str]()
    usable, rows, ordered = set[int](), 0, False
    labels, paired = Counter[str | None](), bool(corpus.text.options.given_column)
    for source, split in corpus.with_splits():
        source.require_files()
        if split:
            digest.update(f"\0{split}\0".encode())
        for file, (text, label, given, _), position in source.positioned():
            if paired and given is None:
                raise NloError(f"{file.shown} is not a table, so it has no column for --given-column.")
            extras = f"\t{given or ''}\t{position}" if given or position is not None else ""
            digest.update(f"{text}\t{label or ''}{extras}\n".encode())
            rows += 1
            ordered |= bool(position) and not split
            sentences += not split
            labels[label] += not split
            if not split and len(usable) < MIN_SENTENCES and not too_long(text, settings, given):
                usable.add(identity(text))
        dropped += source.dropped
    corpus.text.require_columns()
    if corpus.vectors is not None:
        _check_vectors(corpus.vectors, rows, dropped, paired)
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
    found = sorted(label for label, count in labels.items() if label and count)
    if corpus.text.options.keep_unlabelled and (paired or len(found) < 2):
        raise NloError("--keep-unlabelled needs a --label-column with two labels or more, and no --given-column.")
    if keeps := corpus.text.options.keep_unlabelled and bool(labels[None]):
        digest.update(b"\0unlabelled\0")
    described = (found if len(found) > 1 else [], labels[None], paired, ordered, keeps)
    return Survey(digest.hexdigest(), sentences, empty, corpus.text.names, synthetic, dict(dropped), *described)


def _check_vectors(vectors: Vectors, rows: int, dropped: Counter[str], paired: bool) -> None:
    if paired:
        raise NloError("--given-column needs an encoder for the given sentences, so it does not go with --vectors.")
    if len(vectors) != rows:
        left_out = f", after leaving out {describe_dropped(dropped.items())}" * bool(dropped.total())
        raise NloError(
            f"{vectors.name} has {len(vectors):,} rows, and there are {rows:,} sentences{left_out}. It needs a row for "
            "each sentence that is read, in order: the corpus's, then those of --valid and of --reference."
        )
    if max(float(abs(block).max()) for block in vectors.blocks()) > LARGEST_VALUE:
        raise NloError(f"{vectors.name} has values beyond {LARGEST_VALUE:,.0f}, which cannot be stored. Scale it down.")
