"""The encoders that learn from the corpus, and files of word vectors."""

import gzip
import shutil

import numpy as np
import pytest
import torch
from harness import build_through, builder_for, demo_lines, flags, objective_of, train_here, write_lines
from torch.testing import assert_close

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.neighbours import pair_neighbours
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.reading.word_vectors import read_word_vectors
from nlo_core.corpus.shards import read_shard, sample_texts, shard_names, vector_matrix
from nlo_core.corpus.tokenisers import END, load_tokeniser
from nlo_core.encoders.elmo import ElmoNetwork, ElmoShape, mirrored
from nlo_core.encoders.loading import load_encoder
from nlo_core.encoders.lsa import LsaEncoder, LsaSettings
from nlo_core.encoders.mlm import MASK, mask_tokens
from nlo_core.pipeline.stages import vectors as vectors_stage
from nlo_core.pipeline.stages.components import training_data
from nlo_core.storage.location import Location
from nlo_core.training.workers import Draws, WorkerGroup

CPU = torch.device("cpu")
WIDTHS = {"lsa": 8, "word2vec": 8, "elmo": 32, "mlm": 16}
BRIEF = {"decoder.steps": 2, "gan.steps": 2, "evaluation.samples": 10, "evaluation.interpolations": 0}


@pytest.mark.parametrize("name", WIDTHS)
def test_an_encoder_is_trained_and_saved_with_the_model(corpus, tmp_path, name):
    if name == "word2vec":
        pytest.importorskip("gensim")
    plan = train_here(corpus, tmp_path / "run", BRIEF | {"encoder.name": name})
    sentences = read_shard(plan.corpus.folder / "train/00000.parquet")["text"].to_pylist()
    stored = vector_matrix(read_shard(plan.vectors.folder / "train/00000.parquet")["vector"])
    if curve := plan.encoder.curve():
        assert curve[-1]["loss"] < curve[0]["loss"] - 0.1
    model = OutlineModel.load(shutil.move(tmp_path / "run/model", tmp_path / "moved"))
    assert model.width == WIDTHS[name]
    np.testing.assert_allclose(model.encode(sentences), stored, atol=5e-3)
    alone = np.concatenate([model.encode([sentence]) for sentence in sentences[:8]])
    np.testing.assert_allclose(alone, stored[:8], atol=5e-3, err_msg="padding must not count")
    assert np.isfinite(model.encode(["", "?!", "未知", "the " * 500])).all()
    again = build_through(builder_for(corpus, tmp_path / "again", {"encoder.name": name}), "encoder")
    assert np.array_equal(load_encoder(again.encoder.part, CPU).encode(sentences), model.encode(sentences))


def test_an_encoders_key_has_its_own_settings_alone(corpus, tmp_path):
    def key(name, **changes):
        return builder_for(corpus, tmp_path, {"encoder.name": name} | changes).plan.encoder.key

    names = ["gru", *WIDTHS, "some/model"]
    assert len({key(name) for name in names}) == len(names)
    owners = {"encoder.hidden": "gru", "lsa.width": "lsa", "word2vec.window": "word2vec", "elmo.hidden": "elmo"}
    owners |= {"mlm.layers": "mlm", "encoder.layer": "some/model", "encoder.task_weight": None}
    for setting, owner in owners.items():
        assert [name for name in names if key(name, **{setting: 3}) != key(name)] == [owner] * bool(owner)


