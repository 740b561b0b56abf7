"""The search by edits, on an encoder that is small enough to need no download, and on a real one."""

import itertools
import json
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from harness import NLO, demo_lines, run_nlo, write_lines
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from servers import ray_cluster
from threadpoolctl import threadpool_info, threadpool_limits
from tiny_models import save_tiny

from nlo_core import Inverter, NloError, OutlineModel
from nlo_core.corpus.text import protocol_words
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.evaluation.audit.findings import findings, retrieval_kept
from nlo_core.evaluation.audit.sample import AuditSample
from nlo_core.metrics.recovery import is_exact, recovery
from nlo_core.search.defences import NO_DEFENCE, Binary, Int8, Noise, Truncation, evident_defence
from nlo_core.search.language import LanguagePrior
from nlo_core.search.ngrams import Joined
from nlo_core.search.search import Recovered
from nlo_core.search.spacing import respace
from nlo_core.search.vocabulary import Vocabulary
from nlo_core.storage.memo import user_cache
from ray_jobs.tracking.store import store_uri

WIDTH = 256
DOMAIN, SOUGHT = demo_lines(300), demo_lines(6, seed=9)


class Service:
    """Adds up a random vector for each word and for each pair of words, and counts the sentences that it is sent."""

    def __init__(self, seed=0):
        self.table, self.sent = np.random.default_rng(seed).normal(size=(2**14, WIDTH)), 0

    def __call__(self, texts):
        self.sent += len(texts)
        return np.array([self.vector(["", *protocol_words(text)]) for text in texts])

    def vector(self, words):
        rows = [
            zlib.crc32(each.encode()) % len(self.table) for each in (*words, *map(" ".join, itertools.pairwise(words)))
        ]
        return self.table[rows[: len(words)]].sum(0) + 0.4 * self.table[rows[len(words) :]].sum(0)


def search(vectors, budget=1500, **how):
    return list(Inverter(Service(), language_model=None, domain=DOMAIN).search(vectors, budget, **how))


def test_the_encoder_and_the_caller_keep_their_blas_threads():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    def encode(texts):
        seen.update(threads())
        return service(texts)

    service, seen = Service(), set()
    inverter = Inverter(encode, language_model=None, domain=DOMAIN)
    list(inverter.search(service(SOUGHT[:1]), 200))  # which loads every library
    seen.clear()
    with threadpool_limits(2, "blas"):
        list(inverter.search(service(SOUGHT[:1]), 200, on_round=lambda *_: seen.update(threads())))
        assert seen == threads() == {2}


def test_sentences_come_back_from_any_function_and_the_search_stops_there():
    found = search(Service()(SOUGHT))
    assert [each.exact for each in found] == [
        is_exact(each.text, text) for each, text in zip(found, SOUGHT, strict=True)
    ]
    assert sum(each.exact for each in found) >= 4
    assert all(each.calls < 1400 for each in found if each.exact)


@pytest.mark.parametrize("budget", [32, 50, 333])
def test_the_budget_bounds_the_whole_bill(budget, tmp_path, monkeypatch):
    monkeypatch.setenv("NLO_CACHE_DIR", str(tmp_path))
    service, vectors = Service(seed=budget), Service(seed=budget)(SOUGHT[:3])
    found = list(Inverter(service, language_model=None, domain=DOMAIN).search(vectors, budget))
    assert sum(each.calls for each in found) < service.sent <= 3 * budget
    assert all(each.text for each in found)


def test_a_random_vector_or_another_encoders_is_never_exact_and_is_called_poor():
    vectors = np.vstack(
        [np.random.default_rng(0).normal(size=(2, WIDTH)), Service(seed=1)(SOUGHT[:2]), np.zeros((1, WIDTH))]
    )
    *found, blank = search(vectors, 300)
    assert [(each.exact, each.poor) for each in found] == [(False, True)] * 4
    assert (blank.text, blank.calls) == ("", 0)


