"""The stage `corpus`: the user's sentences, as Parquet shards of the training, validation and reference splits."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.personal.census import Census, describe_personal
from nlo_core.corpus.reading.source import describe_dropped
from nlo_core.corpus.shards import ROWS, UNLABELLED, in_shards, read_shard, shard_names, write_shard
from nlo_core.corpus.splits import SPLITS, Splitter, too_long_rows
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.text_arrays import identities
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.pipeline.stage import Stage, StageKind, require_files
from nlo_core.settings.key import Key
from nlo_core.settings.run import CorpusSettings
from nlo_core.settings.seeds import choose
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

    def key(self, spec: "RunSpec") -> Key:
        settings = spec.settings
        seed = {"seed": settings.seed} if settings.corpus.limit else {}
        # Whether values are withheld or kept matters only to what is written later, and not to the shards.
        personal = {"corpus.personal": settings.corpus.personal == "replace"}
        return Key({"text": spec.survey.digest} | settings.corpus.in_effect() | seed | personal)

    def build(self, stage: Stage, runner: "Runner", corpus: Corpus | None) -> Summary:
        return _split(stage.spec, require_files(stage, corpus), stage.folder, runner)

    def notice(self, stage: Stage) -> str:
        summary = stage.summary()
        personal = summary.get("personal", {})
        kept, dropped = summary["sentences"], stage.spec.survey.dropped | summary["dropped"]
        return (
            f"{kept['train']:,} sentences for training, {kept['valid']:,} for validation, {kept['reference']:,} for "
            f"reference (duplicates kept: {'about ' * ('duplicates_estimated' in summary)}{summary['duplicates']:,})\n"
            f"  dropped {describe_dropped(dropped.items())}"
        ) + f"\n  put invented values in place of {describe_personal(personal)} (see --keep-personal)" * bool(personal)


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
        "personal": _replace_personal(folder, runner) if settings.personal == "replace" else {},
        "sentences": {split: counts[split] for split in SPLITS},
        "dropped": {"too_long": counts["too_long"], "held_out": counts["held_out"]},
        "duplicates": max(0, sum(counts[split] for split in SPLITS) - distinct),
        "labels": dict(sorted(labels.items())),
    } | ({"duplicates_estimated": True} if stride > 1 else {})


def _replace_personal(folder: Location, runner: "Runner") -> dict[str, int]:
    """Rewrite the training shards, so that nothing which learns from them can repeat a personal value.

    Returns how many values of each kind were replaced.
    """
    shards = [folder / name for name in shard_names(folder, "train")]
    census = Census.of(shards, runner.map)
    counts = sum(runner.map(partial(replace_in_shard, census, folder / "replaced"), shards), Counter[str]())
    # A task may run twice, so none writes over the shard that it reads.
    (folder / "replaced").copy_folder_to(folder / "train")
    (folder / "replaced").delete()
    return dict(sorted(counts.items()))


def replace_in_shard(census: Census, into: Location, shard: Location) -> Counter[str]:
    table, counts = read_shard(shard), Counter[str]()
    for column in ("text", "given"):
        texts = table[column].to_pylist()
        for place, row_id in enumerate(table["id"].to_pylist()):
            if texts[place]:
                texts[place], kinds = census.replaced(texts[place], row_id)
                counts.update(kinds)
        table = table.set_column(ROWS.get_field_index(column), ROWS.field(column), pa.array(texts, pa.string()))
    if counts:
        write_shard(into / shard.name, table)
    return counts


def _rows(spec: "RunSpec", corpus: Corpus, brought: dict[str, list[np.ndarray]]) -> Iterator[pa.Table]:
    """The corpus's sentences, or a seeded `limit` of them, with every column of `ROWS` but `id`.

    The hashes of those with a split of their own go into `brought`.
    """
    chosen = limited(spec) if spec.settings.corpus.limit else None
    seen, last_document = 0, -1
    for source, split in corpus.with_splits():
        for file, batch in source.batches():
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


def limited(spec: "RunSpec") -> np.ndarray:
    """The positions in the corpus of the sentences that `corpus.limit` keeps."""
    total = spec.survey.sentences
    return choose(total, spec.settings.corpus.limit or total, spec.settings.seed, "limit")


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
