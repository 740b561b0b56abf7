"""These need a CUDA device, and neither Ray, MLflow nor KenLM. `test_pretend_gpu.py` runs them without one."""

import itertools

import numpy as np
import pytest
import torch
from harness import (
    BASELINES,
    EVERYTHING,
    NETWORKS,
    TINY,
    build_through,
    builder_for,
    demo_lines,
    gru_decoder,
    objective_of,
    train_here,
)
from tiny_models import save_tiny
from torch.testing import assert_close

from nlo_core import Inverter, OutlineModel
from nlo_core.corpus.shards import shard_names
from nlo_core.decoders import DECODERS
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.loading import load_encoder
from nlo_core.evaluation.nearest import NearestSearch, Search
from nlo_core.generation.synthesis.prompting import PromptedWriter
from nlo_core.networks.featuriser import Featuriser
from nlo_core.priors import PRIORS
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import write_model
from nlo_core.training import batching
from nlo_core.training.prefetch import prefetched
from nlo_core.training.workers import WorkerGroup

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = WorkerGroup(device=torch.device("cuda"))
BRIEF = {key: 5 for key in TINY if key.endswith(".steps")}
"""Enough steps for a CUDA graph to be recorded and replayed."""


@pytest.fixture(scope="module")
def plan(pairs, tmp_path_factory):
    return build_through(
        builder_for(pairs, tmp_path_factory.mktemp("stages"), EVERYTHING | {"encoder.steps": 10}, device="cuda"),
        "transform",
    )


def steps(objective):
    return (objective.step(*numbered) for numbered in enumerate(prefetched(objective.batches(0), GPU.device), 1))


