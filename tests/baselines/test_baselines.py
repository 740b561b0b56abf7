import json
import shutil

import pytest
import torch
from harness import EVERYTHING, PAIR_FLAGS, build_through, builder_for, flags, numbered_tokens
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.networks.decoder import no_vectors
from nlo_core.networks.lstm import LstmDecoder, LstmDropout, LstmShape
from nlo_core.training.workers import Draws, WorkerGroup, seeded_weights

TOKENS, LENGTHS = torch.arange(2, 20).view(3, 6), torch.tensor([6, 6, 6])


def network(layers, **rates):
    with seeded_weights(0, "lstm"):
        return LstmDecoder(LstmShape(20, 4, 6, layers, 10), numbered_tokens(20), LstmDropout(**rates))


def dropped_loss(lstm):
    return lstm.loss(no_vectors(3), TOKENS, LENGTHS, Draws(WorkerGroup(), 3, 0))


def test_no_dropout_is_no_change():
    lstm = network(3)
    assert_close(lstm.loss(no_vectors(3), TOKENS, LENGTHS), dropped_loss(lstm))


@pytest.mark.parametrize("name", LstmDropout._fields)
def test_each_dropout_acts(name):
    assert dropped_loss(network(2, **{name: 0.5})) != dropped_loss(network(2))


def test_weight_drop_cuts_the_same_connections_for_a_whole_batch():
    lstm = network(1, weight=0.5)
    dropped_loss(lstm).backward()
    assert 0.35 < (lstm.lstms[0].weight_hh_l0.grad == 0).float().mean() < 0.65
    assert (lstm.lstms[0].weight_ih_l0.grad != 0).all()


def test_the_critic_trains_the_araes_encoder(corpus, run):
    def last_loss(weight):
        changes = {"systems": "arae", "arae.adversarial_weight": weight}
        plan = build_through(builder_for(corpus, run / "stages", changes), "arae")
        return plan.baselines["arae"].curve()[-1]["valid_loss"]

    assert last_loss(1) != last_loss(0)


@pytest.mark.parametrize("system", ["ngram", "nnlm", "rnn", "gru", "lstm", "transformer", "arae"])
def test_a_baseline_is_sampled_from_a_moved_model(everything, nlo, tmp_path, system):
    moved = shutil.copytree(everything / "model", tmp_path / "moved")
    lines = nlo("sample", moved, "--system", system, "-n", 20, "--seed", 1).ok().lines
    assert len(lines) == 20
    assert lines == OutlineModel.load(everything).sample(20, seed=1, system=system)
    assert lines != OutlineModel.load(everything).sample(20, seed=1)


def test_the_report_compares_every_system(everything):
    metrics = json.loads((everything / "report/metrics.json").read_text())
    systems = [row["system"] for row in metrics["comparison"]["rows"]]
    assert systems == ["outlines", "flow", "ngram", "nnlm", "rnn", "gru", "lstm", "transformer", "arae"]
    assert {(name, "T=1.0") for name in systems} <= {(row["system"], row["decoding"]) for row in metrics["rows"]}
    assert "No plain language model was trained" not in (everything / "report/report.html").read_text()


def test_adding_a_baseline_trains_nothing_else(nlo, corpus, run):
    planned = nlo("train", corpus, "--out", run, *flags(), "--systems", "LSTM", "--dry-run").ok()
    assert planned.would_run == ["lstm", "evaluation"]
    assert "--overwrite" not in planned.out


def test_leaving_a_baseline_out_needs_overwrite(nlo, pairs, everything, tmp_path):
    run = shutil.copytree(everything, tmp_path / "run")
    outcome = nlo(
        "train",
        pairs,
        *PAIR_FLAGS,
        "--out",
        run,
        *flags(EVERYTHING | {"systems": EVERYTHING["systems"].replace("arae", "")}),
    )
    outcome.refused("would remove: arae.", "--overwrite")
