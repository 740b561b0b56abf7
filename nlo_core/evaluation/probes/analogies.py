"""Word analogies by vector offset (Mikolov et al. 2013): a is to b as c is to the word nearest b - a + c."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.text import clean
from nlo_core.encoders.words import WordVectors
from nlo_core.errors import NloError
from nlo_core.storage.location import Location

Sections = dict[str, list[list[str]]]

_SCORES_AT_ONCE = 2**24


def read_analogies(location: Location) -> Sections:
    """Four words a line. A line `: name` starts a section, as in Google's file; MSR's has none."""
    if not location.is_file():
        raise NloError(f"There is no file of analogies at {location}.")
    file, section = File(location, str(location), location.size()), "unnamed"
    sections: Sections = {}
    for number, line in enumerate(map(clean, file.lines()), 1):
        if line.startswith(":"):
            section = line[1:].strip()
        elif len(words := line.lower().split()) == 4:
            sections.setdefault(section, []).append(words)
        elif words:
            raise file.error(
                f"Line {number:,}", f"has {len(words)} words, and a question has 4: a is to b as c is to d"
            )
    if not sections:
        raise NloError(f"{location} has no questions.")
    return sections


def score_analogies(words: WordVectors, sections: Sections) -> dict[str, Any]:
    """Case is ignored, and a, b and c cannot be the answer. Accuracy is over questions whose words are all known."""
    unit = words.vectors / np.linalg.norm(words.vectors, axis=1, keepdims=True).clip(min=1e-12)
    spelling = np.array([words.rows[word.lower()] for word in words.words])  # the row that stands for each
    rows = []
    for section, questions in sections.items():
        known = [[words.rows[word] for word in each] for each in questions if all(word in words.rows for word in each)]
        rows.append(_row(section, len(questions), len(known), _correct(unit, spelling, known)))
    total = _row("all", *(sum(row[key] for row in rows) for key in ("questions", "covered", "correct")))
    return {"vocabulary": len(words.rows), "rows": [*rows, total] if list(sections) != ["unnamed"] else [total]}


def _correct(unit: np.ndarray, spelling: np.ndarray, questions: Sequence[list[int]]) -> int:
    size, correct = max(1, _SCORES_AT_ONCE // len(unit)), 0
    for start in range(0, len(questions), size):
        a, b, c, d = np.array(questions[start : start + size]).T
        scores = (unit[b] - unit[a] + unit[c]) @ unit.T
        for asked in (a, b, c):
            scores[spelling == asked[:, None]] = -np.inf
        correct += int((spelling[scores.argmax(1)] == d).sum())
    return correct


def _row(section: str, questions: int, covered: int, correct: int) -> dict[str, Any]:
    counts = {"section": section, "questions": questions, "covered": covered, "correct": correct}
    return counts | {"coverage": covered / questions, "accuracy": correct / covered if covered else None}
