"""Preparing: sentences into split shards, then the tokeniser and token shards."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import (
    ROWS,
    UNLABELLED,
    read_shard,
    shard_names,
    token_column,
    training_sentences,
    write_shard,
)
from nlo_core.corpus.splits import SPLITS, Splitter, too_long
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.text import identity
from nlo_core.corpus.tokenisers import TOKENISERS, load_tokeniser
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

_Row = tuple[str, str, str, int | None, int | None, str | None, str | None]
"""The columns of `ROWS` after `id`."""


def build_corpus(plan: "Plan", corpus: Corpus, runner: "Runner") -> "Summary":
    """This process streams the files into raw shards, so only it needs to see them. Tasks split the shards."""
    folder, settings = plan.corpus.folder, plan.settings.corpus
    brought: dict[str, set[int]] = {}
    rows = _rows(plan, corpus, brought)
    names = []
    for number, chunk in enumerate(iter(lambda: list(itertools.islice(rows, SHARD_ROWS)), [])):
        ids = range(number * SHARD_ROWS, number * SHARD_ROWS + len(chunk))
        names.append(f"{number:05}.parquet")
        table = pa.table([list(column) for column in (ids, *zip(*chunk, strict=True))], schema=ROWS)
        write_shard(folder / "raw" / names[-1], table)

    sentences = min(plan.survey.sentences, settings.limit or plan.survey.sentences)
    splitter = Splitter.of(settings, sentences, brought)
    held_out = {split: np.array(sorted(identities), np.uint64) for split, identities in brought.items()}
    held_out = held_out if settings.drop_overlap else {}
    scored = np.empty(0, np.uint64)
    if plan.survey.paired and plan.settings.text_version > 1 and settings.drop_overlap:
        scored = np.concatenate([scored, *runner.map(partial(reference_identities, folder, splitter), names)])
    results = runner.map(
        partial(split_shard, folder, settings, splitter, held_out, scored, plan.survey.keeps_unlabelled), names
    )
    (folder / "raw").delete()

    counts = sum((counts for counts, _, _ in results), Counter[str]())
    labels = sum((labels for _, labels, _ in results), Counter[str]()) if plan.survey.labelled else {}
    distinct = len(np.unique(np.concatenate([identities for _, _, identities in results])))
    if counts["train"] < _MIN_TRAIN or not counts["valid"] or not counts["reference"]:
        raise NloError(
            f"The corpus is too small for its split: {counts['train']} training sentences ({_MIN_TRAIN} are "
            f"needed), {counts['valid']} for validation and {counts['reference']} for reference. Add text, or "
            "change corpus.valid_share and corpus.reference_share."
        )
    return {
        "sentences": {split: counts[split] for split in SPLITS},
        "dropped": {"too_long": counts["too_long"], "held_out": counts["held_out"]},
        "duplicates": sum(counts[split] for split in SPLITS) - distinct,
        "labels": dict(sorted(labels.items())),
    }


def _rows(plan: "Plan", corpus: Corpus, brought: dict[str, set[int]]) -> Iterator[_Row]:
    """The corpus's sentences, or a seeded `limit` of them. Notes in `brought` those with a split of their own."""
    chosen = set(limited(plan).tolist()) if plan.settings.corpus.limit else None
    number, documents = itertools.count(), -1
    for source, split in corpus.with_splits():
        for file, (text, label, given, _), position in source.positioned():
            documents += position == 0
            if split:
                brought.setdefault(split, set()).add(identity(text))
            elif chosen is not None and next(number) not in chosen:
                continue
            document = None if position is None else documents
            yield text, split or _UNSPLIT, file.shown.rpartition("/")[2], document, position, label, given


def limited(plan: "Plan") -> np.ndarray:
    """The positions in the corpus of the sentences that `corpus.limit` keeps."""
    total = plan.survey.sentences
    return choose(total, plan.settings.corpus.limit or total, plan.settings.seed, "limit")


def reference_identities(folder: Location, splitter: Splitter, name: str) -> np.ndarray:
    rows = (
        (identity(row["text"]), row["split"])
        for row in read_shard(folder / "raw" / name, ["text", "split"]).to_pylist()
    )
    return np.array([own for own, split in rows if (split or splitter.split(own)) == "reference"], np.uint64)


def split_shard(
    folder: Location,
    settings: CorpusSettings,
    splitter: Splitter,
    held_out: dict[str, np.ndarray],
    scored: np.ndarray,
    by_label: bool,
    name: str,
) -> tuple[Counter[str], Counter[str], np.ndarray]:
    """Returns the rows in each split or dropped for each reason, the training labels' counts, and the kept hashes.

    A training pair is dropped if its given sentence is among `scored`, the hashes of the reference's sentences.
    """
    table = read_shard(folder / "raw" / name)
    texts, givens = table["text"].to_pylist(), table["given"].to_pylist()
    identities = np.array([identity(text) for text in texts], np.uint64)
    held = {split: np.isin(identities, held_out.get(split, identities[:0])) for split in ("valid", "reference")}

    leaks = np.isin(np.array([identity(given) if len(scored) else 0 for given in givens], np.uint64), scored)

    def outcome(row: int, split: str) -> str:
        if split == "reference":
            return split
        if too_long(texts[row], settings, givens[row]):
            return "too_long"
        if held["reference"][row] or (split == _UNSPLIT and held["valid"][row]):
            return "held_out"
        split = split or splitter.split(int(identities[row]))
        return "held_out" if split == "train" and leaks[row] else split

    outcomes = np.array([outcome(row, split) for row, split in enumerate(table["split"].to_pylist())])
    table = table.set_column(ROWS.get_field_index("split"), ROWS.field("split"), pa.array(outcomes))
    apart = table["label"].is_null().to_numpy() & by_label
    for split in SPLITS:
        for own, rows in ((name, ~apart), (name.replace(".parquet", UNLABELLED), apart)):
            if (chosen := rows & (outcomes == split)).any():
                write_shard(folder / split / own, table.filter(chosen))
    labels = Counter(table["label"].filter(outcomes == "train").drop_null().to_pylist())
    return Counter(outcomes.tolist()), labels, identities[np.isin(outcomes, SPLITS)]


def build_tokens(plan: "Plan", runner: "Runner") -> "Summary":
    settings = plan.settings.tokeniser
    tokeniser = TOKENISERS[settings.kind].fit(training_sentences(plan.corpus.folder, settings.sample), settings)
    tokeniser.save(plan.tokens.part)
    names = shard_names(plan.corpus.folder, "train", "valid")
    longest = runner.map(partial(tokenise_shard, plan.corpus.folder, plan.tokens.part, plan.tokens.folder), names)
    longest_trained = max(length for name, length in zip(names, longest, strict=True) if name.startswith("train"))
    return {"vocabulary": tokeniser.size, "longest": longest_trained}


def tokenise_shard(corpus: Location, tokeniser: Location, folder: Location, name: str) -> int:
    """Returns the most tokens in a sentence."""
    rows, encode = read_shard(corpus / name, ["id", "text", "given"]), load_tokeniser(tokeniser).encode
    sides = {"tokens": encode(rows["text"].to_pylist())}
    if not rows["given"].null_count:
        sides["given_tokens"] = encode(rows["given"].to_pylist())
    write_shard(folder / name, pa.table({"id": rows["id"]} | {side: token_column(ids) for side, ids in sides.items()}))
    return max(len(ids) for side in sides.values() for ids in side)
