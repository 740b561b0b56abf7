"""Which of a file's vectors belongs to each sentence: by its text, else by its id, else by its position."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nlo_core.corpus.reading.columns import id_columns
from nlo_core.corpus.reading.markup import line_without_leftovers
from nlo_core.corpus.reading.source import Source, describe_dropped
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.text import wording
from nlo_core.errors import NloError

NO_VECTOR = -1
_NUMBERED_ID = re.compile(r"(\D*)(\d{1,12})")


class Pairing(NamedTuple):
    rows: np.ndarray
    """For each sentence, the row of its vector, or `NO_VECTOR`."""
    by: str
    """What showed which vector is whose: `text`, `id` or `position`."""


@dataclass
class _Sentences:
    """What pairing needs to know of the sentences, in the order in which they are read."""

    count: int = 0
    texts: list[str] = field(default_factory=list)
    ids: dict[str, list[str]] = field(default_factory=dict)
    lines: list[np.ndarray] = field(default_factory=list)
    """Each sentence's line or row, counted through all the files. Empty if a row can hold several sentences."""
    line_count: int = 0
    dropped: Counter[str] = field(default_factory=Counter)


def pair(vectors: Vectors, sources: Sequence[Source], *, will_be_checked: bool = False) -> Pairing:
    """Ids that say nothing of the order are passed over only if an encoder will check the pairs afterwards."""
    companions = vectors.companions
    sentences = _read(sources, keep_texts=bool(companions.texts), keep_ids=bool(companions.ids))
    columns = [[*map(line_without_leftovers, column)] for column in companions.texts.values()]
    for same in (str, wording):
        if (rows := _best_match([sentences.texts], columns, same)) is not None and (same is wording or rows.min() >= 0):
            return Pairing(rows, "text")
    distinct = {name: ids for name, ids in companions.ids.items() if len(set(ids)) == len(ids)}
    if (rows := _best_match(list(sentences.ids.values()), list(distinct.values()), str)) is not None:
        return Pairing(rows, "id")
    if companions.texts and not will_be_checked:
        raise NloError(
            f"The texts in {vectors.name} are not those of {sources[0]}, so no vector can be paired with a sentence. "
            "Give the file that these vectors were made from. A file that has both can be given alone."
        )
    numbers = next((own for ids in distinct.values() if (own := _numbers(ids, companions.failed)) is not None), None)
    if numbers is None and companions.ids and not will_be_checked and (distinct or companions.failed):
        name, ids = next(iter((distinct or companions.ids).items()))
        raise NloError(
            f"The vectors in {vectors.name} have ids, such as {ids[0][:40]!r} in {name!r}, and {sources[0]} lacks "
            "them. Add a column `id` to the sentences. If both are in the same order, save the vectors as .npy."
        )
    count = len(vectors) + companions.failed
    row_at = np.full(count, NO_VECTOR)
    row_at[np.arange(len(vectors)) if numbers is None else numbers] = np.arange(len(vectors))
    return Pairing(row_at[_positions(sentences, count, vectors.name)], "position" if numbers is None else "id")


def vector_for_each(vectors: Vectors, sources: Sequence[Source]) -> Vectors:
    """A vector for every sentence, in the sentences' order."""
    rows = pair(vectors, sources).rows
    if len(lacking := np.flatnonzero(rows == NO_VECTOR)):
        texts = _read(sources, keep_texts=True, keep_ids=False).texts
        raise NloError(
            f"{vectors.name} has no vector for {len(lacking):,} of the {len(rows):,} sentences, such as "
            f"{texts[lacking[0]][:80]!r}. Add their vectors, or leave those sentences out."
        )
    return vectors.take(rows)


def _read(sources: Sequence[Source], keep_texts: bool, keep_ids: bool) -> _Sentences:
    found, aligned = _Sentences(), True
    for source in (Source(*each.addresses, options=replace(each.options, trace=keep_ids)) for each in sources):
        for reading in source.begin():
            last = -1
            for batch in source.checked(reading):
                found.texts += batch["text"].to_pylist() if keep_texts else []
                for at, trace in enumerate(batch["trace"].to_pylist() if keep_ids else []):
                    cells = json.loads(trace or "{}")
                    for name in id_columns(cells):
                        column = found.ids.setdefault(name, [])
                        column += [""] * (found.count + at - len(column)) + [str(cells[name])]
                found.count += len(batch)
                found.lines.append(found.line_count + batch["row"].to_numpy())
                last = batch["row"][-1].as_py()
            found.line_count += last + 1
            aligned &= reading.one_sentence_a_row
        found.dropped += source.dropped
    for column in found.ids.values():
        column += [""] * (found.count - len(column))
    return found if aligned else replace(found, lines=[])


def _best_match(
    wanted: Sequence[list[str]], held: Sequence[list[str]], same: Callable[[str], object]
) -> np.ndarray | None:
    """The rows by which one of the `held` columns matches the most of a `wanted` one. `None` if none matches half.

    Where a value occurs several times, its first occurrence gets its first row, and so on.
    """
    best, most = None, 0
    for column in held:
        rows: dict[object, list[int]] = {}
        for row, value in enumerate(column):
            rows.setdefault(same(value), []).append(row)
        for values in wanted:
            used, matched = Counter[object](), []
            for form in map(same, values):
                own = rows.get(form, [NO_VECTOR]) if form != "" else [NO_VECTOR]
                matched.append(own[min(used[form], len(own) - 1)])
                used[form] += 1
            count = len(matched) - matched.count(NO_VECTOR)
            if count > most and 2 * count >= min(len(values), len(column)):
                best, most = np.array(matched), count
    return best


def _numbers(ids: list[str], failed: int) -> np.ndarray | None:
    """The positions that ids such as `row-0` or `doc1` stand for, if they number the rows from 0 or from 1."""
    matches = [match for each in ids if (match := _NUMBERED_ID.fullmatch(each))]
    if len(matches) < len(ids) or len({match[1] for match in matches}) > 1:
        return None
    numbers = np.array([int(match[2]) for match in matches])
    firsts = [first for first in (0, 1) if numbers.min() >= first and numbers.max() - first < len(ids) + failed]
    # If the first or the last row failed, the numbers may fit both ways.
    return numbers - firsts[0] if len(firsts) == 1 and len(set(numbers)) == len(ids) else None


def _positions(sentences: _Sentences, count: int, name: str) -> np.ndarray:
    """The file has a row for each sentence, or else one for each line, whether or not that line has a sentence."""
    if count == sentences.count:
        return np.arange(count)
    if sentences.lines and sentences.line_count <= count <= sentences.count + sentences.dropped.total():
        return np.concatenate(sentences.lines)
    left_out = f", after leaving out {describe_dropped(sentences.dropped.items())}" * bool(sentences.dropped.total())
    raise NloError(
        f"{name} has {count:,} rows, and there are {sentences.count:,} sentences{left_out}. It needs a row for each "
        "sentence or for each line, in the order in which the files are given."
    )
