"""The plain language models: that each samples what it learned, and how they are scored."""

import json
import math
import random
from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch
from harness import (
    build_through,
    builder_for,
    demo_lines,
    flags,
    gru_decoder,
    numbered_tokens,
    real_corpus,
    train_here,
    write_lines,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import save_tiny
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.baselines.ngram import NgramDecoder, NgramSettings
from nlo_core.baselines.nnlm import Interpolated, NnlmDecoder, NnlmShape
from nlo_core.baselines.rnn import RnnDecoder, RnnShape
from nlo_core.corpus.personal.output_filter import NO_FILTER
from nlo_core.corpus.shards import sample_texts, token_column, write_shard
from nlo_core.corpus.tokenisers import END, START
from nlo_core.evaluation.report.comparison import POINTS, against_the_best, compare_systems
from nlo_core.evaluation.studies.perplexity import negative_log_likelihood, study_perplexity
from nlo_core.generation.systems import Baseline
from nlo_core.metrics.kneser_ney import KneserNey
from nlo_core.networks.causal_lm import CausalLm, CausalLmShape
from nlo_core.networks.decoder import Decoder, no_vectors, previous_tokens
from nlo_core.networks.lstm import LstmDecoder, LstmShape
from nlo_core.networks.transformer import TransformerDecoder, TransformerShape
from nlo_core.storage.location import Location
from nlo_core.training.batching import Shards
from nlo_core.training.workers import seeded_weights

TOKENS, LENGTHS = torch.arange(2, 20).view(3, 6), torch.tensor([6, 2, 4])
IDS = numbered_tokens(20)
NETWORKS = {
    "nnlm": lambda: NnlmDecoder(NnlmShape(20, 3, 4, 6, False, 0.25, 10), IDS),
    "nnlm with direct connections": lambda: NnlmDecoder(NnlmShape(20, 1, 4, 6, True, 0, 10), IDS),
    "rnn": lambda: RnnDecoder(RnnShape(20, 6, 10), IDS),
    "gru": lambda: gru_decoder(20, 1, 4, 6, True, 10),
    "lstm": lambda: LstmDecoder(LstmShape(20, 4, 6, 1, 10), IDS),
    "deep lstm": lambda: LstmDecoder(LstmShape(20, 4, 6, 3, 10), IDS),
    "transformer": lambda: TransformerDecoder(TransformerShape(20, 8, 2, 2, 10), IDS),
    "transformer past its last position": lambda: TransformerDecoder(TransformerShape(20, 8, 2, 2, 3), IDS),
}


@torch.no_grad()
def stepped(network, tokens):
    """[B, T, vocabulary]: the logits that sampling would see before each token."""
    return Decoder.logits(network, no_vectors(len(tokens)), tokens).transpose(0, 1)


def stepped_loss(network, tokens, lengths):
    chosen = stepped(network, tokens).log_softmax(2).gather(2, tokens.unsqueeze(2)).squeeze(2)
    return -chosen[torch.arange(tokens.shape[1]) < lengths.unsqueeze(1)].sum()


def counted(folder, sentences, order):
    table = pa.table({"tokens": token_column([[*ids, END] for ids in sentences])})
    write_shard(Location.parse(folder / "train/00000.parquet"), table)
    train = Shards("train", tokens=Location.parse(folder))
    data = SimpleNamespace(tokeniser=IDS, longest=10, tokens=lambda given: (train, None))
    return NgramDecoder.count(NgramSettings(order=order), data)


def random_sentences(seed, count, longest=6, tokens=15):
    rng = random.Random(seed)
    return [[rng.randint(2, rng.randint(2, tokens)) for _ in range(rng.randint(1, longest))] for _ in range(count)]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_samples_from_the_distribution_that_it_trains(name):
    with seeded_weights(0, name):
        network = NETWORKS[name]()
        for weights in network.parameters():
            torch.nn.init.normal_(weights, std=0.5)
    assert_close(stepped_loss(network, TOKENS, LENGTHS), network.loss(no_vectors(len(TOKENS)), TOKENS, LENGTHS))


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_selected_rows_go_on_as_if_they_had_been_the_whole_batch(name):
    network, rows = NETWORKS[name](), torch.tensor([2, 0, 2, 1])
    state = network.start(no_vectors(3))
    for previous in previous_tokens(TOKENS).T[:3]:
        _, state = network.step(previous, state)
    logits, _ = network.step(TOKENS[rows, 2], network.select(state, rows))
    assert_close(logits, network.logits(no_vectors(4), TOKENS[rows])[3])


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 6))
def test_the_ngram_samples_from_the_scorers_model(tmp_path_factory, seed, order, longest):
    sentences, (held_out,) = random_sentences(seed, 80, longest), random_sentences(seed + 1, 1, 9, 19)
    network, tokens = counted(tmp_path_factory.mktemp("ngram"), sentences, order), torch.tensor([[*held_out, END]])
    model = KneserNey.fit([list(map(str, ids)) for ids in sentences], order, 19)
    logits = stepped(network, tokens)[0]
    assert_close(logits.exp().sum(1), torch.ones(len(logits)))
    expected = math.log(10) * model.log10_probability([list(map(str, held_out))])
    assert logits.gather(1, tokens.T).sum().item() == pytest.approx(expected, rel=1e-5)