def test_a_built_in_name_wins_over_a_folder_of_that_name(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mlm").mkdir()
    (tmp_path / "mlm/config.json").write_text("{}")
    assert builder_for(corpus, tmp_path, {"encoder.name": "mlm"}).plan.spec.pretrained is None
    assert list(builder_for(corpus, tmp_path, {"encoder.name": "./mlm"}).plan.spec.pretrained) == ["config.json"]


def test_lsa_finds_that_a_doctor_is_a_physician(tmp_path):
    """The three-sentence example of the University of Colorado's CSCI 5922 lecture on language."""
    documents = [
        "THE DOCTOR PRESCRIBED MEDICINE TO THE PATIENT.",
        "THE PHYSICIAN PRESCRIBED ANTIBIOTICS.",
        "THE DOCTOR WAS PATIENT WITH HER CHILD.",
    ]
    printed = {"the": [2, 1, 1], "prescribed": [1, 1, 0], "doctor": [1, 0, 1], "patient": [1, 0, 1]}
    for column, words in enumerate(["medicine to", "antibiotics physician", "child her was with"]):
        printed |= {word: np.eye(3)[column].tolist() for word in words.split()}
    fitted = LsaEncoder.fit(documents, LsaSettings(width=2, weighting="counts", min_count=1), 0)
    fitted.words.save(Location.parse(tmp_path), "lsa", **fitted.arrays)
    encoder = load_encoder(Location.parse(tmp_path), CPU)
    matrix, words = encoder.words.counts(documents).toarray().T, encoder.words
    assert dict(zip(words.words, matrix.tolist(), strict=True)) == printed

    u, s, vt = np.linalg.svd(matrix)
    np.testing.assert_allclose(abs(words.vectors), abs(u[:, :2] * s[:2]), atol=1e-5)
    np.testing.assert_allclose(
        encoder.encode(documents) @ (words.vectors / s[:2]).T, (u[:, :2] * s[:2] @ vt[:2]).T, atol=1e-5
    )
    doctor, physician = words.rows["doctor"], words.rows["physician"]
    assert matrix[doctor] @ matrix[physician] == 0
    assert words.vectors[doctor] @ words.vectors[physician] > 0


def test_lsa_is_no_wider_than_its_matrixs_rank():
    assert LsaEncoder.fit(["a b", "a b", "c d", "c d"], LsaSettings(), 0).words.vectors.shape[1] == 2
    with pytest.raises(NloError, match="min_count"):
        LsaEncoder.fit(["a", "b"], LsaSettings(), 0)


def test_neither_direction_of_elmo_sees_what_it_predicts():
    network, tokens = ElmoNetwork(ElmoShape(9, 4, (0, 0, 0))), torch.tensor([[2, 3, 4, END, END], [5, 6, 7, 8, END]])
    assert mirrored(tokens, torch.tensor([4, 5])).tolist() == [[4, 3, 2, END, END], [8, 7, 6, 5, END]]
    changed = tokens.clone().index_fill_(1, torch.tensor(2), 8)
    for direction in (0, 1):
        before, after = (network.read(each, direction)[-1] for each in (tokens, changed))
        assert_close(before[:, :3], after[:, :3])
        assert not torch.allclose(before[:, 3], after[:, 3])


def test_masking_hides_words_in_berts_shares():
    tokens, lengths = torch.tensor([[5, 6, 7, 8, END, END]]).repeat(4000, 1), torch.full((4000,), 5)
    shown, places = mask_tokens(tokens, lengths, 2, 1000, Draws(WorkerGroup(), 4000, 0))
    assert places.unique().tolist() == [0, 1, 2, 3]
    assert torch.equal(shown.scatter(1, places, 0), tokens.scatter(1, places, 0))
    hidden = shown.gather(1, places)
    assert float((hidden == MASK).float().mean()) == pytest.approx(0.8, abs=0.02)
    assert float((hidden == tokens.gather(1, places)).float().mean()) == pytest.approx(0.1, abs=0.02)


def prose(folder):
    """Each sentence says its number."""
    lines = [f"{line[:-1]} {number}." for number, line in enumerate(demo_lines(900))]
    return Source(str(write_lines(folder / "book.txt", [" ".join(lines)])), options=ReadOptions(prose=True))


def task_source(task, pairs, folder):
    unlabelled = Source(str(pairs), options=ReadOptions(given_column="given", label_column="@none"))
    return {"inference": pairs, "translation": unlabelled}.get(task) or prose(folder)


@pytest.mark.parametrize("task", ["inference", "translation", "neighbours"])
def test_gru_learns_the_task_that_the_corpus_allows(pairs, tmp_path, task):
    source = task_source(task, pairs, tmp_path)
    builder = builder_for(source, tmp_path / "cache", {"encoder.task_weight": 1, "encoder.steps": 40})
    plan = build_through(builder, "tokens")
    assert plan.encoder.key != plan.with_changes({"encoder.task_weight": 0}).encoder.key
    scratch = training_data(plan.encoder).scratch
    if task == "neighbours":
        pair_neighbours(plan.corpus.folder, plan.tokens.folder, scratch, "train/00000.parquet")
    objective = objective_of(plan, "encoder", WorkerGroup())
    batch = next(objective.batches(0))
    before = objective.task_loss(batch.given, WorkerGroup())
    assert torch.autograd.grad(before, objective.networks.trained.encoder.embedding.weight)[0].any()
    for step in range(1, 41):
        objective.step(step, batch)
    assert objective.task_loss(batch.given, WorkerGroup()) < 0.9 * before
    builder.build(plan.encoder)
    assert plan.encoder.summary()["task"] == task
    assert not scratch.exists()


def test_neighbours_follow_each_other_and_are_both_training_text(tmp_path):
    plan = build_through(builder_for(prose(tmp_path), tmp_path / "cache"), "tokens")
    numbers = {text: int(text.split()[-1][:-1]) for text in sample_texts(plan.corpus.folder, "train", 10**6)}
    count = pair_neighbours(
        plan.corpus.folder, plan.tokens.folder, pairs := Location.parse(tmp_path), name := "train/00000.parquet"
    )
    assert count == len({number + 1 for number in numbers.values()} & set(numbers.values())) > 100
    decode = load_tokeniser(plan.tokens.part).decode
    for pair in read_shard(pairs / name).to_pylist():
        before, after = decode([pair["given_tokens"][:-1], pair["tokens"][:-1]])
        assert numbers[after] == numbers[before] + 1


@pytest.mark.parametrize("changes", [{"encoder.name": "elmo"}, {"encoder.name": "mlm"}, {"encoder.task_weight": 1}])
@pytest.mark.parametrize("workers", [2, 40])  # 40 leave some with no rows
def test_the_workers_shares_add_up_to_the_whole_loss(pairs, everything, changes, workers):
    objective = objective_of(builder_for(pairs, everything / "stages", changes).plan, "encoder", WorkerGroup())
    batch = next(objective.batches(0))

    def loss(workers):
        return objective.loss(batch, workers, Draws(workers, len(batch.tokens), 0))

    assert_close(
        sum(loss(WorkerGroup(rank, workers)) for rank in range(workers)), loss(WorkerGroup()), rtol=1e-4, atol=0
    )


WORDS, VECTORS = ["The", "the", "café", "a b"], np.array([[1, -2.5], [3, 4], [0.125, 6], [7, 8]], np.float32)
GLOVE = "".join(f"{word} {x} {y}\n" for word, (x, y) in zip(WORDS, VECTORS, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("fast.vec", f"4 2\n{GLOVE}".replace("\n", " \n").encode()),
        ("windows.txt", f"4 2\n{GLOVE}\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("glove.txt.gz", gzip.compress(GLOVE.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_text_form_gives_the_same_word_vectors(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    words, vectors = read_word_vectors(Location.parse(tmp_path / name), 100)
    assert (words, vectors.tolist()) == (WORDS, VECTORS.tolist())


@pytest.mark.parametrize("name", ["w.bin", "w.bin.gz"])
def test_the_binary_form_is_read_as_gensim_writes_it(tmp_path, name):
    saved = pytest.importorskip("gensim").models.KeyedVectors(2)
    saved.add_vectors(WORDS[:3], VECTORS[:3])
    saved.save_word2vec_format(str(tmp_path / name), binary=True)
    words, vectors = read_word_vectors(Location.parse(tmp_path / name), 2)
    assert (words, vectors.tolist()) == (WORDS[:2], VECTORS[:2].tolist())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b"a 1 2\nb 3\n", "Line 2 .* its 2 numbers"),
        ("a.txt", b"a 1 2\nb 0.5 3 4\n", "Line 2"),
        ("a.txt", b"A dog runs.\n", "Line 1"),
        ("a.txt", b"a,1,2\nb,3,4\n", "spaces between"),
        ("a.txt", b"a 1 2\nb nan 4\n", "'b' .* not finite"),
        ("a.txt", b"", "fewer than two"),
        ("a.txt", "café 1 2\nb 3 4\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.bin", b"2 2\na 12345678b 1234", "cut short"),
        ("a.bin", b"\xba\x16O/", "binary format"),
    ],
)
def test_a_bad_file_of_word_vectors_is_refused(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NloError, match=words):
        read_word_vectors(Location.parse(tmp_path / name), 100)


def test_a_file_of_word_vectors_is_an_encoder_whose_shards_are_cut_up(nlo, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors_stage, "_PIECE_ROWS", 100)
    file = write_lines(tmp_path / "glove.txt", [GLOVE, "a 0 1", "is 2 0"])
    plan = build_through(builder_for(corpus, tmp_path / "cache", {"encoder.name": str(file)}), "vectors")
    encoder = load_encoder(plan.encoder.part, CPU)
    assert encoder.encode(["THE unknown café."]).tolist() == [[0.5625, 1.75]]
    assert len(vectors_stage.pieces(plan.vectors)) > 4
    assert not (plan.vectors.folder / "pieces").exists()
    for name in shard_names(plan.corpus.folder, "train", "valid"):
        expected = encoder.encode(read_shard(plan.corpus.folder / name)["text"].to_pylist())
        np.testing.assert_allclose(vector_matrix(read_shard(plan.vectors.folder / name)["vector"]), expected, atol=2e-3)
    nlo("train", corpus, "--out", tmp_path / "run", *flags(), "--encoder", corpus).refused("Line 1", "not a word")
