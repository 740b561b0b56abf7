"""Every route of the scorer gives what KenLM's own programs give."""

import json
import sys

import numpy as np
import pytest
from harness import CORPORA, DATA, demo_lines, real_corpus
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.metrics import language_model
from nlo_core.metrics.kneser_ney import KneserNey

ROUTES = [
    pytest.param(route, marks=pytest.mark.skipif(route not in language_model.available_routes(), reason=reason))
    for route, reason in [("lmplz+kenlm", "needs `make lmplz`"), ("builtin+kenlm", "needs KenLM"), ("builtin", "")]
]
texts = st.lists(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=7), min_size=1, max_size=40)


def read_cases(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def check(case, train, test, route):
    model = language_model.fit(train, case["order"], case["vocab_pad"], route)
    assert language_model.perplexity(model, test) == pytest.approx(case["perplexity"], rel=1e-4)
    if route == "builtin":
        assert [len(table.keys) for table in model.tables] == case["ngrams"]
        np.testing.assert_allclose([table.discounts for table in model.tables], case["discounts"], atol=1e-4)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", read_cases(DATA / "lmplz-demo.jsonl"))
def test_lmplzs_figures_on_demo_text(case, route):
    train = [line.lower().split() for line in demo_lines(case["sentences"], seed=1)] * case["repeats"]
    check(case, train, [line.lower().split() for line in demo_lines(1000, seed=2)], route)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", read_cases(CORPORA / "kenlm/expected.jsonl"), ids=lambda case: case["case"])
def test_lmplzs_figures_on_real_corpora(case, route):
    def words(part):
        lines = real_corpus(part["file"]).read_text(encoding="utf-8").splitlines()[: part["first_lines"]]
        return [line.replace("<unk>", "_unk_").split() for line in lines] * part.get("repeated", 1)

    check(case, words(case["train"]), words(case["test"]), route)


@pytest.mark.parametrize("route", ROUTES[:2])
@given(train=texts, test=texts, order=st.integers(2, 6), pad=st.sampled_from([0, 50]))
def test_routes_agree_on_any_small_text(route, train, test, order, pad):
    figures = [language_model.fit(train, order, pad, how).log10_probability(test) for how in (route, "builtin")]
    assert figures[0] == pytest.approx(figures[1], rel=1e-4, abs=1e-4)


@given(texts)
def test_probabilities_add_up_to_one(train):
    unigrams, bigrams = KneserNey.fit(train, 2, 0).tables
    size = len(unigrams.keys)
    for context in range(size):
        following = 10 ** (unigrams.log_backoff[context] + unigrams.log_probability)
        seen = bigrams.keys // size == context
        following[bigrams.keys[seen] % size] = 10 ** bigrams.log_probability[seen]
        assert np.delete(following, 1).sum() == pytest.approx(1)  # <s> is never predicted


def test_without_kenlm_our_own_tables_score(monkeypatch):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    monkeypatch.setattr(language_model, "_has_kenlm", language_model._has_kenlm.__wrapped__)
    assert language_model.available_routes() == ["builtin"]