def test_mixing_takes_the_weighted_mean_of_the_probabilities(tmp_path):
    network, ngram = NETWORKS["nnlm"](), counted(tmp_path, random_sentences(0, 80), 3)
    expected = 0.75 * stepped(network, TOKENS).softmax(2) + 0.25 * stepped(ngram, TOKENS).exp()
    assert_close(stepped(Interpolated(network, ngram), TOKENS).exp(), expected)


@pytest.mark.parametrize("system", ["ngram", "nnlm", "transformer"])
def test_a_beam_of_one_is_greedy(everything, system):
    model = OutlineModel.load(everything)
    assert model.sample(2, system=system, beam=1) == model.sample(2, system=system, temperature=0)
    assert len(model.sample(2, system=system, beam=3)) == 2


def perplexity(plan, name):
    run = plan.trained_run()
    system = Baseline(name, run, torch.device("cpu"), run.output_filter)
    return study_perplexity(name, SimpleNamespace(run=run, settings=run.settings.evaluation, system=lambda _: system))


def ngram_plan(text, cache, changes, **splits):
    builder = builder_for(text, cache, {"systems": "ngram"} | changes, **splits)
    builder.build(build_through(builder, "constraints").baselines["ngram"])
    return builder.plan


def test_perplexity_is_per_word_whatever_the_tokeniser(corpus, tmp_path):
    small, large = (ngram_plan(corpus, tmp_path, {"tokeniser.size": size, "ngram.order": 8}) for size in (300, 900))
    assert small.tokens.summary()["longest"] > 1.5 * large.tokens.summary()["longest"]
    fine, coarse = perplexity(small, "ngram"), perplexity(large, "ngram")
    assert fine["words"] == coarse["words"] > len(sample_texts(small.corpus.folder, "reference", 10**6))
    assert 0.5 < fine["perplexity"] / coarse["perplexity"] < 2


def test_the_5_gram_scores_141_2_on_the_penn_treebank(tmp_path):
    ptb = real_corpus("ptb")
    changes = {"tokeniser.kind": "tokenized", "tokeniser.size": 10_000, "tokeniser.min_count": 1}
    changes |= {"corpus.max_words": 100, "corpus.drop_overlap": False, "corpus.personal": "keep"}
    plan = ngram_plan(ptb / "train.txt", tmp_path, changes, valid=ptb / "valid.txt", reference=ptb / "test.txt")
    found = perplexity(plan, "ngram")
    assert (found["words"], round(found["perplexity"], 1)) == (82_430, 141.2)


def test_the_report_has_each_perplexity(everything):
    rows = json.loads((everything / "report/metrics.json").read_text())["perplexity"]["rows"]
    assert [row["system"] for row in rows] == ["ngram", "nnlm", "rnn", "gru", "lstm", "transformer"]
    page = (everything / "report/report.html").read_text()
    assert all(f"{row['perplexity']:.1f}" in page for row in rows)


def test_beam_search_gets_its_own_curves_and_the_best_one_counts(corpus, run):
    changes = {"systems": "ngram", "evaluation.noises": [0, 2], "evaluation.openings": [1, 3], "evaluation.beam": 2}
    changes |= {"evaluation.temperatures": [0.5, 1.0], "evaluation.length_rewards": [0, 3]}
    trained = train_here(corpus, run, changes).trained_run()
    rows, radius = json.loads((run / "report/metrics.json").read_text())["rows"], 2 * trained.settings.decoder.noise
    page, model = (run / "report/report.html").read_text(), OutlineModel.load(run)
    assert all(label in page for label in ("beam=2 noise=0", f"beam=2 noise={radius:g}", "beam=2 opening=3"))
    lengths = {row["decoding"]: row["length_mean"] for row in rows if row["system"] == "ngram"}
    assert lengths["beam=2 opening=3 reward=3"] > lengths["beam=2 opening=3"]
    assert model.sample(20, beam=2, seed=0, noise=0) != model.sample(20, beam=2, seed=0, noise=radius)
    assert model.sample(20, seed=0, noise=trained.sampling_radius) == model.sample(20, seed=0)

    figures = {"none": (100, 50), "T=0.5": (5, 400), "T=1.0": (20, 100), "beam=2 opening=1": (5, 200)}
    figures |= {"beam=2 opening=3": (20, 50), "beam=2 noise=0": (20, 25), f"beam=2 noise={radius:g}": (5, 100)}
    figures |= {"beam=2 opening=1 reward=3": (5, 300), "beam=2 opening=3 reward=3": (20, 75)}
    known = [row for row in rows if row["decoding"] in figures]
    known = [row | dict(zip(("fppl", "rppl"), figures[row["decoding"]], strict=True)) for row in known]
    found, point = compare_systems(trained, known, {}), "rppl_at_tenth_fppl"
    curves = {name: curve[point] for name, curve in found["rows"][1]["curves"].items()}
    assert curves == pytest.approx({"temperature": 200, "opening": 100, "opening reward=3": 150})
    assert found["against"] == {point: {"system": "ngram", "ratio": pytest.approx(0.5), "unmeasured": []}}

    sound = {key: rows[0][key] for key in ("length_mean", "distinct_sentences")} | {"copy_rate": 0}
    too_short = [row | sound | ({"length_mean": 0} if row["decoding"] == "T=0.5" else {}) for row in known]
    by_row = {each["decoding"]: each["ratio"] for each in compare_systems(trained, too_short, {})["against_rows"]}
    assert "T=0.5" not in by_row
    assert (by_row["T=1.0"], by_row["beam=2 opening=1"]) == pytest.approx((0.25, 0.5))
    assert list(by_row.values()) == sorted(by_row.values())