@pytest.mark.parametrize("defence", [Noise(0.02), Int8(), Binary(), Truncation(64)], ids=lambda each: each.name)
def test_it_allows_for_a_defence(defence):
    stored = defence.apply(Service()(SOUGHT[:3]))
    assert recovery([each.text for each in search(stored, 800, defence=defence)], SOUGHT[:3])["word_f1"] > 0.6
    assert evident_defence(stored) == (defence if defence in (Int8(), Binary()) else NO_DEFENCE)


def test_the_length_reward_never_pays_for_a_repeated_phrase_and_shrinks_under_noise():
    vocabulary = Vocabulary.of_language([], DOMAIN, uncased=True)
    prior, tokens = LanguagePrior(vocabulary, None, DOMAIN), vocabulary.tokens(DOMAIN[0])
    texts = Joined([tokens[:2] * count + tokens[2:] for count in range(1, 6)], prior.boundary)
    noisy = prior.under_noise(Noise(0.05).attainable(WIDTH)).fluencies(texts)
    clean = prior.fluencies(texts)
    assert (np.diff(clean) <= 0).all()
    assert (noisy[1:] < clean[1:]).all()
    assert clean.max() <= 0


def test_results_stream_in_order_and_a_listener_can_end_a_search():
    heard = []
    found = Inverter(Service(), language_model=None, domain=DOMAIN).search(
        Service()(SOUGHT), 1500, on_round=lambda row, best: heard.append(row) or row == 0
    )
    assert next(found).calls <= 40
    assert heard.count(0) == 1
    assert len(SOUGHT) - 1 not in heard


def test_bad_input_is_refused_before_any_call():
    inverter = Inverter(service := Service(), language_model=None, domain=DOMAIN)
    for vectors, budget, words in [
        (np.ones(WIDTH), 99, "shape"),
        ([[np.nan]], 99, "finite"),
        (np.ones((1, WIDTH)), 5, "budget"),
    ]:
        with pytest.raises(NloError, match=words):
            inverter.search(vectors, budget)
    assert service.sent == 0


@given(st.lists(st.sampled_from([*"\"'.,()-$:", "it", "s", "42", "don", "t"]), max_size=12))
def test_respacing_only_removes_spaces(pieces):
    assert respace(" ".join(pieces)).replace(" ", "") == "".join(pieces)


def test_retrieval_falls_with_noise():
    pool = Service()(list(dict.fromkeys(DOMAIN)))
    kept = [retrieval_kept(pool, each, 0) for each in (NO_DEFENCE, Noise(0.02), Noise(0.5))]
    assert 1 == kept[0] > kept[1] > 0.5 > kept[2]


def test_with_a_run_edits_go_on_from_the_decoders_guess(nlo, trained, tmp_path):
    model = OutlineModel.load(trained)
    np.save(file := tmp_path / "a.npy", model.encode(SOUGHT[:3]))
    guessed, edited = (
        [*map(json.loads, nlo("decode", trained, file, "--json", *more).ok().lines)]
        for more in (["--candidates", 32], ["--budget", 300])
    )
    # The search weighs fluency too, so it may end on a text whose plain cosine is lower than the guess's.
    assert max(row["similarity"] for row in edited) > max(row["similarity"] for row in guessed)
    assert min(row["calls"] for row in edited) > 32
    assert all(row["calls"] <= 300 for row in edited)
    assert [row["text"] for row in edited] == model.decode(np.load(file), budget=300, seed=0)


