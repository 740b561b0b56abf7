"""What training would see of a corpus, from one pass over it or over a sample."""

import itertools
from array import array
from collections import Counter
from typing import Any

import numpy as np

from nlo_core.corpus.reading.source import DROPPED, Source
from nlo_core.corpus.splits import too_long
from nlo_core.settings.run import CorpusSettings
from nlo_core.settings.seeds import choose

WHOLE_BYTES, WHOLE_SENTENCES = 64_000_000, 1_000_000
"""A corpus past either is sampled."""
SAMPLE_FILES, SAMPLE_SENTENCES = 500, 200_000
_EXAMPLES = 5


def inspect(source: Source, settings: CorpusSettings) -> dict[str, Any]:
    """A sample is the first sentences of each file, or of a seeded choice of the files."""
    readings = source.begin()
    size, quota = sum(reading.file.size for reading in readings), WHOLE_SENTENCES
    if size > WHOLE_BYTES:
        readings = [readings[at] for at in choose(len(readings), SAMPLE_FILES, 0, "files")]
        quota = SAMPLE_SENTENCES // len(readings)
    sampled, seen = len(readings) < len(source.readings), 0
    lengths, labels, hashes = Counter[int](), Counter[str](), array("q")
    files, examples = [], list[dict[str, str | None]]()
    for reading in readings:
        records, before = source.read(reading), len(hashes)
        for text, label, given, _ in itertools.islice(records, min(quota, WHOLE_SENTENCES - seen)):
            seen += 1
            if too_long(text, settings, given):
                reading.dropped["too_long"] += 1
                continue
            lengths[text.count(" ") + 1] += 1
            labels[label or ""] += 1
            hashes.append(hash(text.lower().replace(" ", "")))
            if len(hashes) & (len(hashes) - 1) == 0 or len(hashes) <= _EXAMPLES:  # ever further apart
                examples.append({"text": text, "label": label, "given": given})
        sampled |= next(records, None) is not None
        counts = {"rows": reading.rows, "sentences": len(hashes) - before}
        files.append({"file": reading.file.shown, "format": reading.format, "columns": reading.columns} | counts)
    if not seen:
        raise source.empty_error()
    source.require_columns()
    del labels[""]
    return {
        "sentences": len(hashes),
        "sampled": sampled,
        "bytes": size,
        "rows": sum(reading.rows for reading in readings),
        "dropped": {reason: source.dropped[reason] for reason in DROPPED if reason != "held_out"},
        "duplicates": len(hashes) - len(np.unique(np.frombuffer(hashes, np.int64))),
        "words": _describe_lengths(lengths),
        "labels": dict(labels.most_common()),
        "examples": [
            examples[at] for at in np.unique(np.linspace(0, len(examples) - 1, _EXAMPLES, dtype=int)) if examples
        ],
        "files": files,
        "skipped": source.skipped,
    }


def _describe_lengths(lengths: Counter[int]) -> dict[str, float]:
    if not lengths:
        return {}
    words = np.repeat(list(lengths), list(lengths.values()))
    least, median, high, most = np.percentile(words, [0, 50, 95, 100], method="lower").tolist()
    return {
        "total": int(words.sum()),
        "mean": float(words.mean()),
        "min": least,
        "median": median,
        "p95": high,
        "max": most,
    }
