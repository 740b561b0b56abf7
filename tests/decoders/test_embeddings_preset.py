"""The `embeddings` preset, made small, over a frozen encoder. Its decoder learns from an augmentation."""

import pytest
from harness import demo_lines, objective_of, train_here, write_lines
from tiny_models import save_tiny

from nlo_core import OutlineModel
from nlo_core.corpus.shards import read_shard, sample_texts
from nlo_core.training.workers import WorkerGroup

SMALL = {
    "tokeniser.size": 400,
    "decoder.embedding": 32,
    "decoder.hidden": 32,
    "decoder.steps": 150,
    "decoder.learning_rate": 0.02,
    "augmentation.copies": 4,
    "evaluation.samples": 50,
    "evaluation.neighbours": 0,
}


@pytest.fixture(scope="module")
def trained_preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embeddings")
    encoder = save_tiny(folder / "bert", "bert", causal=False, hidden_size=48)
    corpus = write_lines(folder / "corpus.txt", demo_lines(500))
    plan = train_here(corpus, folder / "run", {"encoder.name": encoder}, preset="embeddings", base=SMALL)
    return plan, OutlineModel.load(folder / "run")


def test_the_decoder_learns_mostly_from_new_sentences_that_the_draft_wrote(trained_preset):
    plan, model = trained_preset
    real = set(sample_texts(plan.corpus.folder, "train", 10**6))
    written = set(read_shard(plan.stages["augmentation"].folder / "train/00000.parquet")["text"].to_pylist())
    batches, tokeniser = objective_of(plan, "decoder", WorkerGroup()).batches(0), model._outlines._decoder.tokeniser
    seen = [
        text
        for batch in (next(batches) for _ in range(20))
        for text in tokeniser.decode([ids[: length - 1].tolist() for ids, length in zip(*batch[:2], strict=True)])
    ]
    assert 0.6 < sum(text in written - real for text in seen) / len(seen) < 0.9
    assert 0.1 < sum(text in real for text in seen) / len(seen) < 0.4


def test_a_large_corpus_is_not_augmented(trained_preset):
    plan, _ = trained_preset
    assert "augmentation" not in plan.with_changes({"augmentation.max_corpus": 499}).stages
