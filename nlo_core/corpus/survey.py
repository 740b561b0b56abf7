"""One streaming pass over a corpus, before any work starts: is it usable, how large is it, what is its hash?"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading.doubts import count_spellings
from nlo_core.corpus.reading.labels import TypedLabel
from nlo_core.corpus.reading.source import DEMO, Source
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.shards import LARGEST_VALUE
from nlo_core.corpus.splits import too_long_rows
from nlo_core.corpus.text_arrays import identities
from nlo_core.errors import NloError
from nlo_core.settings.run import CorpusSettings
from nlo_core.storage.memo import memoised

MIN_SENTENCES = 200


@dataclass(frozen=True)
class Corpus:
    """The text to be split by hash, and the files that bring a split of their own."""

    text: Source
    valid: Source | None = None
    reference: Source | None = None
    vectors: Vectors | None = None
    """Vectors that the user brings: a row for each sentence of the corpus, then of the validation and reference files.
    """

    def with_splits(self) -> Iterator[tuple[Source, str | None]]:
        yield self.text, None
        if self.valid:
            yield self.valid, "valid"
        if self.reference:
            yield self.reference, "reference"


@dataclass(frozen=True)
class Survey:
    digest: str
    """A hash of the cleaned sentences, which is the same for any name, encoding, compression or line ending."""
    sentences: int
    """The number of sentences that are to be split by hash."""
    empty: int
    names: list[str]
    synthetic: bool
    skipped: dict[str, int] = field(default_factory=dict)
    """What reading left out besides the empty, by reason."""
    labels: list[str] = field(default_factory=list)
    """The labels of the sentences that are to be split, if there are two or more."""
    unlabelled: int = 0
    paired: bool = False
    """Whether every sentence has a given one."""
    ordered: bool = False
    """Whether some sentence follows another in a document."""
    keeps_unlabelled: bool = False
    """Whether rows with no label train the encoder and the decoder, while the others teach the prior their labels."""
    typed_labels: dict[str, TypedLabel] = field(default_factory=dict)
    """Each of `labels`, which are in lower case, as the user's files have it."""
    column_names: dict[str, str] = field(default_factory=dict)
    """What the user's table calls its columns `text` and `label`, in its own order."""

    @property
    def labelled(self) -> bool:
        return bool(self.labels) and (self.keeps_unlabelled or not self.unlabelled)

    @property
    def dropped(self) -> dict[str, int]:
        return {"empty": self.empty} | self.skipped


def survey(corpus: Corpus, settings: CorpusSettings) -> Survey:
    """Large files are read only if they have changed since they were last surveyed."""
    if settings.limit is not None and settings.limit < MIN_SENTENCES:
        raise NloError(f"--limit {settings.limit} is too small: training needs {MIN_SENTENCES} sentences.")
    sources = {split or "text": source for source, split in corpus.with_splits()}
    for source in sources.values():
        source.require_files()

    def read() -> dict[str, Any]:
        surveyed = _survey(corpus, settings)
        return {"survey": asdict(surveyed), "warnings": [each.warnings for each in sources.values()]}

    files = [file.location for source in sources.values() for file in source.files]
    asked = [(split, own.addresses, own.options, [file.shown for file in own.files]) for split, own in sources.items()]
    found = memoised(files, (asked, settings.max_words, settings.max_characters), read)
    for source, warnings in zip(sources.values(), found["warnings"], strict=True):
        for topic, text in warnings.items():
            source.warn(topic, text)
    surveyed = Survey(**found["survey"])
    if corpus.vectors is not None:
        _check_vectors(corpus.vectors, surveyed.paired)
    return surveyed


def _survey(corpus: Corpus, settings: CorpusSettings) -> Survey:
    digest, sentences, dropped = TextDigest(), 0, Counter[str]()
    usable, ordered, spellings = set[int](), False, Counter[str]()
    labels, paired = Counter[str | None](), bool(corpus.text.options.given_column)
    for source, split in corpus.with_splits():
        for file, batch in source.batches():
            if paired and batch["given"].null_count:
                raise NloError(f"{file.shown} is not a table, so it has no column for --given-column.")
            digest.add(batch, split)
            if split:
                continue
            ordered |= bool(pc.max(batch["position"]).as_py())
            sentences += len(batch)
            spellings += count_spellings(batch["text"])
            labels.update({each["values"]: each["counts"] for each in batch["label"].value_counts().to_pylist()})
            if len(usable) < MIN_SENTENCES:
                fitting = batch["text"].filter(~too_long_rows(batch, settings))
                usable.update(identities(fitting.combine_chunks()).tolist())
        dropped += source.dropped
    corpus.text.require_columns()
    corpus.text.warn_of_mixed_spellings(spellings, sentences)
    if len(usable) < MIN_SENTENCES:
        raise NloError(
            f"The corpus is too small: of its {sentences:,} sentences, {len(usable)} are distinct and within "
            f"corpus.max_words ({settings.max_words}) and corpus.max_characters ({settings.max_characters}). "
            f"Training needs at least {MIN_SENTENCES}, and does better with thousands."
        )
    synthetic = set(corpus.text.addresses) == {DEMO}
    empty = dropped.pop("empty", 0)
    found = sorted(label for label, count in labels.items() if label and count)
    if corpus.text.options.keep_unlabelled and (paired or len(found) < 2):
        raise NloError("--keep-unlabelled needs a --label-column with two labels or more, and no --given-column.")
    keeps = corpus.text.options.keep_unlabelled and bool(labels[None])
    return Survey(
        digest.result(keeps),
        sentences,
        empty,
        corpus.text.names,
        synthetic,
        skipped={reason: count for reason, count in dropped.items() if count},
        labels=found if len(found) > 1 else [],
        unlabelled=labels[None],
        paired=paired,
        ordered=ordered,
        keeps_unlabelled=keeps,
        typed_labels={label: typed for label, typed in corpus.text.typed_labels().items() if label in found},
        column_names=corpus.text.column_names(),
    )


class TextDigest:
    """The hash that `Survey.digest` holds, taken a batch at a time."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._split: str | None = None

    def add(self, batch: pa.Table, split: str | None) -> None:
        """`split` names the split that the batch's file brings, if it brings one."""
        if split != self._split:
            self._hash.update(f"\0{split}\0".encode())
            self._split = split
        self._hash.update(_hashed_bytes(batch))

    def result(self, keeps_unlabelled: bool) -> str:
        whole = self._hash.copy()
        if keeps_unlabelled:
            whole.update(b"\0unlabelled\0")
        return whole.hexdigest()


def _hashed_bytes(batch: pa.Table) -> pa.Buffer:
    """A line for each row: its text and label, then its given sentence and position if it has either.

    Every stage's key rests on these bytes, so they never change.
    """
    join, fields = pc.binary_join_element_wise, [batch["text"], "\t", batch["label"].fill_null("")]
    if min(batch["given"].null_count, batch["position"].null_count) < len(batch):
        extras = join("", batch["given"].fill_null(""), batch["position"].cast(pa.string()).fill_null("None"), "\t")
        fields.append(pc.if_else(pc.or_(batch["given"].is_valid(), batch["position"].is_valid()), extras, ""))
    lines = join(*fields, "\n", "").combine_chunks()
    return pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines), "")[0].as_buffer()


def _check_vectors(vectors: Vectors, paired: bool) -> None:
    if paired:
        raise NloError("--given-column needs an encoder for the given sentences, so it does not go with --vectors.")
    if vectors.facts.largest > LARGEST_VALUE:
        raise NloError(f"{vectors.name} has values beyond {LARGEST_VALUE:,.0f}, which cannot be stored. Scale it down.")
