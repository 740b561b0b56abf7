"""`--prior`, in a whole run."""

import json
import math
import shutil

import pytest
import torch
from harness import PAIR_FLAGS, demo_lines, flags, train_here, verdicts
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import OutlineModel
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.evaluation.frechet import FrechetScorer
from nlo_core.metrics.curves import temperature_for
from nlo_core.pipeline.settings import read_settings
from nlo_core.storage.location import Location


@pytest.fixture(scope="module")
def three(labelled, tmp_path_factory):
    """The labelled run, with two more priors."""
    run = shutil.copytree(labelled, tmp_path_factory.mktemp("priors") / "run")
    source = Source(str(labelled.parent / "rows.jsonl"), options=ReadOptions(label_column="label"))
    changes = read_settings(Location.parse(run / "config.yaml")).values
    changes |= {"prior": "gmm", "other_priors": "wgan,flow", "flow.steps": 300, "sampling.noise": 0.5}
    train_here(source, run, changes | {"evaluation.shifts": 0, "evaluation.candidates": 1})
    return run


def test_another_prior_trains_no_other_network(three):
    assert [len(list(three.glob(f"stages/{name}-*"))) for name in ("encoder", "decoder", "gan", "gmm")] == [1] * 4
    assert OutlineModel.load(three).priors == ["gmm", "flow", "wgan"]


@pytest.mark.parametrize("prior", ["gmm", "flow"])
def test_each_prior_follows_its_label_and_interpolates(nlo, three, prior):
    for label in ("well", "badly"):
        lines = nlo("sample", three, "--prior", prior, "--label", label, "-n", 100, "--seed", 0).ok().lines
        assert sum(line.endswith(label) for line in lines) >= 90
        path = nlo("interpolate", three, "--prior", prior, "--label", label, "--steps", 5, "--seed", 1).ok().lines
        assert [line.split()[-1] for line in path] == [label] * 5
        assert path[0] != path[-1]


def test_the_report_compares_every_prior_on_the_samples_that_the_model_writes(three):
    metrics = json.loads((three / "report/metrics.json").read_text())
    assert [row["system"] for row in metrics["comparison"]["rows"]] == ["outlines", "flow", "wgan"]
    assert all(row["frechet"] > 0 for row in metrics["rows"])
    for system, prior in [("outlines", None), ("flow", "flow"), ("wgan", "wgan")]:
        shown = [each["text"] for each in metrics["samples"] if (each["system"], each["decoding"]) == (system, "T=0.7")]
        assert OutlineModel.load(three, prior=prior).sample(100, seed=0)[:10] == shown


def test_choosing_another_prior_keeps_the_trained_one(nlo, corpus, run):
    planned = nlo("train", corpus, "--out", run, *flags(), "--prior", "Flow", "--dry-run").ok()
    assert (planned.would_run, planned.stages["gan"]) == (["flow", "evaluation"], "finished")
    assert "--overwrite" not in planned.out


def test_what_a_prior_cannot_do_is_refused(nlo, corpus, pairs, trained, tmp_path):
    start = ["--out", tmp_path / "new", *flags()]
    nlo("train", corpus, *start, "--prior", "vae").refused("wgan, gmm, flow, ppca or MODULE:CLASS")
    nlo("train", corpus, *start, "--prior", "gmm", "--set", "gan.codes=3").refused("--prior does not name wgan")
    nlo("train", pairs, *PAIR_FLAGS, *start, "--prior", "gmm").refused("no given sentence")
    own = ["--encoder", "a/b", "--set", "evaluation.frechet_encoder=a/b"]
    nlo("train", corpus, *start, *own).refused("other than the run's own")
    nlo("sample", trained, "--prior", "flow").refused("no prior 'flow'; it has wgan")


@pytest.mark.parametrize(
    "encoder", [None, pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.hub)]
)
def test_the_frechet_distance_ranks_real_text_before_collapsed_or_foreign_text(encoder):
    lines = demo_lines(400)
    frechet_scorer = FrechetScorer(lines[:200], encoder, torch.device("cpu"))
    assert frechet_scorer.distance(lines[:200]) == pytest.approx(0, abs=1e-3)
    assert 2 * frechet_scorer.distance(lines[200:]) < min(
        frechet_scorer.distance(lines[:3] * 9), frechet_scorer.distance(verdicts(50))
    )


@given(st.floats(0.3, 1.4), st.floats(2, 5))
def test_the_temperature_for_an_fppl_is_found(wanted, steepness):
    def fppl(temperature):
        return 4 * math.exp(steepness * temperature**2)

    assert fppl(temperature_for(fppl(wanted), fppl)) == pytest.approx(fppl(wanted), rel=0.02)
    assert temperature_for(1, fppl) == 0.1


def test_a_presets_prior_gives_way_for_pairs_and_a_chosen_one_is_refused(nlo, pairs, tmp_path):
    command = [
        "train",
        pairs,
        *PAIR_FLAGS,
        "--preset",
        "embeddings",
        "--encoder",
        "lsa",
        "--out",
        tmp_path,
        "--settings",
    ]
    assert "prior: flow" in nlo(*command).ok().out
    nlo(*command, "--prior", "ppca").refused("takes no given sentence")
