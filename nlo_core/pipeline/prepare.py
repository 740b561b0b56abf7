"""Preparing: sentences into split shards, then the tokeniser and token shards."""

import math
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.shards import (
    ROWS,
    UNLABELLED,
    read_shard,
    shard_names,
    training_sentences,
    write_shard,
)
from nlo_core.corpus.splits import SPLITS, Splitter, too_long_rows
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.text_arrays import identities
from nlo_core.corpus.tokenisers import TOKENISERS, Tokeniser, load_tokeniser
from nlo_core.errors import NloError
from nlo_core.settings.run import CorpusSettings
from nlo_core.settings.seeds import choose
from nlo_core.storage.location import Location

if TYPE_CHECKING:  # these import torch, which the tasks of these stages would otherwise wait for
    from nlo_core.pipeline.plan import Plan
    from nlo_core.pipeline.runner import Runner
    from nlo_core.training.component import Summary

SHARD_ROWS = 16_384
_MIN_TRAIN = 50
_UNSPLIT = ""
_COUNTED = 2_000_000
"""Past this many sentences, duplicates are estimated from an even sample of the hashes, so that memory stays flat."""


def build_corpus(plan: "Plan", corpus: Corpus, runner: "Runner") -> "Summary":
    """This process streams the files into raw shards, so only it needs to see them. Tasks split the shards."""
    folder, settings = plan.corpus.folder, plan.settings.corpus
    brought: dict[str, list[np.ndarray]] = {}
    names = []
    for number, rows in enumerate(_in_shards(_rows(plan, corpus, brought))):
        names.append(f"{number:05}.parquet")
        ids = pa.array(number * SHARD_ROWS + np.arange(len(rows)))
        write_shard(folder / "raw" / names[-1], rows.add_column(0, ROWS.field("id"), ids))

    sentences = min(plan.survey.sentences, settings.limit or plan.survey.sentences)
    splitter, stride = Splitter.of(settings, sentences, brought), math.ceil(sentences / _COUNTED)
    held_out = {split: np.unique(np.concatenate(each)) for split, each in brought.items() if settings.drop_overlap}
    scored = np.empty(0, np.uint64)
    if plan.survey.paired and plan.settings.text_version > 1 and settings.drop_overlap:
        scored = np.concatenate([scored, *runner.map(partial(reference_identities, folder, splitter), names)])
    results = runner.map(
        partial(split_shard, folder, settings, splitter, held_out, scored, plan.survey.keeps_unlabelled, stride), names
    )
    (folder / "raw").delete()

    counts = sum((counts for counts, _, _ in results), Counter[str]())
    labels = sum((labels for _, labels, _ in results), Counter[str]()) if plan.survey.labelled else {}
    distinct = stride * len(np.unique(np.concatenate([hashes for _, _, hashes in results])))
    if counts["train"] < _MIN_TRAIN or not counts["valid"] or not counts["reference"]:
        raise NloError(
            f"The corpus is too small for its split: {counts['train']} training sentences ({_MIN_TRAIN} are "
            f"needed), {counts['valid']} for validation and {counts['reference']} for reference. Add text, or "
            "change corpus.valid_share and corpus.reference_share."
        )
    return {
        "sentences": {split: counts[split] for split in SPLITS},
        "dropped": {"too_long": counts["too_long"], "held_out": counts["held_out"]},
        "duplicates": max(0, sum(counts[split] for split in SPLITS) - distinct),
        "labels": dict(sorted(labels.items())),
    } | ({"duplicates_estimated": True} if stride > 1 else {})


def _rows(plan: "Plan", corpus: Corpus, brought: dict[str, list[np.ndarray]]) -> Iterator[pa.Table]:
    """The corpus's sentences, or a seeded `limit` of them, with every column of `ROWS` but `id`.

    The hashes of those with a split of their own go into `brought`.
    """
    chosen = limited(plan) if plan.settings.corpus.limit else None
    seen, last_document = 0, -1
    for source, split in corpus.with_splits():
        for file, batch in source.batches():
            documents = last_document + np.cumsum(batch["position"].fill_null(-1).to_numpy() == 0)
            last_document = documents[-1]
            columns = {name: batch[name] for name in batch.column_names} | {
                "split": pa.repeat(split or _UNSPLIT, len(batch)),
                "source": pa.repeat(file.shown.rpartition("/")[2], len(batch)),
                "document": pa.array(documents, mask=batch["position"].is_null().to_numpy()),
            }
            rows = pa.table(columns, schema=ROWS.remove(0))
            if split:
                brought.setdefault(split, []).append(identities(batch["text"].combine_chunks()))
            elif chosen is not None:
                rows = rows.take(chosen[slice(*np.searchsorted(chosen, [seen, seen + len(batch)]))] - seen)
            seen += len(batch)
            yield rows