@pytest.mark.parametrize(
    ("budget", "candidates", "edits"),
    [(95, None, False), (96, None, True), (44, 5, False), (45, 5, True), (96, 1, True)],
)
def test_the_command_and_every_call_agree_on_whether_a_budget_edits(nlo, trained, tmp_path, budget, candidates, edits):
    model = OutlineModel.load(trained)
    np.save(file := tmp_path / "a.npy", vectors := model.encode(SOUGHT[:2]))
    options = ["--budget", budget, *(["--candidates", candidates] if candidates else [])]
    rounds = []
    results = list(model.search(vectors, budget, candidates=candidates, on_round=lambda row, _: rounds.append(row)))
    assert (len(rounds) > len(vectors)) == edits, "the first round of each search only measures its guesses"
    assert all(result.calls <= budget for result in results)

    outcome, texts = nlo("decode", trained, file, *options).ok(), [result.text for result in results]
    assert ("came back exactly" in outcome.err) == edits
    assert outcome.lines == texts == model.decode(vectors, budget=budget, candidates=candidates, seed=0)
    assert nlo("reconstruct", trained, write_lines(tmp_path / "a.txt", SOUGHT[:2]), *options).ok().lines == texts
    rows = model.recover(vectors, budget=budget, candidates=candidates, seed=0)
    printed = [json.loads(line) for line in nlo("decode", trained, file, "--json", *options).ok().lines]
    assert printed == [row | {"row": number} for number, row in enumerate(rows)]
    assert [(row["text"], row["calls"]) for row in rows] == [(result.text, result.calls) for result in results]


@pytest.fixture(scope="module")
def tiny(once):
    folder = once(
        "tiny-search",
        lambda folder: [
            save_tiny(folder / "encoder", "bert", causal=False, hidden_size=64, initializer_range=0.2),
            save_tiny(folder / "gpt", "gpt2"),
        ],
    )
    return ["--encoder", folder / "encoder"], ["--language-model", folder / "gpt", "--budget", 100]


def test_encode_decode_and_audit_need_no_run(nlo, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (encoder, how), texts = tiny, ["<b>the</b> =cat", *demo_lines(40, seed=3)]
    lines = write_lines(tmp_path / "a.txt", texts)
    nlo("encode", *encoder, lines, "--out", "shards/").ok()
    nlo("encode", *encoder, write_lines(tmp_path / "two.txt", texts[1:3]), "--out", "two.parquet").ok()
    rows = [*map(json.loads, nlo("decode", *encoder, "two.parquet", "--json", *how).ok().lines)]
    assert [(row["row"], row["calls"] <= 100) for row in rows] == [(0, True), (1, True)]

    found = json.loads(nlo("audit", *encoder, "shards", "shards", "--sample", 2, "--defences", "--json", *how).ok().out)
    assert [row["method"] for row in found["rows"]] == ["decoded", "given the wrong vectors"]
    assert (len(found["defences"]), found["defences"][0]["retrieval"]) == (9, 1)
    client = MlflowClient(store_uri(None))
    run = client.get_run(found["mlflow_run"])
    assert run.data.metrics["word_f1"] == found["rows"][0]["word_f1"]
    assert [each.path for each in client.list_artifacts(run.info.run_id)] == ["audit.json"]
    assert len(client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run.info.run_id}'")) == 9

    nlo("audit", *encoder, write_lines(tmp_path / "one.txt", texts[:1]), *how).ok()
    assert "&lt;b&gt;the&lt;/b&gt;" in (tmp_path / "audit.html").read_text()
    nlo("audit", *encoder, lines, "--out", lines).refused("one of this command's inputs")
    nlo("audit", *encoder, lines, "--out", "one.txt").refused("is not an audit's page")
    np.save("shuffled.npy", np.stack(pd.read_parquet("shards")["vector"])[::-1])
    nlo("audit", *encoder, lines, "shuffled.npy", *how).refused("do not match")
    frame = pd.read_parquet("shards")
    frame.assign(vector=frame["vector"][::-1].to_numpy()).to_json("both.jsonl", orient="records", lines=True)
    nlo("audit", *encoder, "both.jsonl", *how).refused("do not match")
    nlo("decode", *encoder, "a.npy", "b.npy").refused("--encoder NAME VECTORS")


def test_shards_resume_and_never_mix_two_corpora(nlo, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.pipeline.encoding.SHARD_ROWS", 16)
    command = ["encode", trained, write_lines(tmp_path / "a.txt", demo_lines(40)), "--out", tmp_path / "shards"]
    nlo(*command).ok()
    whole = pd.read_parquet(tmp_path / "shards")
    (tmp_path / "shards/part-000001.parquet").unlink()
    assert "2 of 3 shards are done" in nlo(*command).ok().err
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "shards"), whole)
    write_lines(tmp_path / "a.txt", demo_lines(20, seed=1))
    nlo(*command).refused("--overwrite")
    nlo(*command, "--overwrite").ok()
    assert pd.read_parquet(tmp_path / "shards")["text"].tolist() == demo_lines(20, seed=1)
    nlo(*command[:-1], tmp_path).refused("input")


