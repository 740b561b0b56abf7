"""Counting filled sheets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from nlo_core.corpus.reading.delimited import read_delimited
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import key as plain
from nlo_core.errors import NloError
from nlo_core.evaluation.rating.sheet import QUESTIONS, Key, heading
from nlo_core.metrics.intervals import wilson

TIE = "no preference"
_ANSWERS = {"a": "A", "b": "B", "sentence a": "A", "sentence b": "B", "tie": "tie", "t": "tie", TIE: "tie"}


def tally(files: Sequence[File], key: Key, encoding: str) -> dict[str, Any]:
    """Answers to one item are not independent, so each item counts once, however many people rated it."""
    votes: dict[str, dict[str, list[str]]] = {question: defaultdict(list) for question in QUESTIONS}
    blank = 0
    for file in files:
        for item, question, answer in _answers(file, key, encoding):
            if answer:
                votes[question][item].append(TIE if answer == "tie" else key.systems[answer != key.items[item]])
            blank += not answer
    if not any(votes.values()):
        raise NloError("The sheets hold no answers. Fill in A, B or tie, and save them as CSV.")
    questions = {}
    for question, items in votes.items():
        choices = [*key.systems, TIE][: len(QUESTIONS[question])] if items else []
        shares = {choice: fmean(each.count(choice) / len(each) for each in items.values()) for choice in choices}
        questions[question] = {
            "items": len(items),
            "answers": sum(map(len, items.values())),
            "shares": shares,
            "intervals": {choice: wilson(share, len(items)) for choice, share in shares.items()},
        }
    return {"systems": key.systems, "sheets": len(files), "blank": blank, "questions": questions}


def _answers(file: File, key: Key, encoding: str) -> Iterator[tuple[str, str, str]]:
    """Item, question and answer, which is empty for a blank cell."""
    table = read_delimited(file, file.lines(encoding), ReadOptions(columns=("item",)))
    names, columns = [plain(name) for name in table.names], {}
    for name in ("item", *QUESTIONS):
        found = [each for each in names if each.partition("(")[0].strip() == name]
        if len(found) != 1:
            wanted = heading(name) if name in QUESTIONS else name
            raise NloError(
                f"{file.shown} needs one column {wanted!r}, and has {len(found)}. "
                f"Its columns are: {', '.join(each[:60] for each in table.names[:30])}."
            )
        columns[name] = found[0]
    seen = set()
    for line, row in table.rows(list(columns.values())):
        cells = {name: plain(str((row or {}).get(column, ""))) for name, column in columns.items()}
        if not any(cells.values()):
            continue
        place, item = f"Line {line:,}", cells.pop("item")
        if item not in key.items:
            raise file.error(place, f"has the item {item[:60]!r}, which the key lacks. Give the key of this sheet")
        if item in seen:
            raise file.error(place, f"repeats the item {item!r}. Keep each rater's answers in a file of their own")
        seen.add(item)
        for question, cell in cells.items():
            if cell and _ANSWERS.get(cell) not in QUESTIONS[question]:
                raise file.error(
                    place, f"has {cell[:60]!r} for {question}, which takes {', '.join(QUESTIONS[question])}"
                )
            yield item, question, _ANSWERS.get(cell, "")
