"""Users' own vectors: reading them, decoding them, and training on them."""

import json
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import build_through, builder_for, demo_lines, flags, train_here, write_lines

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.shards import read_shard, shard_names, vector_matrix

MATRIX = np.random.default_rng(0).integers(-99, 99, (5000, 3)) / 4


def fixed_lists(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


SAVERS = {
    "double": lambda file: np.save(file, MATRIX),
    "half": lambda file: np.save(file, MATRIX.astype(np.float16)),
    "fortran, big-endian": lambda file: np.save(file, np.asfortranarray(MATRIX.astype(">f4"))),
    "archive": lambda file: np.savez_compressed(file, embeddings=MATRIX),
    "lists": lambda file: pd.DataFrame({"text": "a", "embedding": list(MATRIX)}).to_parquet(file),
    "fixed lists": lambda file: pq.write_table(pa.table({"v": fixed_lists(MATRIX)}), file, row_group_size=700),
    "tensors": lambda file: pq.write_table(pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)}), file),
    "columns": lambda file: pd.DataFrame(MATRIX, index=np.arange(5000) ** 2).to_parquet(file),
}


def saved(folder, save):
    with (folder / "vectors").open("wb") as file:
        save(file)
    return str(folder / "vectors")


@pytest.mark.parametrize("form", SAVERS)
def test_every_form_gives_the_same_vectors(tmp_path, form):
    vectors = Vectors.open(saved(tmp_path, SAVERS[form]))
    assert np.array_equal(np.concatenate([*vectors.blocks()]), MATRIX)
    assert vectors.digest() == Vectors("", MATRIX).digest() != Vectors("", MATRIX[::-1]).digest()


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda file: np.save(file, np.where(np.arange(5000)[:, None] == 4500, np.nan, MATRIX)), "Row 4,500 "),
        (lambda file: np.save(file, [[1.0], [1e300]]), "Row 1 .* non-finite"),
        (lambda file: np.save(file, np.zeros((2, 3, 4))), r"shape \(2, 3, 4\)"),
        (lambda file: np.save(file, np.zeros((0, 3))), "not empty"),
        (lambda file: np.save(file, np.zeros((2, 20_000))), "transposed"),
        (lambda file: np.save(file, [["a"]]), "must be numbers"),
        (lambda file: np.save(file, np.array([[1], [1, 2]], object)), "Python objects"),
        (lambda file: (np.save(file, MATRIX), file.truncate(999)), "Cannot read"),
        (lambda file: np.savez(file, a=MATRIX, b=MATRIX), "--vector-column, one of: a, b"),
        (lambda file: torch.save({"epoch": 2}, file), "no tensor"),
        (lambda file: file.write(b"0.1,0.2\n"), "not .npy"),
        (lambda file: None, "not .npy"),
        (lambda file: pq.write_table(pa.table({"v": [[1.0, 2], [1.0]]}), file), "row 1 has 1 values"),
        (lambda file: pq.write_table(pa.table({"v": [[1.0, 2], None]}), file), "row 1 has 0 values"),
        (lambda file: pq.write_table(pa.table({"v": [[1, 2], [1, None]]}), file), "Row 1 .* missing"),
        (lambda file: pq.write_table(pa.table({"id": [1], "x": [0.5]}), file), "column of lists"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, save, words):
    with pytest.raises(NloError, match=words):
        Vectors.open(saved(tmp_path, save))


def test_decode_writes_a_line_for_each_vector(nlo, trained, tmp_path):
    model = OutlineModel.load(trained)
    vectors = model.encode(demo_lines(20, seed=3))
    np.savez(tmp_path / "both.npz", ours=vectors, other=MATRIX, turned=vectors.T)
    np.save(tmp_path / "one.npy", vectors[0])
    both = ["decode", trained, tmp_path / "both.npz", "--vector-column"]
    assert nlo(*both, "ours").ok().lines == model.decode(vectors)
    assert nlo(*both, "ours", "--candidates", 6).ok().lines == model.decode(vectors, candidates=6, seed=0)
    assert nlo("decode", trained, tmp_path / "one.npy").ok().lines == model.decode(vectors[:1])
    nlo(*both, "other").refused("3 wide", "are 8")
    nlo(*both, "turned").refused("Transpose")
    nlo(*both, "ours", "--candidates", 0).refused("candidates")
    nlo("decode", trained, tmp_path / "absent.npy").refused("no file of vectors")