def test_an_audit_reports_by_length_and_does_not_call_long_texts_safe():
    sentences = [*[" ".join(["cat"] * 8)] * 8, " ".join(["dog"] * 9), " ".join(["owl"] * 70)]
    texts = [*sentences[:-1], "an owl"]
    sample = AuditSample(sentences, np.ones((10, 4)), np.ones((10, 4)), 10, NO_DEFENCE, [])
    found = findings(sample, [Recovered(text, 0.9, exact=False, calls=1, poor=False) for text in texts], None)
    rows = [(row["words"], row["sentences"], row["exact"]) for row in found["lengths"]]
    assert rows == [("1 to 8", 8, 1), ("9 to 16", 1, 1), ("over 64", 1, 0)]
    assert "weak on texts of over 64 words. That is a limit of this search" in found["verdict"]


@pytest.mark.ray
@pytest.mark.slow
def test_on_ray_a_stopped_decoding_resumes_and_gives_what_one_process_gives(trained, tmp_path):
    lines, shards = write_lines(tmp_path / "a.txt", demo_lines(9, seed=4)), tmp_path / "shards"
    with ray_cluster(tmp_path / "home") as cluster:
        cluster.start_head("--num-cpus=2", "--num-gpus=0", "--include-dashboard=false")
        run_nlo("encode", trained, lines, "--out", shards, "--address", cluster.address, env=cluster.environment).ok()
        command = [*map(str, ["decode", trained, shards, "--budget", 110, "--address", cluster.address])]
        with open("/dev/full", "w") as full:  # the first line that is printed stops it
            stopped = subprocess.run([*NLO, *command], stdout=full, stderr=subprocess.PIPE, env=cluster.environment)
        assert stopped.returncode
        left = b" ".join(file.read_bytes() for file in (Path(user_cache().path) / "decoding").glob("*/*"))
        assert left
        assert b"similarity" not in left, "what a stopped job leaves is encrypted"
        resumed = run_nlo(*command, env=cluster.environment).ok()
    assert "Resuming" in resumed.err
    model, vectors = OutlineModel.load(trained), np.stack(pd.read_parquet(shards)["vector"])
    chunks = vectors[:8], vectors[8:]  # the decoder draws its guesses for a chunk at a time
    assert resumed.lines == [found.text for chunk in chunks for found in model.search(chunk, 110)]


@pytest.mark.ray
@pytest.mark.slow
def test_on_ray_the_defences_are_a_tune_grid(tiny, tmp_path):
    lines, (encoder, how) = write_lines(tmp_path / "a.txt", demo_lines(30)), tiny
    command = ["audit", *encoder, lines, "--sample", 2, "--defences", "--json", "--out", tmp_path / "a.html", *how]
    found = json.loads(run_nlo(*command, "--address", "local").ok().out)
    assert [row["defence"] for row in found["defences"]][-4:-2] == ["int8", "binary"]


@pytest.mark.hub
def test_a_real_encoder_gives_everyday_sentences_away():
    """It has a short list of words and no language model, which would take minutes to learn from."""
    texts, name = ["The dog is in the garden.", "Where is my coffee?"], "sentence-transformers/all-MiniLM-L6-v2"
    encoder = HubEncoder.named(name, torch.device("cpu"))
    words = {word for text in [*DOMAIN, *texts] for word in protocol_words(text)}
    inverter = Inverter(encoder.encode, vocabulary=sorted(words), language_model=None)
    assert [each.text for each in inverter.search(encoder.encode(texts), 1500)] == [text.lower() for text in texts]
