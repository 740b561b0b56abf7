"""A hub encoder's vectors are those of `SentenceTransformer.encode`, or the user is told why they cannot be."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import DATA, build_through, builder_for, demo_lines, write_lines
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny

from nlo_core.encoders.loading import load_encoder
from nlo_core.storage.location import Location

TEXTS = demo_lines(6)
CPU = torch.device("cpu")
OWN_CODE = """
from transformers import BertModel

class Own(BertModel):
    def forward(self, *arguments, **options):
        output = super().forward(*arguments, **options)
        output.last_hidden_state = -output.last_hidden_state
        return output
"""


def library(folder, **options):
    return pytest.importorskip("sentence_transformers").SentenceTransformer(str(folder), device="cpu", **options)


@pytest.fixture(scope="module", params=[True, False], ids=["pools the prompt", "does not"])
def prompted(request, tmp_path_factory):
    """A model with a default prompt, and with another that has no space at its end."""
    folder = tmp_path_factory.mktemp("prompted")
    prompts = {"passage": "the passage: ", "query": "a query:"}
    model = library(save_tiny(folder / "plain", "bert", causal=False), prompts=prompts, default_prompt_name="passage")
    model.set_pooling_include_prompt(request.param)
    model.max_seq_length = 64
    model.save(str(folder / "model"))
    return folder / "model"


def encoded(nlo, folder, tmp_path, *options):
    out = tmp_path / "vectors.npy"
    nlo(
        "encode", "--encoder", folder, write_lines(tmp_path / "a.txt", TEXTS), "--out", out, "--overwrite", *options
    ).ok()
    return np.load(out)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ([], {}),
        (["--prefix", "find:"], {"prompt": "find:"}),
        (["--prefix", "find: "], {"prompt": "find: "}),
        (["--prompt-name", "query"], {"prompt_name": "query"}),
        (["--dimensions", 9], {"truncate_dim": 9}),
    ],
)
def test_each_option_gives_the_librarys_vectors(nlo, prompted, tmp_path, options, arguments):
    expected = library(prompted).encode(TEXTS, **arguments)
    np.testing.assert_allclose(encoded(nlo, prompted, tmp_path, *options), expected, atol=1e-5)


def test_a_run_keeps_its_prompt_and_an_earlier_model_keeps_its_vectors(prompted, corpus, tmp_path):
    changes = {"encoder.name": str(prompted), "encoder.prompt_name": "query"}
    part = build_through(builder_for(corpus, tmp_path, changes), "encoder").encoder.part
    expected = library(prompted).encode(TEXTS, prompt_name="query")
    np.testing.assert_allclose(load_encoder(part, CPU).encode(TEXTS), expected, atol=1e-5)
    earlier = {"kind": "sentence-transformers", "version": 4, "config": {"width": 16, "prefix": "find:"}}
    (part / "part.json").write_json(earlier)
    expected = library(prompted).encode([f"find: {text}" for text in TEXTS])
    np.testing.assert_allclose(load_encoder(Location.parse(part.path), CPU).encode(TEXTS), expected, atol=1e-5)


def test_options_that_cannot_work_are_refused(nlo, prompted, trained, corpus, tmp_path):
    command = ["encode", "--encoder", prompted, corpus, "--out", tmp_path / "a.npy"]
    nlo(*command, "--prompt-name", "title").refused("no prompt named 'title'", "passage", "query")
    nlo(*command, "--prompt-name", "query", "--prefix", "a").refused("not both")
    nlo(*command, "--dimensions", 17).refused("have 16")
    nlo("encode", trained, corpus, "--out", tmp_path / "a.npy", "--dimensions", 4).refused("goes with --encoder")


@pytest.mark.parametrize("out", ["a.npy", "shards/"])
def test_encode_says_how_many_texts_were_cut(nlo, prompted, tmp_path, out):
    tokens = library(prompted).tokenizer
    texts = [" ".join(["the"] * count) for count in range(50, 70)]
    expected = sum(len(tokens(f"the passage: {text}")["input_ids"]) > 64 for text in texts)
    assert 0 < expected < len(texts)
    command = ["encode", "--encoder", prompted, write_lines(tmp_path / "a.txt", texts), "--out", f"{tmp_path}/{out}"]
    for again in ([], ["--overwrite"]):
        assert f"{expected} of the 20 rows were cut" in nlo(*command, *again).ok().err


def test_vectors_that_were_cut_short_are_decoded_and_audited_with_dimensions(nlo, prompted, tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.search.inverter.Inverter._model", None)
    monkeypatch.chdir(tmp_path)
    encoded(nlo, prompted, tmp_path, "--dimensions", 12)
    for command in (["decode", "vectors.npy"], ["audit", "a.txt", "vectors.npy"]):
        nlo(*command, "--encoder", prompted, "--budget", 100).refused("--dimensions 12")
        nlo(*command, "--encoder", prompted, "--budget", 100, "--dimensions", 12).ok()


@pytest.mark.parametrize("model_type", ["bert", "unknown-to-the-library"])
def test_a_model_that_needs_its_own_code_is_refused_unless_that_is_trusted(nlo, tmp_path, monkeypatch, model_type):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = Path(save_tiny(tmp_path / "own", "bert", causal=False))
    stock, config = library(folder).encode(TEXTS), json.loads((folder / "config.json").read_text())
    (folder / "own.py").write_text(OWN_CODE)
    classes = {"AutoModel": "own.Own"} | ({} if model_type == "bert" else {"AutoConfig": "own.OwnConfig"})
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": classes, "model_type": model_type}))
    file = write_lines(tmp_path / "a.txt", TEXTS)
    nlo("encode", "--encoder", folder, file, "--out", tmp_path / "a.npy").refused(folder, "--trust-remote-code")
    if model_type == "bert":
        np.testing.assert_allclose(encoded(nlo, folder, tmp_path, "--trust-remote-code"), -stock, atol=1e-5)


@pytest.mark.parametrize("lacking", ["pooler.", "encoder.layer.1.output.dense."])
def test_a_model_that_lacks_weights_is_refused_unless_no_vector_passes_through_them(nlo, corpus, tmp_path, lacking):
    weights = Path(save_tiny(tmp_path / "bert", "bert", causal=False)) / "model.safetensors"
    save_file({name: value for name, value in load_file(weights).items() if not name.startswith(lacking)}, weights)
    outcome = nlo("encode", "--encoder", weights.parent, corpus, "--out", tmp_path / "a.npy")
    outcome.ok() if lacking == "pooler." else outcome.refused("lack weights", lacking)


@pytest.mark.hub
def test_the_two_texts_past_a_real_encoders_limit_are_counted(nlo, tmp_path):
    command = ["encode", "--encoder", "sentence-transformers/all-MiniLM-L6-v2", DATA / "inputs/wmt/over_256_tokens.txt"]
    assert "Warning: 2 of the" in nlo(*command, "--out", tmp_path / "a.npy").ok().err
