import json

import numpy as np
import pytest
import torch
from harness import verdicts, write_lines

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.text import identity
from nlo_core.generation.paraphrasing import LabelAxis, _offsets

SENTENCES = verdicts(30, seed=5)


@pytest.fixture(scope="module")
def model(labelled):
    return OutlineModel.load(labelled)


def test_variants_differ_from_their_sentence_and_from_each_other(model):
    found = model.paraphrase(SENTENCES, 4, seed=1)
    assert [len({identity(text) for text in [one, *own]}) for one, own in zip(SENTENCES, found, strict=True)] == [
        5
    ] * 30
    assert found == model.paraphrase(SENTENCES, 4, seed=1) != model.paraphrase(SENTENCES, 4, seed=2)
    assert model.paraphrase([]) == []


def test_variants_lie_farther_at_a_larger_distance(model):
    def gap(distance):
        variants = [own[0] for own in model.paraphrase(SENTENCES, 1, distance=distance, seed=0)]
        return np.linalg.norm(model.encode(variants) - model.encode(SENTENCES), axis=1).mean()

    assert gap(0) < gap(1) < gap(4)


def test_a_distance_of_one_is_the_spread_of_real_outlines(model):
    real = model._outlines.vectors(verdicts(800))
    spread = (real - real.mean(0)).square().sum(1).mean().sqrt()
    steps = _offsets(model._outlines, 10, 1, torch.Generator())
    assert steps.norm(dim=1).tolist() == pytest.approx([float(spread)] * 10, rel=0.1)


def test_a_shift_moves_only_along_the_axis_and_only_forwards():
    axis = LabelAxis(torch.tensor([2.0, 5]), torch.tensor([1.0, 0]))
    vectors = torch.tensor([[-2.0, 1], [3, 1]])
    assert axis.shifted(vectors, 1).tolist() == [[2, 1], [3, 1]]
    assert axis.shifted(vectors, 0.5).tolist() == [[0, 1], [3, 1]]


def test_a_larger_shift_flips_more_labels(labelled):
    metrics = json.loads((labelled / "report/metrics.json").read_text())
    rows = metrics["shifts"]["rows"]
    assert rows[-1]["flips"] > rows[0]["flips"] + 0.3
    assert metrics["candidates"]["bleu"] > metrics["reconstruction_bleu"]
    assert "Shifting toward another label" in (labelled / "report/report.html").read_text()


def test_the_command_takes_a_sentence_or_a_file(nlo, model, labelled, tmp_path):
    file, label = write_lines(tmp_path / "two.txt", SENTENCES[:2]), model.labels[0]
    (one,) = model.paraphrase(SENTENCES[:1], label=label, shift=2, seed=0)
    assert nlo("paraphrase", labelled, SENTENCES[0], "--label", label.upper(), "--shift", 2, "--seed", 0).lines == one
    first, second = model.paraphrase(SENTENCES[:2], 2, seed=0)
    command = ["paraphrase", labelled, "--file", file, "-n", 2, "--seed", 0]
    assert nlo(*command).ok().lines == [*first, "", *second, ""]
    assert json.loads(nlo(*command, "--json").ok().lines[1]) == {"text": SENTENCES[1], "variants": second}
    few = nlo("paraphrase", labelled, SENTENCES[0], "--distance", 0, "--candidates", 1).ok()
    assert len(few.lines) <= 1
    assert "fewer than 5 distinct variants" in few.err
    nlo("paraphrase", labelled, file).refused("--file")
    nlo("paraphrase", labelled, "собака " * 25, "-n", 1, "--candidates", 1).ok()  # too many bytes to name a file
    nlo("paraphrase", labelled).refused("one sentence")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 0}, "from 1 to 100"),
        ({"distance": float("nan")}, "distance must"),
        ({"shift": 1}, "needs a label"),
        ({"label": "purple"}, "no label 'purple'"),
        ({"candidates": 5000}, "candidates"),
        ({"sentences": [" "]}, "empty"),
        ({"sentences": "one string"}, "list of strings"),
    ],
)
def test_bad_arguments_are_refused(model, options, words):
    with pytest.raises(NloError, match=words):
        model.paraphrase(**{"sentences": SENTENCES} | options)


def test_only_a_label_of_single_sentences_can_be_shifted_toward(trained, everything):
    with pytest.raises(NloError, match="without labels"):
        OutlineModel.load(trained).paraphrase(SENTENCES, label="same")
    with pytest.raises(NloError, match="describe pairs"):
        OutlineModel.load(everything).paraphrase(SENTENCES, label="same")
