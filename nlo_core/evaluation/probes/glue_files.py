"""GLUE's tasks (Wang et al. 2019), and their TSV files as released: unquoted, and each with a layout of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError
from nlo_core.settings.seeds import choose
from nlo_core.storage.location import Location

_BINARY, _TWO_WAY, _THREE_WAY = ("0", "1"), ("not_entailment", "entailment"), ("contradiction", "neutral", "entailment")
_PAIR = ("sentence1", "sentence2")
CATEGORIES = ("Lexical Semantics", "Predicate-Argument Structure", "Logic", "Knowledge")
_MOST_BROKEN = 0.001
"""QQP, as released, has a few rows that a line break cuts in two."""


@dataclass(frozen=True)
class Task:
    name: str
    texts: tuple[str, ...]
    target: str
    classes: tuple[str, ...]
    """The task's labels, or none if its answer is a score. Of two, F1 is for the second."""
    metrics: tuple[str, ...] = ("accuracy",)
    dev_files: tuple[str, ...] = ("dev",)
    header: tuple[str, ...] = ()
    """The column names, for a file that has no header."""


TASKS = (
    Task("CoLA", ("sentence",), "label", _BINARY, ("matthews",), header=("source", "label", "mark", "sentence")),
    Task("SST-2", ("sentence",), "label", _BINARY),
    Task("MRPC", ("#1 String", "#2 String"), "Quality", _BINARY, ("accuracy", "f1")),
    Task("STS-B", _PAIR, "score", (), ("pearson", "spearman")),
    Task("QQP", ("question1", "question2"), "is_duplicate", _BINARY, ("accuracy", "f1")),
    Task("MNLI", _PAIR, "gold_label", _THREE_WAY, dev_files=("dev_matched", "dev_mismatched")),
    Task("QNLI", ("question", "sentence"), "label", _TWO_WAY),
    Task("RTE", _PAIR, "label", _TWO_WAY),
    Task("WNLI", _PAIR, "label", _BINARY),
)
DIAGNOSTIC = Task("diagnostic", ("Premise", "Hypothesis"), "Label", _THREE_WAY, ("matthews",))


class Example(NamedTuple):
    texts: tuple[str, ...]
    target: float
    """A score, or a class's number."""
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    task: Task
    train: list[Example]
    dev: dict[str, list[Example]]
    """The development sets, by the name of their row in the results. MNLI's include the diagnostic set."""
    skipped: int


def read_glue(folder: Location, wanted: Sequence[str], max_rows: int) -> list[Dataset]:
    """`folder` holds a folder for each task, or is one. Training keeps a seeded sample of `max_rows`."""
    if not folder.is_folder():
        raise NloError(f"There is no folder at {folder}.")
    names = ", ".join(task.name for task in TASKS)
    if unknown := [name for name in wanted if _plain(name) not in {_plain(task.name) for task in TASKS}]:
        raise NloError(f"GLUE has no task {unknown[0]!r}. Choose from {names}.")
    folders = {_plain(each.name): each for each in [folder, *folder.children()] if each.is_folder()}
    chosen = [task for task in TASKS if _plain(task.name) in (map(_plain, wanted) if wanted else folders)]
    if missing := [task.name for task in chosen if _plain(task.name) not in folders] or [names] * (not chosen):
        raise NloError(f"{folder} has no folder for {missing[0]}. It should hold GLUE's, such as SST-2/train.tsv.")
    diagnostic = [each / "diagnostic-full.tsv" for each in (folder / "diagnostic", folder)]
    found = next(filter(Location.is_file, diagnostic), None)
    return [_dataset(task, folders[_plain(task.name)], found, max_rows) for task in chosen]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _dataset(task: Task, folder: Location, diagnostic: Location | None, max_rows: int) -> Dataset:
    files = {"train": (task, folder / "train.tsv")}
    files |= {f"{task.name}{name[3:].replace('_', '-')}": (task, folder / f"{name}.tsv") for name in task.dev_files}
    if diagnostic and task.name == "MNLI":
        files[DIAGNOSTIC.name] = DIAGNOSTIC, diagnostic
    read = {name: _examples(*how) for name, how in files.items()}
    skipped, dev = sum(count for _, count in read.values()), {name: rows for name, (rows, _) in read.items()}
    everything = dev.pop("train")
    train = [everything[row] for row in choose(len(everything), max_rows, 0, "glue")]
    if len({example.target for example in train}) < 2:
        raise NloError(f"The {len(train):,} training rows of {task.name} all have one {task.target}.")
    return Dataset(task, train, dev, skipped)


def _examples(task: Task, location: Location) -> tuple[list[Example], int]:
    if not location.is_file():
        raise NloError(f"{task.name} needs {location}.")
    file = File(location, str(location), location.size())
    rows = _rows(file)
    header = [name.lower() for name in task.header or next(rows, (0, []))[1]]
    if missing := [name for name in (*task.texts, task.target) if name.lower() not in header]:
        raise NloError(
            f"The first line of {location} lacks {task.name}'s column {missing[0]!r}. Columns need tabs between them."
        )
    examples, broken = [], []
    for number, cells in rows:
        if len(cells) != len(header) and any(cells[len(header) :] or [True]):
            broken.append(number)
            continue
        row = dict(zip(header, cells, strict=False))
        if (value := row[task.target.lower()].lower()) != "-":  # MNLI's mark for no consensus
            categories = tuple(name for name in CATEGORIES if row.get(name.lower()))
            texts = tuple(row[name.lower()] for name in task.texts)
            examples.append(Example(texts, _target(task, value, file, number), categories))
    if len(broken) > _MOST_BROKEN * len(examples):
        raise file.error(f"Line {broken[0]:,}", f"does not have {task.name}'s {len(header)} columns")
    if not examples:
        raise NloError(f"{location} has no rows.")
    return examples, len(broken)


def _rows(file: File) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(file.lines(), 1):
        if any(cells := [clean(cell) for cell in line.split("\t")]):
            yield number, cells


def _target(task: Task, value: str, file: File, number: int) -> float:
    try:
        if math.isfinite(target := task.classes.index(value) if task.classes else float(value)):
            return target
    except ValueError:
        pass
    wanted = f"one of {', '.join(task.classes)}" if task.classes else "a number"
    raise file.error(f"Line {number:,}", f"has the {task.target} {value!r}, which is not {wanted}")
