"""What training would see of a corpus, from one pass over it or over a sample."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.personal.values import Replacement, count_replaced, replace_in_rows
from nlo_core.corpus.reading.doubts import count_spellings
from nlo_core.corpus.reading.reading import Reading
from nlo_core.corpus.reading.source import DROPPED, Source
from nlo_core.corpus.splits import too_long_rows
from nlo_core.settings.run import CorpusSettings
from nlo_core.settings.seeds import choose

WHOLE_BYTES, WHOLE_SENTENCES = 64_000_000, 1_000_000
"""A corpus past either is sampled."""
SAMPLE_FILES, SAMPLE_SENTENCES = 500, 200_000
_EXAMPLES = 5


def training_rows(source: Source, settings: CorpusSettings) -> Iterator[tuple[Reading, pa.Table, list[Replacement]]]:
    """Yield each batch of a whole corpus as training sees it, with its file's reading and with what was replaced."""
    seen = 0
    for reading in source.begin():
        for batch in source.checked(reading):
            yield reading, *_as_trained(reading, batch, seen, settings)
            seen += len(batch)
    if not seen:
        raise source.empty_error()
    source.require_columns()


def _as_trained(
    reading: Reading, batch: pa.Table, first_id: int, settings: CorpusSettings
) -> tuple[pa.Table, list[Replacement]]:
    """The rows that are not too long, with invented values. Those are training's own, since the rows have its ids."""
    too_long = too_long_rows(batch, settings)
    reading.dropped["too_long"] += int(too_long.sum())
    kept = batch.append_column("id", pa.array(first_id + np.arange(len(batch)))).filter(~too_long)
    return replace_in_rows(kept) if settings.personal == "replace" else (kept, [])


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
    replacements, spellings = list[Replacement](), Counter[str]()
    for reading in readings:
        before, last = len(hashes), min(seen + quota, WHOLE_SENTENCES)
        for whole in source.checked(reading):
            batch, changes = _as_trained(reading, whole[: last - seen], seen, settings)
            replacements += changes
            spellings += count_spellings(batch["text"])
            lengths.update(pc.add(pc.count_substring(batch["text"], " "), 1).to_pylist())
            labels.update(batch["label"].drop_null().to_pylist())
            for row, text in enumerate(batch["text"].to_pylist()):
                hashes.append(hash(text.lower().replace(" ", "")))
                if len(hashes) & (len(hashes) - 1) == 0 or len(hashes) <= _EXAMPLES:  # ever further apart
                    examples += batch.slice(row, 1).select(["text", "label", "given"]).to_pylist()
            if len(whole) > last - seen:
                sampled, seen = True, last
                break
            seen += len(whole)
        counts = {"rows": reading.rows, "sentences": len(hashes) - before}
        files.append({"file": reading.file.shown, "format": reading.format, "columns": reading.columns} | counts)
    if not seen:
        raise source.empty_error()
    source.require_columns()
    source.warn_of_mixed_spellings(spellings, len(hashes))
    return {
        "sentences": len(hashes),
        "sampled": sampled,
        "bytes": size,
        "rows": sum(reading.rows for reading in readings),
        "dropped": {reason: source.dropped[reason] for reason in DROPPED if reason != "held_out"},
        "duplicates": len(hashes) - len(np.unique(np.frombuffer(hashes, np.int64))),
        "replaced": count_replaced(replacements),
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
