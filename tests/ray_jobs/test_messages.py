"""Mistakes and mishaps that must end in one line with the cause, and work that must not be lost."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from harness import build_through, builder_for, flags, write_lines
from processes import watched_nlo
from tiny_models import save_tiny

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.shards import sample_rows
from nlo_core.corpus.text import identity
from nlo_core.encoders.pretrained import HubEncoder, HubEncoderSettings, _configured
from nlo_core.metrics import language_model
from nlo_core.storage import scratch


def test_bad_values_get_one_line(nlo, trained, corpus, tmp_path):
    nlo("paraphrase", trained, "caf\udce9").refused("not UTF-8")
    nlo("sample", trained, "--temperature", "1e39").refused("temperature")
    train = ["train", corpus, "--out", tmp_path / "run", "--dry-run"]
    nlo(*train, "--set", "gan.hidden=1000000").refused("GB of memory", "gan.hidden")
    nlo(*train, "--set", "decoder.hidden=1000000").refused("GB of memory", "decoder.hidden")
    aliases = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
    for text in ("a: " + "[" * 5000 + "]" * 5000, "a: &a {b: *a}", aliases):
        (file := tmp_path / "deep.yaml").write_text(text)
        nlo(*train, "--config", file).refused("nested past")
        nlo("sweep", *train[1:], "--space", file).refused("nested past")


def test_a_kenlm_that_cannot_be_imported_is_named_and_passed_over(tmp_path, monkeypatch, capsys):
    (tmp_path / "kenlm.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "kenlm", raising=False)
    monkeypatch.setattr(language_model, "_has_kenlm", language_model._has_kenlm.__wrapped__)
    assert language_model.available_routes() == ["builtin"]
    assert "undefined symbol" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("architecture", "more"),
    [("qwen3", {"num_key_value_heads": 2}), ("modernbert", {"cls_token_id": 0, "sep_token_id": 0})],
)
def test_an_encoder_that_lists_its_layers_kinds_can_be_cut(tmp_path, architecture, more):
    folder = save_tiny(tmp_path, architecture, causal=False, **more)
    whole, cut = (
        HubEncoder(_configured(folder, HubEncoderSettings(layer=layer))).encode(["A cat."]) for layer in (2, 1)
    )
    assert whole.shape == cut.shape
    assert (whole != cut).any()


def test_python_callers_tables_and_tensors(trained):
    model, table = OutlineModel.load(trained), pd.DataFrame({"id": [1, 2], "text": ["A cat.", "A dog."]})
    with pytest.raises(NloError, match=r"table\['text'\]"):
        model.encode(table)
    vectors = model.encode(table["text"])
    for form in (torch.tensor(vectors, requires_grad=True), list(torch.tensor(vectors)), pd.Series(list(vectors))):
        assert model.decode(form) == model.decode(vectors)


def test_hints_can_be_pasted_into_a_shell(nlo, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "my run's $folder")
    nlo("ui", run).refused(shlex.quote(str(run)))
    assert f"nlo explore {shlex.quote(str(run))}" in nlo("evaluate", run).ok().out


def test_sigterm_says_how_to_resume(corpus, run, tmp_path):
    options = [*flags({"gan.steps": 10**6}), "--overwrite", "--no-ray"]
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *options) as running:
        running.until(lambda: "carrying on" in running.err, every=0.1)
        running.process.terminate()
        outcome = running.finish()
    assert (outcome.status, outcome.err.splitlines()[-1][:37]) == (130, "Stopped. Run the same command again t")


def test_a_killed_runs_temporary_folder_is_cleared_and_a_living_ones_is_not(tmp_path, monkeypatch):
    program = "import os; from nlo_core.storage.scratch import *\nwith scratch_folder(): os._exit(1)"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(tmp_path)})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(scratch, "_GRACE_SECONDS", -1)
    assert len(list(tmp_path.iterdir())) == 1
    with scratch.scratch_folder() as living:
        scratch.remove_abandoned()
        assert [str(folder) for folder in tmp_path.iterdir()] == [living]


@pytest.mark.parametrize(
    "stopped_in", ["nlo_core.decoders.denoising.Denoising.write", "nlo_core.pipeline.stage.Stage.publish"]
)
def test_a_kill_after_the_last_step_loses_no_training(corpus, run, monkeypatch, stopped_in):
    events, changes = [], {"decoder.steps": 100, "compute.checkpoint_seconds": 0}
    builder = builder_for(corpus, run / "stages", changes, listener=events.append)
    with monkeypatch.context() as patch:
        patch.setattr(stopped_in, lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            build_through(builder, "decoder")
    monkeypatch.setattr("nlo_core.decoders.denoising.Denoising.step", lambda *_: pytest.fail("it trained again"))
    assert build_through(builder, "decoder").decoder.summary()["last"]["step"] == 100


def test_a_stages_seconds_cover_all_its_attempts(corpus, tmp_path, monkeypatch):
    builder = builder_for(corpus, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("nlo_core.pipeline.stages.corpus.CorpusStage.build", lambda *_: (time.sleep(1), sys.exit()))
        with pytest.raises(SystemExit):
            build_through(builder, "corpus")
    assert build_through(builder, "corpus").corpus.summary()["seconds"] > 1


@pytest.mark.parametrize("drop_overlap", [True, False])
def test_no_reference_sentence_is_a_given_one_in_training(tmp_path, drop_overlap):
    rows = (
        json.dumps({"text": f"Line {n} here.", "given": f"Line {n + 1} here.", "label": "ab"[n % 2]})
        for n in range(600)
    )
    file = write_lines(tmp_path / "pairs.jsonl", rows)
    corpus = build_through(
        builder_for(file, tmp_path / "cache", {"corpus.drop_overlap": drop_overlap}), "corpus"
    ).corpus.folder
    given, scored = (
        set(map(identity, sample_rows(corpus, split, [side], 10**6, 0)[side].to_pylist()))
        for split, side in (("train", "given"), ("reference", "text"))
    )
    assert bool(given & scored) != drop_overlap
