"""MAUVE against its authors' package, and on text that is known to be bad."""

import json
import random

import numpy as np
import pytest
import torch
from harness import demo_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import save_tiny

from nlo_core.metrics.mauve import frontier_area, mauve
from nlo_core.networks.featuriser import Featuriser

authors = pytest.importorskip("mauve")


@pytest.mark.parametrize("shift", [0, 0.5, 1, 3])
def test_it_agrees_with_the_authors_package(shift):
    rng = np.random.default_rng(0)
    real, generated = rng.normal(size=(2, 600, 6)) + np.eye(6)[0] * [[[0]], [[shift]]]
    theirs = authors.compute_mauve(p_features=real, q_features=generated)
    assert frontier_area(theirs.p_hist, theirs.q_hist) == pytest.approx(theirs.mauve, abs=1e-6)
    assert mauve(real, generated) == pytest.approx(theirs.mauve, abs=0.06), "only the clusters differ"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=8))
def test_the_area_is_symmetric_and_is_one_for_equal_shares(counts):
    p, q = (own / own.sum() for own in np.array([(1, 0), (0, 1), *counts], float).T)
    assert 0 < frontier_area(p, q) == pytest.approx(frontier_area(q, p))
    assert frontier_area(p, q) <= frontier_area(p, p) + 1e-9 == pytest.approx(1)


def test_a_feature_is_the_last_state_of_the_text_alone(tmp_path):
    featuriser = Featuriser(save_tiny(tmp_path, "gpt2"), torch.device("cpu"))
    texts = demo_lines(30)
    with torch.no_grad():
        alone = [featuriser._model(torch.tensor([featuriser._tokeniser.encode(text)]))[0][0, -1] for text in texts]
    np.testing.assert_allclose(featuriser(texts), torch.stack(alone), atol=1e-5)


@pytest.mark.hub
@pytest.mark.slow
def test_collapsed_and_shuffled_samples_fall(nlo, tmp_path):
    real, rng = demo_lines(100, seed=2), random.Random(0)
    reference = write_lines(tmp_path / "reference.txt", demo_lines(100, seed=1))

    def score(samples):
        command = ["score", write_lines(tmp_path / "samples.txt", samples), "--reference", reference, "--json"]
        found = json.loads(nlo(*command, "--mauve", "distilbert/distilgpt2").ok().out)
        assert found["protocol"]["mauve_featuriser"] == "distilbert/distilgpt2"
        return found["mauve"]

    assert score(real) > 0.8
    assert score(real[:1] * 100) < 0.3
    assert score([" ".join(rng.sample(words, len(words))) for words in map(str.split, real)]) < 0.3