def test_outlines_are_held_against_the_best_model_on_equal_terms():
    def row(system, real, half, outside=False):
        return {"system": system, **dict(zip(POINTS, (real, half, None), strict=True)), "outside_data": outside}

    rivals = [row("arae", 1, 1), row("lstm", 40, None), row("ngram", 50, 80), row("gpt", 20, 30, True)]
    assert against_the_best([row("outlines", 50, 60), *rivals], ["lstm", "ngram", "gpt"]) == {
        "rppl_at_real_fppl": {"system": "lstm", "ratio": 1.25, "unmeasured": []},
        "rppl_at_half_fppl": {"system": "ngram", "ratio": 0.75, "unmeasured": ["lstm"]},
    }
    assert against_the_best([row("outlines", 50, None, True), *rivals], ["lstm", "ngram", "gpt"]) == {
        "rppl_at_real_fppl": {"system": "gpt", "ratio": 2.5, "unmeasured": []}
    }
    assert against_the_best([row("outlines", 50, 60, True), *rivals[:3]], ["lstm", "ngram", "gpt"]) == (
        against_the_best([row("outlines", 50, 60), *rivals], ["lstm", "ngram", "gpt"])
    )


@pytest.mark.hub
class TestGpt:
    NAME = "distilbert/distilgpt2"

    @pytest.fixture(scope="class")
    @classmethod
    def network(cls):
        pytest.importorskip("sentence_transformers")

        return CausalLm(cls.NAME, CausalLmShape(20), "gpt.name").requires_grad_(False)

    def test_its_cache_and_its_loss_agree_with_the_library(self, network):
        text = "A dog spells <|endoftext|> out."
        tokens = torch.tensor(network.tokeniser.encode([text]))
        assert network.tokeniser.decode([tokens[0, :-1].tolist()]) == [text]
        native, lengths = (
            network.native[torch.cat([torch.tensor([[START]]), tokens], 1)],
            torch.tensor(tokens.shape[1:]),
        )
        expected = network.model(native, labels=native).loss * tokens.shape[1]
        assert_close(network.loss(no_vectors(1), tokens, lengths), expected, rtol=1e-4, atol=0)
        assert_close(stepped_loss(network, tokens.repeat(2, 1), lengths.repeat(2)), 2 * expected, rtol=1e-4, atol=0)

    @pytest.mark.parametrize("name", [None, pytest.param(NAME, marks=pytest.mark.slow)])
    @pytest.mark.slow
    def test_it_is_tuned_stored_and_marked_everywhere(self, name, nlo, tmp_path):
        name = name or save_tiny(tmp_path / "gpt2", "gpt2")
        network = CausalLm(name, CausalLmShape(20), "gpt.name").requires_grad_(False)
        changes = {"systems": "gpt", "gpt.name": name, "gpt.steps": 2, "gpt.batch_size": 4, "gpt.warmup_steps": 0}
        changes |= {"evaluation.samples": 10, "evaluation.perplexity_sentences": 10, "evaluation.neighbours": 0}
        corpus = write_lines(tmp_path / "short.txt", demo_lines(260))
        plan = train_here(corpus, tmp_path / "run", changes | {"evaluation.temperatures": [0.7]})
        sentences = sample_texts(plan.corpus.folder, "reference", 10)
        tuned = Baseline("gpt", plan.trained_run(), torch.device("cpu"), lambda: NO_FILTER).decoder
        assert negative_log_likelihood(tuned, sentences) < negative_log_likelihood(network, sentences)
        page = (tmp_path / "run/report/report.html").read_text()
        assert "gpt (outside data)" in page
        assert "fine-tuned for 2 steps" in page
        assert "gpt (outside data)" in nlo("evaluate", tmp_path / "run").ok().out
        sampled = nlo("sample", tmp_path / "run", "--system", "gpt", "-n", 3).ok()
        assert len(sampled.lines) == 3
        assert "outside data" in sampled.err
        sheet = ["--systems", "outlines,gpt", "-n", 2, "--out", tmp_path / "sheet.csv"]
        assert "outside data" in nlo("ab", tmp_path / "run", *sheet).ok().err

    def test_a_wrong_model_is_refused_before_any_work(self, network, nlo, corpus, tmp_path):
        changes = {"systems": "gpt", "gpt.name": tmp_path}
        nlo("train", corpus, "--out", tmp_path / "run", *flags(changes)).refused("Cannot load gpt.name")
