import json

import pytest
import torch
from harness import DATA, demo_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.moments import Moments, frechet_distance
from nlo_core.metrics.overlap import Hashes
from nlo_core.metrics.self_bleu import self_bleu


@pytest.fixture
def score(nlo, tmp_path):
    def call(samples, reference, *options):
        files = write_lines(tmp_path / "samples.txt", samples), write_lines(tmp_path / "reference.txt", reference)
        return json.loads(nlo("score", files[0], "--reference", files[1], "--json", *options).ok().out)

    return call


def test_collapse_raises_rppl(score):
    reference, real = demo_lines(500, seed=1), demo_lines(500, seed=2)
    rppl = [score(real[:distinct] * (500 // distinct), reference)["rppl"] for distinct in (500, 10, 1)]
    assert rppl[0] * 3 < rppl[1] < rppl[2]
    assert score(real[:1] * 500, reference, "--vocab-pad", 0)["rppl"] < rppl[0], "the padding is what does it"


def test_garbled_text_raises_fppl(score):
    reference, real = demo_lines(500, seed=1), demo_lines(200, seed=2)
    backwards = [" ".join(reversed(line.split())) for line in real]
    assert score(backwards, reference)["fppl"] > 5 * score(real, reference)["fppl"]


def test_case_and_spacing_do_not_count_unless_tokenized(score):
    reference, real = demo_lines(200, seed=1), demo_lines(100, seed=2)
    spaced = [line.upper().replace(".", " .") for line in real]
    assert score(spaced, reference) == score(real, reference)
    assert score(spaced, reference, "--tokenized")["fppl"] > score(real, reference, "--tokenized")["fppl"]


def test_counts_on_a_worked_example(score, tmp_path):
    train = write_lines(tmp_path / "train.txt", ["A b c d", "x b c d e y"])
    scores = score(["a b c d", "a b c d", "b c d e f", "z"], ["a b", "c d e"], "--train", train)
    assert scores["protocol"]["vocab_pad"] == 5 + 3
    assert scores["copy_rate"] == 2 / 4
    assert scores["copy_rate_4grams"] == 3 / 4
    assert scores["distinct_sentences"] == 3 / 4
    assert [scores[f"distinct_{n}grams"] for n in (1, 2, 3, 4)] == [7, 5, 4, 3]
    assert [scores[f"valid_{n}grams"] for n in (1, 2, 3, 4)] == [12 / 14, 6 / 10, 1 / 7, 0]
    assert scores["length_mean"] == 3.5


@pytest.mark.parametrize("options", [[], ["--tokenized"]])
def test_reserved_marks_are_ordinary_words(score, options):
    marked = score(["a <s> a </s> <UNK>", "a <unk>"], ["<unk> a <s> a", "a </s> a"], *options)
    plain = score(["a p a q r", "a r"], ["r a p a", "a q a"], *options)
    assert marked["protocol"].pop("reference_digest") != plain["protocol"].pop("reference_digest")
    assert marked == plain


def test_samples_takes_a_seeded_number(score, nlo, tmp_path):
    reference, real = demo_lines(100, seed=1), demo_lines(300, seed=2)
    taken = score(real, reference, "--samples", 50, "--max-reference", 60)
    assert (taken["protocol"]["samples"], taken["protocol"]["reference_sentences"]) == (50, 60)
    assert taken == score(real, reference, "--samples", 50, "--max-reference", 60)
    assert taken["fppl"] != score(real, reference, "--samples", 50, "--max-reference", 60, "--seed", 1)["fppl"]
    nlo("score", tmp_path / "samples.txt", "--reference", tmp_path / "reference.txt", "--samples", 301).refused(300)


@pytest.mark.parametrize("content", ["", "\n \n"])
def test_an_empty_file_is_refused(nlo, corpus, tmp_path, content):
    (empty := tmp_path / "nothing.txt").write_text(content)
    nlo("score", empty, "--reference", corpus).refused(empty, "empty")
    nlo("score", corpus, "--reference", empty).refused(empty, "empty")


def test_the_plain_output_copes_with_sentences_too_short_for_4grams(nlo, tmp_path):
    file = write_lines(tmp_path / "short.txt", ["yes", "no"])
    assert "copies    100.0% of sentences and n/a" in nlo("score", file, "--reference", file, "--train", file).ok().out


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=6), min_size=1, max_size=20))
def test_hashes_count_ngrams_as_tuples_do(sentences):
    for n, hashes in Hashes.of(sentences).ngrams.items():
        grams = [tuple(words[at : at + n]) for words in sentences for at in range(len(words) - n + 1)]
        assert (len(hashes), len(set(hashes))) == (len(grams), len(set(grams)))


def test_bleu_ignores_case_and_tokenisation():
    assert bleu(["a man 's dog runs ."], ["A man's dog runs."]) == pytest.approx(100)
    assert bleu(["a b c d e"], ["a b c d x"]) == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


def test_frechet_distance_of_known_gaussians():
    real = Moments(torch.zeros(2), torch.eye(2))
    assert frechet_distance(real, Moments(torch.tensor([3.0, 0]), 4 * torch.eye(2))) == pytest.approx((9 + 2) / 2)


def test_a_script_without_spaces_is_scored_by_its_characters(nlo):
    def scored(name, *options):
        files = DATA / f"inputs/thai_{name}.txt", "--reference", DATA / "inputs/thai_reference.txt"
        return json.loads(nlo("score", *files, "--json", *options).ok().out)

    assert 5 * scored("close")["fppl"] < scored("noise")["fppl"]
    assert scored("close")["protocol"]["version"] == 3
    for lines in ((DATA / "inputs/thai_close.txt").read_text().splitlines(), ["ສະບາຍດີຕອນເຊົ້າ"], ["Hello there"]):
        assert bleu(lines, lines) == pytest.approx(100)


def test_empty_samples_are_counted(nlo):
    outcome = nlo(
        "score", DATA / "inputs/mostly_blank.txt", "--reference", DATA / "inputs/reference.txt", "--json"
    ).ok()
    assert json.loads(outcome.out)["empty_samples"] == 18
    assert "18 of the samples" in outcome.err


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=9), min_size=2, max_size=8))
def test_self_bleu_is_nltks_as_texygen_calls_it(samples):
    for order, found in self_bleu(samples).items():
        scores = [
            sentence_bleu(samples[:row] + samples[row + 1 :], own, [1 / order] * order, SmoothingFunction().method1)
            for row, own in enumerate(samples)
        ]
        assert found == pytest.approx(sum(scores) / len(scores))
