"""A corpus as the user names it: any number of files, read as one stream of sentences."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus import demo
from nlo_core.corpus.reading import prose
from nlo_core.corpus.reading.addresses import find_files
from nlo_core.corpus.reading.doubts import doubt_about, kind_of, mixes_spellings, subword_mark
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.labels import MAX_LABELS, TypedLabel, file_labels, has_separator, is_joined
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.reading import Parsed, Reading, Record
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, ignore
from nlo_core.storage.location import Location

DEMO = "demo"
DROPPED = {
    "empty": "empty",
    "title": "titles or repeated headers",
    "markup": "lines of markup",
    "unlabelled": "with no label",
    "several_labels": "with several labels",
    "rejected": "that were rejected or skipped in labelling",
    "no_given": "with no given sentence",
    "too_long": "too long",
    "held_out": "that the held-out text has too",
}
"""Every reason for which a sentence is left out, and how it is put to the user."""

_PROSE_SAMPLE = 1000
_MOST_COMBINATIONS = 100 * MAX_LABELS
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


class _Demo(Reading):
    def _parse(self) -> Parsed:
        self.format = "built in, synthetic"
        for text, label in demo.corpus():
            self.rows += 1
            yield Record(text, None if self.options.label_column == "@none" else label)


class Source:
    """`listener` is told once of anything that the user should know, however often the corpus is read."""

    def __init__(self, *addresses: str, options: ReadOptions | None = None, listener: Listener = ignore) -> None:
        self.addresses, self.options, self._listener = addresses, options or ReadOptions(), listener
        self.skipped: list[str] = []
        """What its folders and archives hold besides its files."""
        self.readings: list[Reading] = []
        """The latest pass's reading of each file."""
        self._labels: set[str | None] = {None}
        self.warnings: dict[str, str] = {}
        """The warnings that the user has had so far, by topic."""
        self._kinds: dict[str, str] = {}

    def __str__(self) -> str:
        return ", ".join(self.addresses[:3]) + ", ..." * (len(self.addresses) > 3)

    @property
    def names(self) -> list[str]:
        """What reports call the addresses. A pattern keeps its folder, as in `books/*.txt`."""
        return [_short_name(address) for address in self.addresses]

    @property
    def dropped(self) -> Counter[str]:
        return sum((reading.dropped for reading in self.readings), Counter())

    @cached_property
    def files(self) -> list[File]:
        files, any_name = [], self.options.format is not None
        for address in self.addresses:
            files += [_DEMO_FILE] if address == DEMO else find_files(address, self.skipped.append, any_name)
        if self.skipped:
            more = f" and {len(self.skipped) - 5:,} more" * (len(self.skipped) > 5)
            self._listener(Notice(f"Not read as part of the corpus: {', '.join(self.skipped[:5])}{more}."))
        return files

    def begin(self) -> list[Reading]:
        """Begin a new pass over the files. Give each of its readings to `checked`."""
        labels = file_labels(self.files, self.options.label_column)
        self.readings = [
            (_Demo if file is _DEMO_FILE else Reading)(file, self.options, label)
            for file, label in zip(self.files, labels, strict=True)
        ]
        return self.readings

    def checked(self, reading: Reading) -> Iterator[pa.Table]:
        """The batches of one of this pass's readings. The user is warned of what may have been misread."""
        for number, batch in enumerate(self._without_joined_labels(reading)):
            if not number:
                self._warn_of_content(reading, batch["text"][:_PROSE_SAMPLE].to_pylist())
            self._labels.update(batch["label"].unique().to_pylist())
            if len(self._labels) > MAX_LABELS + 1:
                raise NloError(
                    f"With {reading.file.shown}, the corpus is over the limit of {MAX_LABELS:,} labels. Check "
                    "that --label-column names a column of classes."
                )
            yield batch
        for warning in reading.warnings:
            self.warn("table", warning)

    def _without_joined_labels(self, reading: Reading) -> Iterator[pa.Table]:
        """The file's batches, without the rows whose label is several labels with a separator between them.

        Only the labels of the whole file show whether `a#b` is one, so a file that has such a cell is read twice.
        """
        known: set[str] | None = None
        for batch in reading.batches():
            found = {label for label in batch["label"].unique().to_pylist() if label and has_separator(label)}
            if found and reading.columns.get("label"):
                known = self._plain_labels(reading) if known is None else known
                joined = [label for label in found if is_joined(label, known | reading.typed_labels.keys())]
                several = pc.is_in(batch["label"], pa.array(joined, pa.string()))
                if self.options.keep_unlabelled:
                    batch = batch.set_column(1, "label", pc.if_else(several, None, batch["label"]))
                else:
                    reading.dropped["several_labels"] += pc.sum(several).as_py()
                    batch = batch.filter(pc.invert(several))
            if len(batch):
                yield batch

    def _plain_labels(self, reading: Reading) -> set[str]:
        if not reading.file.location.is_file():  # a pipe cannot be read twice
            return set()
        again = Reading(reading.file, self.options)
        for _ in again.batches():
            if len(again.typed_labels) > _MOST_COMBINATIONS:
                break
        return set(again.typed_labels)

    def typed_labels(self) -> dict[str, TypedLabel]:
        """After a pass: each label in the spelling that the files most often have.

        A file that has no types, such as a CSV file, is taken to have numbers if every label is a whole number.
        """
        counts: dict[str, Counter[TypedLabel]] = {}
        for reading in self.readings:
            for label, spellings in reading.typed_labels.items():
                counts.setdefault(label, Counter()).update(spellings)
        typed = {label: spellings.most_common(1)[0][0] for label, spellings in counts.items()}
        if not any(each.has_types for each in self.readings) and all(map(_INTEGER.fullmatch, typed)):
            return {label: int(label) for label in typed}
        return typed

    def column_names(self) -> dict[str, str]:
        """After a pass: what the first table calls its `text` and its `label`, in its own order, if it names them."""
        columns = next((each.columns for each in self.readings if each.columns and "no header" not in each.format), {})
        roles = {columns[role][0]: role for role in ("text", "label") if len(columns.get(role, [])) == 1}
        return {roles[name]: name for name in columns.get("found", []) if name in roles and not name.isdecimal()}

    def _warn_of_content(self, reading: Reading, texts: list[str]) -> None:
        shown = reading.file.shown
        if not self.options.prose and "prose" not in self.warnings and prose.looks_like_prose(texts):
            advice = "Add --prose to cut it into sentences; without it, each line or cell is taken for one."
            self.warn("prose", f"{shown} looks like running prose. {advice}")
        if doubt := doubt_about(texts):
            advice = "That is read as part of the sentence. If it is not, save the file as CSV or TSV with a header."
            self.warn("lines", f"The sentences of {shown} {doubt}. {advice}")
        if mark := subword_mark(texts):
            advice = "They are read as words. Join them with the tokeniser that made them."
            self.warn("subwords", f"The sentences of {shown} are cut into subword pieces, marked with {mark}. {advice}")
        if kind := kind_of(reading.file, texts):
            self._kinds.setdefault(kind, shown)
        languages = sum(kind.startswith("sentences in") for kind in self._kinds)
        if languages > 1 or len({kind.split()[0] for kind in self._kinds}) > 1:
            held = ", and ".join(f"{name} holds {kind}" for kind, name in self._kinds.items())
            self.warn(
                "kinds", f"The files differ in kind: {held}. All are read as sentences, so name only those you mean."
            )

    def warn_of_mixed_spellings(self, counts: Counter[str], sentences: int) -> None:
        """`counts` are those of `doubts.count_spellings`, over the `sentences` that a model is to learn."""
        if mixes_spellings(counts, sentences):
            self.warn(
                "spellings",
                f"{self} mixes two spellings: {counts['tokenised']:,} sentences have the marks of a tokeniser, as in "
                f"`did n't`, and {counts['ordinary']:,} have ordinary ones, as in `didn't`. A model learns both, and "
                "writes both. Train on one kind, or tokenise all of the text alike.",
            )

    def warn(self, topic: str, text: str) -> None:
        if topic not in self.warnings:
            self.warnings[topic] = text
            self._listener(Notice(text, warning=True))

    def batches(self) -> Iterator[tuple[File, pa.Table]]:
        """Tables of `reading.BATCH`, each with its file. A corpus with none is an error."""
        empty = True
        for reading in self.begin():
            for batch in self.checked(reading):
                empty = False
                yield reading.file, batch
        if empty:
            raise self.empty_error()

    def sentences(self) -> Iterator[str]:
        return (text for texts in self.arrays() for text in texts.to_pylist())

    def arrays(self) -> Iterator[pa.Array]:
        """Yield the sentences as Arrow arrays, for commands that have no other place to say what was left out."""
        for _, batch in self.batches():
            yield batch["text"].combine_chunks()
        self.tell_dropped()

    def tell_dropped(self) -> None:
        """After a pass: tell the user what was left out. A text file's blank lines do not count."""
        lost = self.dropped - Counter(empty=sum(each.dropped["empty"] for each in self.readings if not each.columns))
        if lost.total():
            self._listener(Notice(f"Left out of {self}: {describe_dropped(lost.items())}."))

    def require_columns(self) -> None:
        """After a pass: refuse options for tables that some file has had no use for."""
        plain = [each for each in self.readings if each.rows and not each.columns and each.file is not _DEMO_FILE]
        wanted = self.options.given_column or (not self.options.keep_unlabelled and self.options.label_in_table)
        if not wanted and not any(reading.columns for reading in self.readings):
            wanted = next(iter(self.options.columns), None)
        for option, mark in (("role", "turns by"), ("split", "split '|sheet '")):
            if getattr(self.options, option) and not any(re.search(mark, each.format) for each in self.readings):
                raise NloError(f"{self} has no {option}s to choose from. Leave --{option} out.")
        if plain and wanted:
            raise NloError(
                f"{plain[0].file.shown} is read as {plain[0].format}, which has no column {wanted!r}. Name a table "
                ".csv or .tsv, give --format csv, or leave the option out."
            )

    def require_files(self) -> None:
        for file in self.files:
            if file is not _DEMO_FILE and not file.location.is_file():
                raise NloError(f"{file.shown} is a pipe, and training reads its corpus twice. Use a file.")

    def empty_error(self) -> NloError:
        if set(self.dropped) - {"empty"}:
            return NloError(f"{self} has no usable sentence: {describe_dropped(self.dropped.items())}.")
        return NloError(f"{self} is empty. It should hold one sentence a line, or a table of them.")


_DEMO_FILE = File(Location.parse(DEMO), DEMO, 0)


def describe_dropped(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {DROPPED[reason]}" for reason, count in counts if count) or "nothing"


def _short_name(address: str) -> str:
    parts = PurePosixPath(address).parts
    first_pattern = next((at for at, part in enumerate(parts) if set(part) & set("*?[")), None)
    kept = parts[-1:] if first_pattern is None else parts[max(0, first_pattern - 1) :]
    return str(PurePosixPath(*kept)) if kept else address
