import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import DATA, TINY, build_through, builder_for, demo_lines, train_here, write_lines
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from nlo_core import NloError, OutlineModel
from nlo_core.networks.gru_encoder import GruEncoderNetwork, GruEncoderShape
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location


@pytest.fixture(scope="module")
def model(trained):
    return OutlineModel.load(trained)


@pytest.mark.parametrize("how", [{}, {"temperature": 0}, {"top_k": 5}, {"top_p": 0.9}, {"beam": 3}])
def test_the_same_seed_gives_the_same_text_from_a_moved_model(model, trained, tmp_path, how):
    moved = OutlineModel.load(shutil.copytree(trained / "model", tmp_path / "moved"))
    assert moved.sample(30, seed=1, **how) == model.sample(30, seed=1, **how)


def test_another_seed_or_none_gives_other_text(model):
    assert model.sample(20, seed=1) != model.sample(20, seed=2)
    assert model.sample(20) != model.sample(20)
    assert model.sample(0) == []


def test_a_vector_does_not_depend_on_its_batch(model):
    lines = [*demo_lines(5), "", "word " * 300]
    vectors = model.encode(lines)
    assert (vectors.shape, vectors.dtype) == ((7, model.width), np.float32)
    np.testing.assert_allclose(vectors, np.concatenate([model.encode([line]) for line in lines]), atol=1e-5)
    assert model.decode(vectors) == model.decode(torch.from_numpy(vectors)) == model.decode(vectors.tolist())
    assert model.decode(model.encode([])) == []


def test_the_encoder_is_a_stock_bidirectional_gru():
    network = GruEncoderNetwork(GruEncoderShape(9, 3, 4, bidirectional=True, bottleneck=None))
    stock = nn.GRU(3, 4, bidirectional=True, batch_first=True)
    leftward = {f"{name}_reverse": value for name, value in network.leftward.state_dict().items()}
    stock.load_state_dict(network.rightward.state_dict() | leftward)
    tokens, lengths = torch.randint(9, (3, 5)), torch.tensor([5, 3, 1])
    _, finals = stock(pack_padded_sequence(network.embedding(tokens), lengths, batch_first=True))
    assert_close(network(tokens, lengths), torch.cat(list(finals), 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.encode("a string"), "list"),
        (lambda model: model.decode(np.zeros((2, 9))), r"\(n, 8\)"),
        (lambda model: model.decode(np.array([[0] * 8, [np.nan] * 8])), "Row 1"),
        (lambda model: model.encode(["a", None]), "strings"),
        (lambda model: model.decode(["a sentence"]), "array of numbers"),
        (lambda model: model.sample(-1), "number of samples"),
        (lambda model: model.sample(1, temperature=float("nan")), "temperature"),
        (lambda model: model.sample(1, top_p=0), "top-p"),
        (lambda model: model.sample(1, beam=2, temperature=1), "Beam search"),
    ],
)
def test_bad_arguments(model, call, message):
    with pytest.raises(NloError, match=message):
        call(model)


def test_using_a_model_imports_neither_ray_nor_mlflow(trained):
    program = (
        "import sys; from nlo_core import OutlineModel; model = OutlineModel.load(sys.argv[1]);"
        "model.decode(model.encode(model.sample(2))); import nlo_core.pipeline.builder, nlo_core.evaluation.report.run;"
        "print(sorted({'ray', 'mlflow', 'ray_jobs', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, trained], text=True) == "['torch']\n"


@pytest.mark.parametrize("archive", [None, "runs-v4.zip"], ids=["a new run", "a run with no stored filter"])
def test_sampling_imports_nothing_of_the_pipeline(trained, tmp_path, archive):
    if archive:
        shutil.unpack_archive(DATA / archive, tmp_path)
    program = """
import sys
from nlo_core import OutlineModel
from ray_jobs.cli import main

run = sys.argv[1]
print(*OutlineModel.load(run).sample(1))
sys.argv = ["nlo", "sample", run, "-n", "1"]
try:
    main()
finally:
    print([name for name in sys.modules if name.startswith("nlo_core.pipeline")])
"""
    run = tmp_path / "withhold" if archive else trained
    *sentences, imported = subprocess.check_output([sys.executable, "-c", program, run], text=True).splitlines()
    assert (len(sentences), imported) == (2, "[]")


def test_ray_jobs_uses_no_private_attribute_of_the_model():
    def attributes(file):
        return [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Attribute)]

    def is_of_self(node):
        return isinstance(node.value, ast.Name) and node.value.id == "self"

    root = Path(__file__).parents[1]
    names = {node.attr for node in attributes(root / "nlo_core/model.py") if is_of_self(node)} | set(vars(OutlineModel))
    private = {name for name in names if name.startswith("_") and not name.startswith("__")}
    assert {"_outlines", "_plan"} <= private
    uses = [
        f"{file.relative_to(root)}:{node.lineno} {node.attr}"
        for file in (root / "ray_jobs").rglob("*.py")
        for node in attributes(file)
        if node.attr in private and not is_of_self(node)
    ]
    assert uses == []


