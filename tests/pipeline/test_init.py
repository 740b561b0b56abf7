"""`--init`: a run on new text that keeps an earlier model's encoder, and goes on training the rest."""

import json
import shutil

import numpy as np
import pytest
import torch
from harness import build_through, builder_for, demo_lines, objective_of, request_for, train_here, write_lines
from tiny_models import save_tiny
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.decoders.transformer import OutlineTransformer, OutlineTransformerShape
from nlo_core.errors import NloError
from nlo_core.events import ignore
from nlo_core.generation.systems import load_prior
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from nlo_core.training.warm_start import start_decoder_from
from nlo_core.training.workers import WorkerGroup


@pytest.fixture
def later(tmp_path):
    return write_lines(tmp_path / "later.txt", demo_lines(800, seed=1))


def plan_of(run):
    return RunFolder(Location.parse(run)).plan({})


def test_it_keeps_the_vectors_starts_ahead_and_then_needs_the_earlier_run_no_more(nlo, run, later, tmp_path):
    old, sentences = plan_of(run), demo_lines(5, seed=2)
    vectors, new = OutlineModel.load(run).encode(sentences), tmp_path / "new"
    plan = train_here(later, new, {"init.model": str(run), "decoder.steps": 25}, base={}, preset=None)
    np.testing.assert_array_equal(OutlineModel.load(new).encode(sentences), vectors)
    for name in ("tokens", "encoder", "transform"):
        assert plan.stages[name].part.checksums() == old.stages[name].part.checksums()
    assert plan.decoder.curve()[0]["loss"] < old.decoder.curve()[-1]["loss"] + 0.1 < old.decoder.curve()[0]["loss"]
    first = objective_of(plan, "gan", WorkerGroup()).gan.generator
    assert_close(first.state_dict(), load_prior(old.prior.part, torch.device("cpu")).state_dict())

    command = ["train", later, "--out", new, "--dry-run"]
    assert "would run" not in nlo(*command, "--init", run / "model").ok().out
    shutil.rmtree(run)
    for options in ([], ["--init", run]):
        assert "would run" not in nlo(*command, *options).ok().out
    nlo(*command, "--encoder", "lsa").refused("--init keeps its model's encoder.name")


def test_what_the_earlier_model_cannot_serve_is_refused(nlo, trained, pairs, later, tmp_path):
    options = ["--out", tmp_path / "new", "--init", trained, "--dry-run"]
    nlo("train", later, *options, "--set", "tokeniser.size=400").ok()
    nlo("train", later, *options, "--set", "tokeniser.size=1500").refused("keeps its model's tokeniser.size", 400)
    nlo("train", later, *options, "--decoder", "lstm").refused("decoder.name")
    nlo("train", later, *options, "--preset", "cpu").refused("Leave out --preset")
    nlo("train", pairs, *options, "--label-column", "label").refused("without labels")
    nlo("train", later, *options, "--out", trained).refused("the same run")
    nlo("train", later, *options, "--init", shutil.copytree(trained / "model", tmp_path / "bare")).refused(
        "config.yaml"
    )
    wider = builder_for(later, tmp_path, {"init.model": str(trained), "decoder.hidden": 32}, base={})
    with pytest.raises(NloError, match="other layers than the `decoder` settings"):
        build_through(wider, "decoder")


@pytest.mark.parametrize("prior", ["gan", "flow"])
def test_labels_are_matched_by_name(everything, tmp_path, prior):
    lines, names = demo_lines(600, seed=1), ["added", "same"]  # the earlier labels are "other" and "same"
    rows = ({"text": text, "given": lines[at - 1], "label": names[at % 2]} for at, text in enumerate(lines))
    file = write_lines(tmp_path / "pairs.jsonl", map(json.dumps, rows))
    plan = build_through(builder_for(file, tmp_path, {"init.model": str(everything)}, base={}), "transform")
    old = load_prior(plan_of(everything).stages[prior].part, torch.device("cpu")).embedding.weight
    new = objective_of(plan, prior, WorkerGroup()).average
    assert_close(new.embedding.weight, torch.stack([old.mean(0), old[1]]))
    assert new.label_counts.tolist() == list(plan.corpus.summary()["labels"].values())


def test_a_transformer_gains_positions_for_longer_sentences():
    old, new = (OutlineTransformer(OutlineTransformerShape(9, 4, 1, 2, longest, 3), None) for longest in (3, 5))
    start_decoder_from(new, old)
    assert_close(new.positions, old.positions[[0, 1, 2, 2, 2]])


@pytest.mark.slow
def test_a_hub_encoder_and_decoder_go_on_with_the_lexical_term_and_augmentation(corpus, later, tmp_path):
    changes = {"encoder.name": save_tiny(tmp_path / "bert", "bert", causal=False), "decoder.lora_rank": 2}
    changes |= {"decoder.name": save_tiny(tmp_path / "llama", "llama"), "decoder.lexical": True, "decoder.steps": 50}
    changes |= {"augmentation.copies": 0.1, "evaluation.beam": None, "evaluation.interpolations": 0}
    old = train_here(corpus, tmp_path / "old", changes)
    shutil.rmtree(tmp_path / "bert")
    new = train_here(later, tmp_path / "new", {"init.model": str(tmp_path / "old")}, base={}, preset=None)
    assert new.encoder.part.checksums() == old.encoder.part.checksums()
    assert new.stages["draft"].curve()[0]["loss"] < old.stages["draft"].curve()[0]["loss"] - 0.1
    assert plan_of(tmp_path / "new").finished()


@pytest.mark.slow
def test_a_run_is_stale_once_the_model_that_it_began_from_is_retrained(nlo, corpus, run, later, tmp_path):
    train_here(later, new := tmp_path / "new", {"init.model": str(run), "decoder.steps": 25}, base={}, preset=None)
    train_here(corpus, run, {"gan.steps": 25})
    config, command = (new / "config.yaml").read_text(), ["train", later, "--out", new, "--init", run, "--no-ray"]
    assert "decoder" in nlo(*command, "--dry-run").ok().would_run
    nlo(*command).refused("The files in", "have changed", "--overwrite")
    assert plan_of(new).finished(), "the run still opens as what it was made from"
    assert (new / "config.yaml").read_text() == config


def test_a_run_is_stale_once_the_files_of_its_decoder_change(corpus, tmp_path):
    changes = {"decoder.name": save_tiny(tmp_path / "gpt2", "gpt2"), "decoder.lora_rank": None}
    request = request_for(corpus, tmp_path / "run", changes)
    with request.folder.locked():
        request.folder.begin(before := request.plan(ignore))
    assert request.plan(ignore).decoder.key == before.decoder.key
    save_tiny(tmp_path / "gpt2", "gpt2", seed=1)
    after = request.plan(ignore)
    assert (after.decoder.key != before.decoder.key, after.vectors.key == before.vectors.key) == (True, True)