def test_more_candidates_come_closer_and_never_farther(nlo, trained, tmp_path):
    model, sentences = OutlineModel.load(trained), demo_lines(40, seed=3)
    vectors = model.encode(sentences)
    outputs = [model.decode(vectors, candidates=count, seed=0) for count in (1, 5, 17)]
    greedy, few, many = (np.linalg.norm(model.encode(each) - vectors, axis=1) for each in outputs)
    assert (many <= few + 1e-4).all()
    assert (few <= greedy + 1e-4).all()
    assert many.mean() < few.mean() < greedy.mean()
    file = write_lines(tmp_path / "sentences.txt", sentences)
    assert nlo("reconstruct", trained, file, "--candidates", 5, "--keep-personal").ok().lines == outputs[1]


def embed(sentences):
    """An encoder that nlo cannot call: a hashed bag of words."""
    vectors = np.zeros((len(sentences), 12), np.float32)
    for row, sentence in enumerate(sentences):
        np.add.at(vectors[row], [zlib.crc32(word.encode()) % 12 for word in sentence.split()], 1)
    return vectors


@pytest.mark.parametrize("limit", [None, 300])
def test_each_sentence_keeps_its_own_vector(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("nlo_core.pipeline.stages.corpus.SHARD_ROWS", 128)
    lines, held = ["word " * 60, *demo_lines(600)], demo_lines(40, seed=9)
    files = write_lines(tmp_path / "corpus.txt", lines), write_lines(tmp_path / "held.txt", held)
    changes, vectors = {"corpus.limit": limit, "encoder.name": "external"}, Vectors("", embed(lines + held))
    plan = build_through(builder_for(files[0], tmp_path, changes, vectors=vectors, reference=files[1]), "vectors")
    names = shard_names(plan.corpus.folder, "train", "valid", "reference")
    assert len(names) > 5
    for name in names:
        texts = read_shard(plan.corpus.folder / name)["text"].to_pylist()
        assert np.array_equal(vector_matrix(read_shard(plan.vectors.folder / name)["vector"]), embed(texts))


def test_a_model_from_ready_made_vectors(nlo, corpus, tmp_path):
    vectors, run, file = embed(corpus.read_text().splitlines()), tmp_path / "run", tmp_path / "vectors.npy"
    np.save(file, vectors)
    train_here(corpus, run, {"encoder.name": "external"}, vectors=Vectors("", vectors))
    command = ["train", corpus, "--out", run, *flags(), "--vectors", file]
    assert "nearest training sentence" in nlo(*command).ok().out
    model = OutlineModel.load(run)
    assert len(nlo("decode", run, file).ok().lines) == len(vectors)
    for pair in json.loads((run / "report/metrics.json").read_text())["reconstructions"]:
        assert model.decode(embed([pair["original"]])) == [pair["decoded"]]
    nlo("reconstruct", run, corpus).refused("no encoder to call")
    nlo("decode", run, file, "--candidates", 2).refused("without --candidates")
    nlo("train", corpus, "--out", run, "--config", run / "config.yaml").refused("--vectors FILE")
    nlo(*command, "--encoder", "gru").refused("Leave --encoder out")
    for changed, words in [(vectors + 1, "--overwrite"), (vectors[1:], "799 rows"), (vectors * 1e6, "Scale it down")]:
        np.save(file, changed)
        nlo(*command).refused(words)


def test_a_count_that_fits_neither_sentences_nor_lines_is_refused(nlo, tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", lines := [*demo_lines(400), "", "the end"])
    np.save(tmp_path / "vectors.npy", embed([*lines, "one more"]))
    outcome = nlo("train", corpus, "--out", tmp_path / "run", "--vectors", tmp_path / "vectors.npy")
    outcome.refused("403 rows", "401 sentences", "1 empty")