@pytest.mark.filterwarnings("error:RNN module weights")
def test_the_decoders_gradient_is_the_cpus_up_to_bfloat16():
    torch.manual_seed(0)
    decoder = gru_decoder(500, 16, 32, 64, True, 9, direct=True, gated=True)
    vectors, tokens, lengths = torch.randn(40, 16), torch.randint(500, (40, 9)), torch.randint(1, 10, (40,))
    on_cpu = torch.autograd.grad(decoder.loss(vectors, tokens, lengths), list(decoder.parameters()))
    on_gpu = torch.autograd.grad(
        decoder.cuda().loss(vectors.cuda(), tokens.cuda(), lengths), list(decoder.parameters())
    )
    for exact, rounded in zip(on_cpu, on_gpu, strict=True):
        assert (rounded.cpu() - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("name", ["gan", "arae"])
def test_a_cuda_graphs_step_equals_an_eager_one(plan, monkeypatch, name):
    replayed = list(itertools.islice(steps(objective_of(plan, name, GPU)), 12))
    monkeypatch.setattr("nlo_core.networks.wgan_step.CudaGraphStep", lambda step: step)
    assert_close(replayed, list(itertools.islice(steps(objective_of(plan, name, GPU)), 12)), atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("name", NETWORKS + BASELINES)
def test_no_step_waits_for_the_gpu(plan, name):
    later = steps(objective_of(plan, name, GPU))
    list(itertools.islice(later, 5))  # recording a graph does wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = next(later)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


@pytest.mark.slow
def test_a_model_trained_on_a_gpu_works_on_both_devices(corpus, tmp_path):
    plan = train_here(corpus, tmp_path, {"encoder.bidirectional": True}, device="cuda")
    assert plan.decoder.summary()["last"]["valid_loss"] < np.log(plan.tokens.summary()["vocabulary"])
    gpu, cpu = (OutlineModel.load(tmp_path, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu.encode(demo_lines(20)), cpu.encode(demo_lines(20)), atol=1e-2)
    for how in ({"temperature": 1}, {"top_p": 0.9}, {"beam": 3}):
        pairs = zip(gpu.sample(50, seed=0, **how), cpu.sample(50, seed=0, **how), strict=True)
        assert sum(left == right for left, right in pairs) >= 40


@pytest.mark.slow
def test_steering_baselines_and_interpolation_work_on_a_gpu(pairs, tmp_path):
    train_here(pairs, tmp_path, EVERYTHING, device="cuda")
    gpu, cpu = (OutlineModel.load(tmp_path, device=device) for device in ("cuda", "cpu"))
    first, second = demo_lines(2)
    for system in gpu.systems:
        how = {"label": "same", "given": first} if system in ("outlines", "seq2seq") else {}
        samples = (model.sample(50, seed=0, system=system, **how) for model in (gpu, cpu))
        assert sum(left == right for left, right in zip(*samples, strict=True)) >= 40
    assert gpu.interpolate(first, second)[0] == gpu.decode(gpu.encode([first]))[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gru", "lstm", "transformer", "lean", "gpt2", "llama"])
def test_every_decoder_trains_and_searches_on_a_gpu(corpus, tmp_path, kind):
    changes = {"decoder.lexical": True, "decoder.keep_bleu": 0.65, "augmentation.copies": 0.5, "decoder.name": kind}
    changes |= {"decoder.muon": True} if kind == "transformer" else {}
    if kind == "lean":
        changes |= {"decoder.name": "transformer", "decoder.lean": True, "decoder.muon": True, "decoder.ngrams": 3}
    if kind in ("gpt2", "llama"):
        changes |= {
            "decoder.name": save_tiny(tmp_path / kind, kind),
            "decoder.lora_rank": 2 if kind == "llama" else None,
        }
    train_here(corpus, tmp_path / "run", changes, device=GPU.device.type)
    gpu, cpu = (OutlineModel.load(tmp_path / "run", device=device) for device in (GPU.device.type, "cpu"))
    vectors = cpu.encode(demo_lines(30))
    assert sum(left == right for left, right in zip(gpu.decode(vectors), cpu.decode(vectors), strict=True)) >= 24
    assert len(gpu.decode(vectors, candidates=5, seed=0)) == len(gpu.sample(30, seed=0)) == 30


def brief_model(corpus, folder, changes):
    """A model whose every network has taken a few steps on the GPU, and which has not been scored."""
    builder = builder_for(corpus, folder.parent / "brief-stages", BRIEF | changes, device="cuda")
    plan = builder.plan
    builder.builder.build(plan.training_stages())
    parts = {name: (stage.key, stage.part) for name, stage in plan.parts().items()}
    write_model(Location.parse(folder), parts, plan.settings.prior, plan.trained_run().sampling_radius)
    return OutlineModel.load(folder, device="cuda")


@pytest.mark.parametrize("name", [*ENCODERS, "bert"])
def test_every_encoder_learns_and_encodes_on_a_gpu(corpus, tmp_path, name):
    if name == "word2vec":
        pytest.importorskip("gensim")
    name = name if name in ENCODERS else save_tiny(tmp_path / name, name, causal=False)
    builder = builder_for(corpus, tmp_path, BRIEF | {"encoder.name": name}, device="cuda")
    part = build_through(builder, "encoder").encoder.part
    gpu, cpu = (load_encoder(part, torch.device(device)).encode(demo_lines(5)) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-2)


def test_every_prior_and_baseline_learns_and_samples_on_a_gpu(corpus, tmp_path):
    changes = {"other_priors": list(PRIORS), "systems": ["ngram", "gpt", *set(BASELINES) - {"seq2seq"}]}
    changes |= {"gpt.name": save_tiny(tmp_path / "gpt2", "gpt2"), "gpt.steps": 2}
    model = brief_model(corpus, tmp_path, changes)
    assert all(len(model.sample(3, system=system)) == 3 for system in model.systems)
    assert all(len(OutlineModel.load(tmp_path, device="cuda", prior=prior).sample(3)) == 3 for prior in PRIORS)


@pytest.mark.parametrize("name", [*DECODERS, "llama"])
def test_every_decoder_learns_writes_and_takes_a_gradient_on_a_gpu(corpus, tmp_path, name, monkeypatch):
    monkeypatch.setattr("nlo_core.generation.interpolation._MAX_STEPS", 2)
    changes = {"decoder.name": name if name in DECODERS else save_tiny(tmp_path / name, name), "decoder.lexical": True}
    model, (first, second) = brief_model(corpus, tmp_path, changes), demo_lines(2)
    assert len(model.sample(3, top_p=0.9)) == len(model.decode(model.encode([first] * 3), beam=2)) == 3
    assert len(model.interpolate(first, second, steps=2, method="gradient")) == 2


def test_the_search_finds_sentences_on_a_gpu(corpus, tmp_path):
    changes = {"decoder.lexical": True, "augmentation.copies": 0.1}
    model = brief_model(corpus, tmp_path, changes)
    assert len(model.decode(model.encode(demo_lines(2)), candidates=5, seed=0)) == 2


def test_the_search_by_edits_and_its_one_time_work_run_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("NLO_CACHE_DIR", str(tmp_path / "cache"))
    bert, gpt = save_tiny(tmp_path / "bert", "bert", causal=False), save_tiny(tmp_path / "gpt2", "gpt2")
    inverter, texts = Inverter(bert, language_model=gpt, device="cuda"), demo_lines(2)
    found = list(inverter.search(inverter.encoder(texts), 100, guesses=[[texts[0]], ["the"]]))
    assert found[0].exact
    assert found[1].calls > 32


def test_a_language_model_writes_rows_and_features_on_a_gpu(tmp_path):
    name, texts = save_tiny(tmp_path, "llama"), demo_lines(3)
    assert len(PromptedWriter(name, GPU.device).write("pets", texts, 4, 1, torch.Generator())) == 4
    gpu, cpu = (Featuriser(name, torch.device(device))(texts) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-2)


def test_cached_vectors_reach_the_gpu_and_are_searched_there(plan, monkeypatch):
    monkeypatch.setattr(batching, "WINDOW_ROWS", 100)
    plain = next(batching.Shards("train", vectors=plan.vectors.folder).batches(8, 0)).vectors
    monkeypatch.setattr(batching, "CACHED_FROM_BYTES", 0)
    cached = next(prefetched(batching.Shards("train", vectors=plan.vectors.folder).batches(8, 0), GPU.device)).vectors
    assert GPU.to_device(cached).cpu().equal(plain)
    search = NearestSearch(plan.corpus.folder, plan.vectors.folder, [Search(plain.numpy())], GPU.device)
    assert search(shard_names(plan.corpus.folder, "train"))[0].distances.max() < 1e-3
