"""The stage `corpus`: the user's sentences, as Parquet shards of the training, validation and reference splits.

Personal values are replaced here, so no later stage sees them. Its part is the filter for what the model writes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nlo_core.corpus.personal.output_filter import PART, OutputFilter
from nlo_core.corpus.personal.values import count_replaced, describe_replaced, replace_in_rows
from nlo_core.corpus.reading.source import describe_dropped
from nlo_core.corpus.shards import ROWS, UNLABELLED, in_shards, read_shard, write_shard
from nlo_core.corpus.splits import SPLITS, Splitter, too_long_rows
from nlo_core.corpus.survey import Corpus, TextDigest
from nlo_core.corpus.text_arrays import identities
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.pipeline.stage import Stage, StageKind, require_files
from nlo_core.settings.key import Key
from nlo_core.settings.run import CorpusSettings
from nlo_core.settings.seeds import choose
from nlo_core.storage import migrate
from nlo_core.storage.location import Location

if TYPE_CHECKING:  # these import torch, which this stage's tasks would otherwise wait for
    from nlo_core.pipeline.runner import Runner
    from nlo_core.pipeline.spec import RunSpec

SHARD_ROWS = 16_384
_MIN_TRAIN = 50
_UNSPLIT = ""
_COUNTED = 2_000_000
"""Past this many sentences, duplicates are estimated from an even sample of the hashes, so that memory stays flat."""


class CorpusStage(StageKind):
    name = "corpus"
    title = "Split the corpus"
    uses_pool = True
    part = PART

    def key(self, spec: "RunSpec") -> Key:
        return Key({"text": spec.survey.digest} | spec.settings.corpus.in_effect())

    def build(self, stage: Stage, runner: "Runner", corpus: Corpus | None) -> Summary:
        summary = _split(stage.spec, require_files(stage, corpus), stage.folder, runner)
        if (policy := stage.settings.corpus.personal) != "keep":
            OutputFilter.fit(stage.folder, invented_numbers=policy == "replace").save(stage.part)
        return summary

    def makes_part(self, stage: Stage) -> bool:
        """A run that keeps personal values has no filter. Nor has one whose corpus was split before there were any."""
        return stage.part.is_folder() if stage.intact() else stage.settings.corpus.personal != "keep"

    def notice(self, stage: Stage) -> str:
        summary = stage.summary()
        kept, dropped = summary["sentences"], stage.spec.survey.dropped | summary["dropped"]
        duplicates = f"{'about ' if 'duplicates_estimated' in summary else ''}{summary['duplicates']:,}"
        lines = [
            f"{kept['train']:,} sentences for training, {kept['valid']:,} for validation, {kept['reference']:,} for "
            f"reference (duplicates kept: {duplicates})",
            f"dropped {describe_dropped(dropped.items())}",
        ]
        if replaced := describe_replaced(migrate.replaced_values(summary)):
            lines.append(f"put invented values in place of {replaced} (`nlo inspect --changes` lists them)")
        return "\n  ".join(lines)


def _split(spec: "RunSpec", corpus: Corpus, folder: Location, runner: "Runner") -> Summary:
    """This process streams the files into raw shards, so only it needs to see them. Tasks split the shards."""
    settings = spec.settings.corpus
    brought: dict[str, list[np.ndarray]] = {}
    names = []
    for number, rows in enumerate(in_shards(_rows(spec, corpus, brought), SHARD_ROWS)):
        names.append(f"{number:05}.parquet")
        ids = pa.array(number * SHARD_ROWS + np.arange(len(rows)))
        write_shard(folder / "raw" / names[-1], rows.add_column(0, ROWS.field("id"), ids))

    sentences = min(spec.survey.sentences, settings.limit or spec.survey.sentences)
    splitter, stride = Splitter.of(settings, sentences, brought), math.ceil(sentences / _COUNTED)
    held_out = {split: np.unique(np.concatenate(each)) for split, each in brought.items() if settings.drop_overlap}
    scored = np.empty(0, np.uint64)
    if spec.survey.paired and settings.drop_overlap:
        scored = np.concatenate([scored, *runner.map(partial(reference_identities, folder, splitter), names)])
    results = runner.map(
        partial(split_shard, folder, settings, splitter, held_out, scored, spec.survey.keeps_unlabelled, stride), names
    )
    (folder / "raw").delete()

    counts = sum((counts for counts, _, _ in results), Counter[str]())
    labels = sum((labels for _, labels, _ in results), Counter[str]()) if spec.survey.labelled else {}
    distinct = stride * len(np.unique(np.concatenate([hashes for _, _, hashes in results])))
    if counts["train"] < _MIN_TRAIN or not counts["valid"] or not counts["reference"]:
        raise NloError(
            f"The corpus is too small for its split: {counts['train']} training sentences ({_MIN_TRAIN} are "
            f"needed), {counts['valid']} for validation and {counts['reference']} for reference. Add text, or "
            "change corpus.valid_share and corpus.reference_share."
        )
    return {
        "replaced": {kind: counts[f"replaced {kind}"] for kind in count_replaced([])},
        "sentences": {split: counts[split] for split in SPLITS},
        "dropped": {"too_long": counts["too_long"], "held_out": counts["held_out"]},
        "duplicates": max(0, sum(counts[split] for split in SPLITS) - distinct),
        "labels": dict(sorted(labels.items())),
    } | ({"duplicates_estimated": True} if stride > 1 else {})


def _rows(spec: "RunSpec", corpus: Corpus, brought: dict[str, list[np.ndarray]]) -> Iterator[pa.Table]:
    """The corpus's sentences, or a seeded `limit` of them, with every column of `ROWS` but `id`.

    The hashes of those with a split of their own go into `brought`.
    """
    chosen = limited(spec) if spec.settings.corpus.limit else None
    seen, last_document, digest = 0, -1, TextDigest()
    for source, split in corpus.with_splits():
        for file, batch in source.batches():
            digest.add(batch, split)
            documents = last_document + np.cumsum(batch["position"].fill_null(-1).to_numpy() == 0)
            last_document = documents[-1]
            columns = {name: batch[name] for name in batch.column_names if name in ROWS.names} | {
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
    # Other runs that share the cache would take these shards for those of the text that was surveyed.
    if digest.result(spec.survey.keeps_unlabelled) != spec.survey.digest:
        raise NloError(f"{corpus.text} has changed since this command began. Repeat the command.")


def limited(spec: "RunSpec") -> np.ndarray:
    """The positions in the corpus of the sentences that `corpus.limit` keeps."""
    total = spec.survey.sentences
    return choose(total, spec.settings.corpus.limit or total, spec.settings.corpus.seed, "limit")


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
    """Write one raw shard's rows into their splits, with their personal values replaced.

    It returns three things: counts of the rows in each split, of those dropped for each reason and of what was
    replaced; the counts of the training labels; and those hashes of the kept sentences that `stride` divides.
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
    counts, kept = Counter(outcomes.tolist()), np.isin(outcomes, SPLITS)
    table, outcomes, hashes = table.filter(kept), outcomes[kept], hashes[kept]
    if settings.personal == "replace":
        table, replacements = replace_in_rows(table)
        counts.update({f"replaced {kind}": count for kind, count in count_replaced(replacements).items()})
    apart = table["label"].is_null().to_numpy() & by_label
    for split in SPLITS:
        for file, rows in ((name, ~apart), (name.replace(".parquet", UNLABELLED), apart)):
            if (chosen := rows & (outcomes == split)).any():
                write_shard(folder / split / file, table.filter(chosen))
    labels = Counter(table["label"].filter(outcomes == "train").drop_null().to_pylist())
    return counts, labels, hashes[hashes % np.uint64(stride) == 0]
