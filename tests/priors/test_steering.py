"""Labels, given sentences and InfoGAN codes."""

import json
from statistics import fmean

import pytest
import torch
from harness import build_through, builder_for, demo_lines, flags, train_here, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus import demo
from nlo_core.metrics.classifier import Classifier
from nlo_core.networks.conditions import Condition
from nlo_core.networks.wgan import GanShape, Generator
from nlo_core.networks.wgan_step import GanSettings, WganStep
from nlo_core.training.workers import Draws, WorkerGroup, seeded_weights

LEARNED = {
    "corpus.limit": 4000,
    "tokeniser.size": 1500,
    "encoder.embedding": 32,
    "encoder.hidden": 48,
    "encoder.batch_size": 32,
    "encoder.steps": 400,
    "decoder.embedding": 32,
    "decoder.hidden": 48,
    "decoder.noise": 0.5,
    "decoder.steps": 500,
    "gan.hidden": 48,
    "gan.batch_size": 64,
    "gan.steps": 600,
    "gan.codes": 3,
    "evaluation.steered_samples": 600,
}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    out = tmp_path_factory.mktemp("labelled")
    train_here("demo", out, LEARNED)
    return out


def metrics(run):
    return json.loads((run / "report/metrics.json").read_text())


def trained_gan(shape, steps, data, **changes):
    """A small GAN, trained on `data(draws)`, which gives real vectors and their condition."""
    rates = {"generator_learning_rate": 2e-3, "critic_learning_rate": 2e-3}
    settings = GanSettings(noise_size=4, critic_steps=2, penalty=0.1, average=0.9, **rates | changes)
    with seeded_weights(0, "game"):
        gan = WganStep(Generator(shape), settings, WorkerGroup())
    for number in range(1, steps + 1):
        draws = Draws(WorkerGroup(), settings.batch_size, 0, number)
        gan.step(number, *data(draws), draws)
    return gan


def two_labelled_modes(draws):
    labels = (draws.uniform(2) < 0.5).long()
    return 2.0 * labels.unsqueeze(2) - 1 + 0.1 * draws.normal(2, 2), Condition(labels)


def test_only_the_critic_updates_the_label_embedding():
    def embedding(steps, **rates):
        return trained_gan(
            GanShape(2, 4, 16, 3, "ab", 8), steps, two_labelled_modes, **rates
        ).generator.embedding.weight

    start = embedding(0)
    assert (embedding(5, critic_learning_rate=1e-12, generator_learning_rate=0.1) - start).abs().max() < 1e-6
    assert (embedding(5, critic_learning_rate=0.1, generator_learning_rate=1e-12) - start).abs().max() > 0.05


def test_the_regression_term_ties_a_vector_to_the_given_one():
    def opposite(draws):
        given = draws.normal(2, 2)
        return -given, Condition(given=given)

    def error(weight):
        # The critic stands still, so only the regression term can teach the relation.
        gan = trained_gan(
            GanShape(2, 4, 16, 3, given=True), 200, opposite, regression=weight, critic_learning_rate=1e-12
        )
        given = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
        return (gan.average.sample(500, torch.Generator(), Condition(given=given)) + given).square().mean()

    assert error(10) < 0.1 < 0.5 < error(0)


@pytest.mark.parametrize(("weight", "low", "high"), [(1, 0.95, 1), (0, 0, 0.5)])
def test_the_code_can_be_recovered_from_generated_vectors(weight, low, high):
    shape = GanShape(2, 4, 32, 3, codes=4)
    gan = trained_gan(shape, 400, lambda draws: (draws.normal(2, 2), Condition()), code_weight=weight, code_noise=0.2)
    codes = torch.arange(1000) % 4
    vectors = gan.average.sample(1000, torch.Generator().manual_seed(0), Condition(code=codes))
    assert low <= (gan.recogniser(vectors).argmax(1) == codes).float().mean() <= high


@pytest.mark.slow
def test_the_code_changes_the_text(labelled, nlo):
    texts = [nlo("sample", labelled, "-n", 30, "--greedy", "--seed", 0, "--code", code).ok().lines for code in (0, 1)]
    assert sum(first != second for first, second in zip(*texts, strict=True)) >= 20
    assert metrics(labelled)["codes"]["accuracy"] > 1.5 * metrics(labelled)["codes"]["chance"]


def test_samples_have_the_label_asked_for(labelled, nlo):
    judge = Classifier(*zip(*demo.corpus(2000, seed=5), strict=True))
    assert OutlineModel.load(labelled).labels == sorted(demo.LABELS)
    for label in demo.LABELS:
        samples = nlo("sample", labelled, "-n", 100, "--seed", 0, "--label", f" {label.upper()}").ok().lines
        assert fmean(found == label for found in judge.predict(samples)) > 0.7
    real, *rows = metrics(labelled)["labels"]["rows"]
    assert real["accuracy"] > 0.95
    assert all(row["accuracy"] > 0.7 and list(row["labels"]) == sorted(demo.LABELS) for row in rows)


def test_a_given_sentence_changes_the_samples(everything, nlo):
    first, second, again = (
        nlo("sample", everything, "-n", 30, "--seed", 0, "--label", "same", "--given", given).ok().lines
        for given in [*demo_lines(2), f"  {demo_lines(1)[0]}\n"]
    )
    assert first == again != second


def test_pairs_are_set_beside_their_controls(everything):
    rows = {row["system"]: row for row in metrics(everything)["pairs"]["rows"]}
    assert list(rows) == ["real", "outlines", "seq2seq", "shuffled", "wrong_label"]
    assert rows["real"]["echoes"] > 0.25 > rows["shuffled"]["echoes"]
    assert rows["real"]["fppl"] == pytest.approx(rows["shuffled"]["fppl"])
    assert len({tuple(each["given"] for each in row["examples"]) for row in rows.values()}) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--label", "alike"], ["'alike'", "other, same"]),
        (["--code", 3], ["from 0 to 2"]),
        (["--given", " "], ["is empty"]),
        (["--system", "lstm", "--label", "same"], ["lstm", "does not take labels"]),
        (["--system", "seq2seq"], ["needs a given sentence and a label"]),
        (["--system", "gpt"], ["'gpt'", "lstm, ngram, nnlm"]),
    ],
)
def test_bad_steering_gets_one_message(everything, nlo, options, words):
    nlo("sample", everything, *options).refused(*words)


@pytest.mark.parametrize(
    ("option", "value", "fix"),
    [("--label", "a", "--label-column"), ("--given", "A cat.", "--given-column"), ("--code", 0, "gan.codes")],
)
def test_a_plain_model_says_how_to_train_for_steering(trained, nlo, option, value, fix):
    nlo("sample", trained, option, value).refused(fix)


def test_a_file_for_each_label_makes_the_gan_conditional(tmp_path):
    (folder := tmp_path / "reviews").mkdir()
    for seed in (0, 1):
        write_lines(folder / f"sentiment.train.{seed}", demo_lines(200 + 300 * seed, seed))
    plan = build_through(builder_for(folder, tmp_path / "cache"), "corpus")
    counts = plan.corpus.summary()["labels"]
    assert plan.survey.labelled
    assert list(counts) == ["negative", "positive"]
    assert counts["positive"] > 2 * counts["negative"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--systems", "seq2seq"], "--given-column"),
        (["--systems", "bert"], "lstm"),
        (["--set", "evaluation.judge=x"], "pairs"),
    ],
)
def test_what_a_corpus_cannot_serve_is_refused_before_training(nlo, corpus, tmp_path, options, words):
    nlo("train", corpus, "--out", tmp_path, *flags(), *options).refused(words)
