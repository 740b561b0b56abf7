import os

import numpy as np
import pytest
from harness import build_through, builder_for, demo_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import NloError
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.corpus.splits import SPLITS, Splitter
from nlo_core.corpus.text import identity
from nlo_core.pipeline.stages import corpus as corpus_stage
from nlo_core.settings.run import CorpusSettings


def prepared(file, cache, changes=None, **own_splits):
    plan = build_through(builder_for(file, cache, changes, **own_splits), "corpus")
    folder = plan.corpus.folder
    rows = [row for name in shard_names(folder, *SPLITS) for row in read_shard(folder / name).to_pylist()]
    return plan, sorted(rows, key=lambda row: row["id"])


def texts(rows, split):
    return {row["text"] for row in rows if row["split"] == split}


def test_every_line_is_kept_or_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_stage, "SHARD_ROWS", 300)
    lines = list(dict.fromkeys(demo_lines(1000)))
    kept = [*lines, *(line.upper().replace(".", " .") for line in lines[:100]), "a " * 49 + "a"]
    file = write_lines(tmp_path / "c.txt", [*kept, "", "  ", "a " * 51, "x" * 1001, ""])
    plan, rows = prepared(file, tmp_path, {"corpus.personal": "keep"})
    summary = plan.corpus.summary()
    assert [row["text"] for row in rows] == kept
    assert (plan.survey.empty, summary["dropped"]["too_long"], summary["duplicates"]) == (3, 2, 100)
    assert [row["split"] for row in rows[:100]] == [row["split"] for row in rows[len(lines) : -1]]
    shares = [summary["sentences"][split] / len(kept) for split in SPLITS]
    assert shares == pytest.approx([0.5, 0.05, 0.45], abs=0.04)


def test_the_split_depends_on_neither_seed_nor_order(corpus, tmp_path):
    backwards = write_lines(tmp_path / "b.txt", corpus.read_text().splitlines()[::-1])
    _, first = prepared(corpus, tmp_path)
    _, second = prepared(backwards, tmp_path, {"seed": 5})
    assert all(texts(first, split) == texts(second, split) for split in SPLITS)


def test_a_corpus_may_bring_its_own_splits(corpus, tmp_path):
    lines = corpus.read_text().splitlines()
    reference = [*lines[:30], "long " * 60 + "one"]
    files = {"valid": lines[25:50], "reference": reference}
    own = {split: write_lines(tmp_path / f"{split}.txt", content) for split, content in files.items()}
    plan, rows = prepared(corpus, tmp_path, **own)
    assert texts(rows, "reference") == set(reference)
    assert texts(rows, "valid") == set(lines[30:50]) - set(reference)
    assert texts(rows, "train") == set(lines) - set(lines[:50])
    assert plan.corpus.summary()["dropped"]["held_out"] >= 55


def test_the_sample_of_a_limit_and_its_split_have_a_seed_of_their_own(corpus, tmp_path):
    seeds = [{}, {"seed": 1}, {"corpus.seed": 1}]
    samples = [prepared(corpus, tmp_path / str(n), {"corpus.limit": 300} | seed)[1] for n, seed in enumerate(seeds)]
    assert len(samples[0]) == 300
    assert samples[0] == samples[1] != samples[2]


def test_a_split_with_nothing_in_it_is_refused(corpus, tmp_path):
    with pytest.raises(NloError, match="0 for validation"):
        prepared(corpus, tmp_path, {"corpus.valid_share": 1e-9})


def test_what_is_held_out_of_a_large_corpus_is_capped():
    splitter = Splitter.of(CorpusSettings(max_valid=100, max_reference=1000), 20_000, {})
    splits = splitter.split(np.array([identity(str(number)) for number in range(20_000)], np.uint64)).tolist()
    assert (splits.count("valid"), splits.count("reference")) == pytest.approx((100, 1000), rel=0.25)


@given(st.integers(0, 2**64 - 1), st.floats(0, 0.45), st.floats(0, 0.45))
def test_resizing_the_validation_split_leaves_the_reference_alone(position, before, after):
    in_reference = [Splitter(share, 0.45).split(np.uint64(position)) == "reference" for share in (before, after)]
    assert in_reference[0] == in_reference[1]


def test_a_large_corpus_that_changes_with_the_same_size_and_time_is_another_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.storage.memo.LEAST_BYTES", 0)
    file = write_lines(tmp_path / "c.txt", demo_lines(300))
    before, status = prepared(file, tmp_path / "cache")[0], file.stat()
    file.write_text(file.read_text().replace("The", "One"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    plan, rows = prepared(file, tmp_path / "cache")
    assert plan.corpus.key != before.corpus.key
    assert not any("The" in row["text"] for row in rows)


def test_a_corpus_that_changes_during_the_command_is_not_stored_as_the_earlier_text(tmp_path):
    builder = builder_for(file := write_lines(tmp_path / "c.txt", demo_lines(300)), tmp_path / "cache")
    write_lines(file, demo_lines(300, seed=1))
    with pytest.raises(NloError, match="has changed since this command began"):
        build_through(builder, "corpus")
    assert not builder.plan.corpus.intact()
