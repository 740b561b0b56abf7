"""`nlo encode`, `decode --json` and `audit`, and their Python forms."""

import json

import numpy as np
import pandas as pd
import pytest
from harness import demo_lines, train_here, write_lines
from tiny_models import save_tiny

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.shards import sample_texts
from nlo_core.encoders import PRETRAINED_ENCODERS
from nlo_core.encoders.loading import load_encoder
from nlo_core.metrics.moments import cosines
from nlo_core.metrics.recovery import recovery
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import validate_settings
from nlo_core.settings.flat import parse_assignments
from nlo_core.storage.location import Location


@pytest.fixture
def lines(tmp_path):
    return write_lines(tmp_path / "lines.txt", demo_lines(30, seed=5))


def test_encode_writes_vectors_in_the_order_read(nlo, trained, lines, tmp_path):
    expected = OutlineModel.load(trained).encode(demo_lines(30, seed=5))
    for name in ("a.npy", "a.parquet"):
        nlo("encode", trained, lines, "--out", tmp_path / name).ok()
        np.testing.assert_array_equal(Vectors.open(str(tmp_path / name)).matrix, expected)
    assert pd.read_parquet(tmp_path / "a.parquet")["text"].tolist() == demo_lines(30, seed=5)
    nlo("encode", trained, lines, "--out", tmp_path / "a.npy").refused("--overwrite")
    nlo("encode", trained, lines, "--out", tmp_path / "a.csv").refused(".npy")


def test_decode_says_how_close_it_got(nlo, trained, tmp_path):
    model, corpus = OutlineModel.load(trained), RunFolder(Location.parse(trained)).plan({}).corpus.folder
    np.save(file := tmp_path / "a.npy", vectors := model.encode(sample_texts(corpus, "train", 20)))
    outcome = nlo("decode", trained, file, "--json").ok()
    rows = pd.DataFrame(map(json.loads, outcome.lines))
    assert (rows["text"].tolist(), outcome.err) == (model.decode(vectors), "")
    np.testing.assert_allclose(rows["similarity"], cosines(vectors, model.encode(rows["text"])), atol=1e-6)
    np.testing.assert_allclose(cosines(vectors, model.encode(rows["nearest"])), 1, atol=1e-3)
    assert json.loads(nlo("decode", trained / "model", file, "--json").ok().lines[0])["nearest"] is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True), "normalised"),
        (lambda rows: (rows * 40).astype(np.int8), "int8"),
        (lambda rows: np.random.default_rng(0).normal(size=rows.shape), "directions"),
    ],
)
def test_unlike_vectors_draw_a_warning(nlo, trained, tmp_path, change, words):
    np.save(file := tmp_path / "a.npy", change(OutlineModel.load(trained).encode(demo_lines(50, seed=5))))
    assert words in nlo("decode", trained, file).ok().err
    with pytest.warns(UserWarning, match=words):
        OutlineModel.load(trained).recover(np.load(file))


def test_held_out_vectors_are_usual_when_there_are_more_dimensions_than_sentences(tmp_path):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(300, 300)) / np.arange(1, 301)[:, None] ** 0.5
    vectors = (rng.normal(size=(450, 300)) @ mixing).astype(np.float32)
    np.save(file := tmp_path / "a.npy", vectors[:400])
    corpus, changes = write_lines(tmp_path / "a.txt", demo_lines(400)), {"encoder.name": "external"}
    train_here(corpus, tmp_path / "run", changes | {"vectors.whiten": 0.5}, vectors=Vectors.open(str(file)))
    assert not any(row["unusual"] for row in OutlineModel.load(tmp_path / "run").recover(vectors[400:]))
    with pytest.warns(UserWarning, match="directions"):  # a bare model has no held-out vectors to go by
        OutlineModel.load(tmp_path / "run/model").recover(vectors[400:])