def test_a_model_holds_only_json_and_safetensors(trained):
    assert {file.suffix for file in (trained / "model").rglob("*") if file.is_file()} == {".json", ".safetensors"}


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("decoder-*/weights.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("prior-wgan-*/weights.safetensors", lambda data: data[:100], "checksum"),
        ("tokeniser-*/pieces.json", None, "pieces.json is missing"),
        ("manifest.json", lambda data: data[:50], "manifest.json cannot be read"),
        ("manifest.json", lambda data: b"[]", "manifest.json cannot be read"),
        ("manifest.json", lambda data: json.dumps(json.loads(data) | {"version": 99}).encode(), "Upgrade nlo"),
        ("manifest.json", None, "no finished model"),
    ],
)
def test_a_damaged_model_gets_one_message(nlo, run, pattern, damage, message):
    (file,) = (run / "model").glob(pattern)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    nlo("sample", run).refused(message)


def test_sample_command(nlo, model, trained):
    assert nlo("sample", trained, "-n", 7, "--seed", 3, "--top-p", 0.9).ok().lines == model.sample(7, seed=3, top_p=0.9)
    assert nlo("sample", trained / "model", "--seed", 3, "--greedy").ok().lines == model.sample(10, seed=3, beam=1)
    nlo("sample", trained, "--greedy", "--temperature", 1).refused("--greedy")
    nlo("sample", trained, "--device", "cuda:99").refused("no device")
    nlo("sample", trained / "absent").refused("no run or model folder")


def test_reconstruct_drops_no_sentence(nlo, model, trained, tmp_path):
    lines = [*demo_lines(3), "far too long " * 100, "猫 🐈"]
    written = nlo("reconstruct", trained, write_lines(tmp_path / "in.txt", lines)).ok().lines
    assert written == model.decode(model.encode(lines))
    assert len(written) == 5


def test_a_word_model_writes_lower_cased_words(corpus, tmp_path):
    train_here(corpus, tmp_path, {"tokeniser.kind": "word", "tokeniser.size": 50})
    words = {word for line in OutlineModel.load(tmp_path).sample(50, seed=0) for word in line.split()}
    assert {"<unk>", "the", "."} <= words
    assert len(words) <= 51


@pytest.mark.slow
def test_the_paper_preset_trains_at_full_width(tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", demo_lines(250))
    steps = {key: 2 for key in TINY if key.endswith(".steps")}
    plan = build_through(builder_for(corpus, tmp_path / "stages", preset="paper", base=steps), "gan")
    with (folder := RunFolder(Location.parse(tmp_path / "run"))).locked():
        folder.publish_model(plan)

    def shapes(stage):
        return {name: tuple(value.shape) for name, value in load_file(f"{stage.part}/weights.safetensors").items()}

    assert shapes(plan.encoder)["leftward.weight_ih_l0"] == (3 * 1024, 512)
    assert shapes(plan.decoder)["gru.weight_ih_l0"] == (3 * 2048, 512 + 2048)
    generator = [shape for name, shape in sorted(shapes(plan.prior).items()) if name.endswith("weight")]
    assert generator == [(1024, 128), *[(1024, 1024)] * 3, (2048, 1024)]
    model = OutlineModel.load(tmp_path / "run")
    assert model.encode(model.sample(2, seed=0)).shape == (2, 2048)