def _in_shards(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, rows = [], 0
    for table in filter(len, tables):
        waiting.append(table)
        rows += len(table)
        while rows >= SHARD_ROWS:
            joined = pa.concat_tables(waiting)
            yield joined[:SHARD_ROWS]
            waiting, rows = [joined[SHARD_ROWS:]], rows - SHARD_ROWS
    if rows:
        yield pa.concat_tables(waiting)


def limited(plan: "Plan") -> np.ndarray:
    """The positions in the corpus of the sentences that `corpus.limit` keeps."""
    total = plan.survey.sentences
    return choose(total, plan.settings.corpus.limit or total, plan.settings.seed, "limit")


def reference_identities(folder: Location, splitter: Splitter, name: str) -> np.ndarray:
    table = read_shard(folder / "raw" / name, ["text", "split"])
    hashes = identities(table["text"].combine_chunks())
    return hashes[_splits(table, splitter, hashes) == "reference"]


def _splits(table: pa.Table, splitter: Splitter, hashes: np.ndarray) -> np.ndarray:
    brought = table["split"].to_numpy()
    return np.where(brought == _UNSPLIT, splitter.split(hashes), brought)


def split_shard(
    folder: Location,
    settings: CorpusSettings,
    splitter: Splitter,
    held_out: dict[str, np.ndarray],
    scored: np.ndarray,
    by_label: bool,
    stride: int,
    name: str,
) -> tuple[Counter[str], Counter[str], np.ndarray]:
    """Returns the rows in each split or dropped for each reason, the training labels' counts, and some hashes.

    Those are the kept sentences' hashes that `stride` divides.
    A training pair is dropped if its given sentence is among `scored`, the hashes of the reference's sentences.
    """
    table = read_shard(folder / "raw" / name)
    hashes, brought = identities(table["text"].combine_chunks()), table["split"].to_numpy()
    held = {split: np.isin(hashes, held_out.get(split, hashes[:0])) for split in ("valid", "reference")}
    outcomes = _splits(table, splitter, hashes)
    if len(scored):
        outcomes[(outcomes == "train") & np.isin(identities(table["given"].combine_chunks()), scored)] = "held_out"
    outcomes[held["reference"] | ((brought == _UNSPLIT) & held["valid"])] = "held_out"
    outcomes[too_long_rows(table, settings)] = "too_long"
    outcomes[brought == "reference"] = "reference"
    table = table.set_column(ROWS.get_field_index("split"), ROWS.field("split"), pa.array(outcomes, pa.string()))
    apart = table["label"].is_null().to_numpy() & by_label
    for split in SPLITS:
        for own, rows in ((name, ~apart), (name.replace(".parquet", UNLABELLED), apart)):
            if (chosen := rows & (outcomes == split)).any():
                write_shard(folder / split / own, table.filter(chosen))
    labels = Counter(table["label"].filter(outcomes == "train").drop_null().to_pylist())
    kept = hashes[pc.is_in(table["split"], pa.array(SPLITS)).to_numpy()]
    return Counter(outcomes.tolist()), labels, kept[kept % np.uint64(stride) == 0]


def build_tokens(plan: "Plan", runner: "Runner") -> "Summary":
    settings = plan.settings.tokeniser
    tokeniser = TOKENISERS[settings.kind].fit(training_sentences(plan.corpus.folder, settings.sample), settings)
    tokeniser.save(plan.tokens.part)
    names = shard_names(plan.corpus.folder, "train", "valid")
    longest = runner.map(
        partial(tokenise_shard, plan.corpus.folder, plan.tokens.part, uuid.uuid4().hex, plan.tokens.folder), names
    )
    longest_trained = max(length for name, length in zip(names, longest, strict=True) if name.startswith("train"))
    return {"vocabulary": tokeniser.size, "longest": longest_trained}


def tokenise_shard(corpus: Location, tokeniser: Location, fit: str, folder: Location, name: str) -> int:
    """Returns the most tokens in a sentence."""
    rows = read_shard(corpus / name, ["id", "text", "given"])
    encode = _kept_tokeniser(tokeniser, fit).encode_column
    sides = {"tokens": encode(rows["text"].combine_chunks())}
    if not rows["given"].null_count:
        sides["given_tokens"] = encode(rows["given"].combine_chunks())
    write_shard(folder / name, pa.table({"id": rows["id"]} | sides))
    return max(int(pc.max(pc.list_value_length(side)).as_py()) for side in sides.values())


_kept: dict[str, Tokeniser] = {}


def _kept_tokeniser(part: Location, fit: str) -> Tokeniser:
    """A process loads it once for each `fit`. The library never frees the words that a loaded copy has cached."""
    if fit not in _kept:
        _kept.clear()
        _kept[fit] = load_tokeniser(part)
    return _kept[fit]