def test_a_users_own_function_gives_similarity_and_search(corpus, trained, tmp_path):
    encode = OutlineModel.load(trained).encode
    np.save(file := tmp_path / "a.npy", encode(demo_lines(800)))
    train_here(corpus, tmp_path / "run", {"encoder.name": "external"}, vectors=Vectors.open(str(file)))
    vectors = encode(demo_lines(20, seed=5))
    assert OutlineModel.load(tmp_path / "run").recover(vectors)[0]["similarity"] is None
    model = OutlineModel.load(tmp_path / "run", encoder=lambda texts: encode(texts).tolist())
    one, many = (np.mean([row["similarity"] for row in model.recover(vectors, candidates=n, seed=0)]) for n in (1, 9))
    assert many > one
    with pytest.raises(NloError, match="1 vectors for 2"):
        OutlineModel.load(trained, encoder=lambda texts: encode(texts[:1])).encode(["a", "b"])


def test_a_row_of_zeros_is_blank_even_with_no_encoder_to_measure_it(without_encoder):
    model, vectors = OutlineModel.load(without_encoder), np.vstack([np.ones(8), np.zeros(8)])
    texts = [row["text"] for row in model.recover(vectors)]
    assert texts == model.decode(vectors)
    assert [bool(text) for text in texts] == [True, False]


def test_recovery_on_a_worked_example():
    found = recovery(["send 50 to anna", "It works."], ["Send 50 or 7.5 to Anna and Bob.", "it works ."])
    expected = {"exact": 0.5, "word_f1": (8 / 13 + 1) / 2, "numbers": 0.5, "names": 0.5, "addresses": None}
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["intervals"]["exact"] == pytest.approx((0.0945, 0.9055), abs=1e-4)
    found = recovery(["jana vitkova, j @ x. org"], ["Jana Vítková, j@x.org, 12 Elm Street"])
    assert (found["names"], found["addresses"]) == (0.5, 0.5)


def test_audit_has_the_control_and_calls_itself_a_lower_bound(nlo, trained, lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nlo("encode", trained, lines, "--out", tmp_path / "a.npy").ok()
    found = json.loads(nlo("audit", trained, lines, tmp_path / "a.npy", "--candidates", 1, "--json").ok().out)
    assert [row["method"] for row in found["rows"]] == [
        "decoded",
        "nearest training sentence",
        "given the wrong vectors",
    ]
    expected = recovery(nlo("reconstruct", trained, lines).ok().lines, demo_lines(30, seed=5))
    assert found["rows"][0]["word_f1"] == pytest.approx(expected["word_f1"])
    assert "lower bound" in nlo("audit", trained, lines, "--candidates", 2).ok().out
    nlo("audit", trained, write_lines(tmp_path / "one.txt", ["One."]), tmp_path / "a.npy").refused("30 rows")


def test_an_encoders_prefix_goes_before_every_sentence(tmp_path):
    def encoder(*assignments):
        settings = validate_settings(parse_assignments([f"encoder.name={tmp_path / 'hub'}", *assignments]))
        PRETRAINED_ENCODERS["sentence-transformers"].copy_in(settings, {}, folder := Location.parse(tmp_path / "part"))
        return load_encoder(folder, "cpu")

    save_tiny(tmp_path / "hub", "bert", causal=False)
    np.testing.assert_array_equal(
        encoder("encoder.prefix=query: ").encode(["a cat"]), encoder().encode(["query: a cat"])
    )


def test_paraphrases_keep_to_their_floor_or_say_so(nlo, trained):
    model, sentence = OutlineModel.load(trained), demo_lines(1)[0]
    (free,) = model.paraphrase([sentence], 8, distance=1, seed=0)
    floor = float(np.median(cosines(model.encode(free), model.encode([sentence]))))
    (held,) = model.paraphrase([sentence], 8, distance=1, seed=0, min_similarity=floor)
    assert cosines(model.encode(held), model.encode([sentence])).min() >= floor - 1e-5
    assert "Lower --min-similarity" in nlo("paraphrase", trained, sentence, "--min-similarity", 1).ok().err
