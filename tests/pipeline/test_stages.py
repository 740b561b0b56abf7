"""What is reused, and what is made again."""

import shutil
from pathlib import Path

import pytest
from harness import build_through, builder_for, write_lines

from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.decoders import DECODERS
from nlo_core.events import Started
from nlo_core.pipeline.pieces import PieceFiles
from nlo_core.pipeline.stages import corpus as corpus_stage
from nlo_core.pipeline.stages.moments import TransformStage
from nlo_core.settings.key import Key

AFTER_VECTORS = {"transform", "decoder", "gan", "gaussian", "evaluation"}
AFTER_TOKENS = {"encoder", "vectors"} | AFTER_VECTORS


def keys(file, cache, changes=None):
    plan = builder_for(file, cache, changes).plan
    return {(stage.name, stage.key) for stage in [*plan.training_stages(), plan.evaluation]}


def built(file, cache):
    events = []
    plan = build_through(builder_for(file, cache, listener=events.append), "evaluation")
    return {name for name, stage in plan.stages.items() if Started(stage.kind.title, name) in events}


@pytest.mark.parametrize(
    ("changes", "remade"),
    [
        ({"compute.workers": 4, "compute.device": "cpu", "compute.checkpoint_seconds": 1}, set()),
        ({"evaluation.samples": 7}, {"evaluation"}),
        ({"gan.penalty": 3}, {"gan", "evaluation"}),
        ({"decoder.noise": 0.3}, {"decoder", "evaluation"}),
        ({"decoder.steps": 3}, {"decoder", "evaluation"}),
        ({"vectors.standardise": False}, AFTER_VECTORS),
        ({"decoder.hidden": 9}, AFTER_TOKENS),
        ({"seed": 1}, AFTER_TOKENS),
        ({"tokeniser.kind": "word"}, {"tokens"} | AFTER_TOKENS),
        ({"corpus.max_words": 12}, {"corpus", "tokens", "constraints"} | AFTER_TOKENS),
    ],
)
def test_a_setting_changes_only_the_stages_that_depend_on_it(corpus, tmp_path, changes, remade):
    assert {name for name, _ in keys(corpus, tmp_path, changes) - keys(corpus, tmp_path)} == remade


def test_keys_follow_the_text_and_not_the_file(corpus, tmp_path):
    (windows := tmp_path / "other name.txt").write_bytes(b"\xef\xbb\xbf" + corpus.read_bytes().replace(b"\n", b"\r\n"))
    edited = write_lines(tmp_path / "corpus.txt", [*corpus.read_text().splitlines()[:-1], "Another ending."])
    assert keys(windows, tmp_path / "elsewhere") == keys(corpus, tmp_path)
    assert not keys(edited, tmp_path) & keys(corpus, tmp_path)


def test_a_stage_that_lost_a_file_is_made_again_alone(corpus, run):
    assert built(corpus, run / "stages") == set()
    next((run / "stages").glob("vectors-*/train/*.parquet")).unlink()
    assert built(corpus, run / "stages") == {"vectors"}


def test_nothing_is_reused_from_an_input_that_came_out_differently(corpus, run):
    encoder = builder_for(corpus, run / "stages").plan.encoder
    other = build_through(builder_for(corpus, run / "stages", {"seed": 1}), "encoder").encoder
    shutil.copytree(other.part.path, encoder.part.path, dirs_exist_ok=True)
    encoder.publish(encoder.summary())
    assert built(corpus, run / "stages") == {"vectors"} | AFTER_VECTORS


def test_encoding_resumes_with_every_row_once(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_stage, "SHARD_ROWS", 200)
    builder, encoded, encode_shard = builder_for(corpus, tmp_path), [], PieceFiles.write

    def stop_at_the_third(self, piece, vectors):
        encoded.append(piece.shard)
        if len(encoded) == 3:
            raise KeyboardInterrupt
        encode_shard(self, piece, vectors)

    monkeypatch.setattr(PieceFiles, "write", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        build_through(builder, "vectors")
    plan = build_through(builder, "vectors")
    names = shard_names(plan.corpus.folder, "train", "valid")
    assert encoded == [*names[:3], *names[2:]]
    for name in names:
        assert read_shard(plan.vectors.folder / name)["id"] == read_shard(plan.corpus.folder / name)["id"]
    assert not list(Path(plan.vectors.folder.path).glob("reference"))


AUGMENTED = {"decoder.lexical": True, "augmentation.copies": 1}


def test_raising_the_decoders_version_remakes_the_draft_and_the_augmentation(corpus, tmp_path, monkeypatch):
    before = keys(corpus, tmp_path, AUGMENTED)
    monkeypatch.setattr(DECODERS["gru"], "version", 2)
    remade = {name for name, _ in keys(corpus, tmp_path, AUGMENTED) - before}
    assert remade == {"draft", "augmentation", "decoder", "evaluation"}


def test_a_finished_run_outlives_a_raised_version_and_is_retrained_only_on_request(nlo, corpus, run, monkeypatch):
    monkeypatch.setattr(TransformStage, "version", 2)
    nlo("evaluate", run, "--set", "evaluation.samples=20").ok()
    nlo("train", corpus, "--out", run).refused("makes the transform differently", "--overwrite")
    outcome = nlo("train", corpus, "--out", run, "--overwrite", "--no-ray").ok()
    assert {line.split()[0] for line in outcome.err.splitlines() if "done in" in line} == AFTER_VECTORS


def test_a_run_finds_its_stages_after_a_stage_gains_a_setting(nlo, corpus, run, monkeypatch):
    monkeypatch.setattr(TransformStage, "key", lambda self, spec: Key({"vectors.new": 1}))
    assert "would run" not in nlo("train", corpus, "--out", run, "--dry-run").ok().out
