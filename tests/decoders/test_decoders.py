"""Every kind of decoder, with the lexical term, augmentation and a fitted noise radius."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from harness import build_through, builder_for, demo_lines, first_gradients, flags, objective_of, train_here
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny
from torch.nn import functional as F
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.corpus.shards import read_shard, vector_matrix
from nlo_core.decoders.pretrained import PretrainedDecoder, PretrainedShape
from nlo_core.generation.systems import NoisyPrior
from nlo_core.kernels.cross_entropy import linear_cross_entropy, sampled_cross_entropy
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.lexical import Lexical
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import change_settings, resolve_settings
from nlo_core.pipeline.stages.noise import largest_keeping
from nlo_core.storage.location import Location
from nlo_core.training.checkpoints import Checkpoints
from nlo_core.training.workers import Draws, WorkerGroup

KINDS = ["gru", "lstm", "transformer", "lean", "gpt2", "llama"]
LEAN = {"decoder.name": "transformer", "decoder.lean": True, "decoder.ngrams": 3, "decoder.ngram_rows": 500}
LEAN |= {"decoder.muon": True, "decoder.bfloat16": True, "sampling.beam": 2}
WHOLE = {"decoder.lexical": True, "decoder.keep_bleu": 0.65, "vectors.whiten": 0.5, "decoder.steps": 30}
WHOLE |= {"augmentation.copies": 0.5}
WHOLE |= {"evaluation.samples": 20, "evaluation.beam": None, "evaluation.interpolations": 0, "evaluation.neighbours": 0}
WHOLE |= {"evaluation.temperatures": [0.7], "evaluation.reconstructions": 10, "decoder.layers": 2}


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """GPT-2 is fine-tuned whole, and Llama with LoRA."""

    def of(kind):
        if kind in KINDS[:3]:
            return WHOLE | {"decoder.name": kind}
        if kind == "lean":
            return WHOLE | LEAN
        if not (folder := tmp_path_factory.getbasetemp() / kind).exists():
            save_tiny(folder, kind)
        return WHOLE | {"decoder.name": str(folder), "decoder.lora_rank": 2 if kind == "llama" else None}

    return of


@pytest.fixture(scope="module", params=KINDS)
def whole(request, changes, corpus, trained, tmp_path_factory):
    """A finished run, its settings and its plan."""
    run = shutil.copytree(trained, tmp_path_factory.mktemp("decoder") / "run")
    return run, changes(request.param), train_here(corpus, run, changes(request.param))


def batch_for(decoder, width):
    torch.manual_seed(0)
    ids = decoder.tokeniser.encode(demo_lines(3))
    return torch.randn(3, width), torch.tensor([each[: min(map(len, ids))] for each in ids])


def test_the_model_works_when_moved_alone(whole, tmp_path):
    model = OutlineModel.load(shutil.copytree(whole[0] / "model", tmp_path / "moved"))
    assert model.sample(5, seed=0) == OutlineModel.load(whole[0]).sample(5, seed=0)
    first, second = demo_lines(2)
    vectors = model.encode([first, second])
    assert model.decode(vectors, beam=1) == model.decode(vectors)
    assert len(model.decode(vectors, beam=3, candidates=5)) == 2
    assert len(model.interpolate(first, second, steps=3)) == 3
    assert json.loads((tmp_path / "moved/manifest.json").read_text())["version"] == 5


def test_with_no_options_a_model_samples_as_its_report_judges_it(whole):
    run, changes, _ = whole
    model, metrics = OutlineModel.load(run), json.loads((run / "report/metrics.json").read_text())
    usual, label = ({"beam": 2, "noise": 1.35}, "beam=2 noise=1.35") if "sampling.beam" in changes else ({}, "T=0.7")
    assert model.sample(5, seed=0) == model.sample(5, seed=0, **usual or {"temperature": 0.7})
    assert metrics["verdict"]["decoding"] == label


def test_steps_equal_teacher_forcing(whole):
    decoder = OutlineModel.load(whole[0])._outlines._decoder
    vectors, tokens = batch_for(decoder, 8)
    assert_close(Decoder.logits(decoder, vectors, tokens), decoder.logits(vectors, tokens), atol=2e-3, rtol=1e-4)
    lengths = torch.tensor([2, 3, 4])
    assert_close(decoder.loss(vectors, tokens, lengths), Decoder.loss(decoder, vectors, tokens, lengths))
    assert not torch.allclose(decoder.logits(vectors, tokens), decoder.logits(vectors.roll(1, 0), tokens))


def test_selecting_rows_equals_starting_with_them(whole):
    decoder, rows = OutlineModel.load(whole[0])._outlines._decoder, torch.tensor([2, 2, 0])
    vectors, tokens = batch_for(decoder, 8)
    selected = decoder.select(decoder.step(tokens[:, 0], decoder.start(vectors))[1], rows)
    started = decoder.step(tokens[rows, 0], decoder.start(vectors[rows]))[1]
    assert_close(
        decoder.step(tokens[rows, 1], selected)[0], decoder.step(tokens[rows, 1], started)[0], atol=1e-4, rtol=1e-4
    )


def test_the_stored_decoder_has_the_loss_that_training_measured(whole):
    """So LoRA's merged weights, and the frozen ones that checkpoints leave out, are all there."""
    plan, workers = whole[2], WorkerGroup()
    objective = objective_of(plan, "decoder", workers)
    objective._decoder = OutlineModel.load(whole[0])._outlines._decoder
    assert objective.validate()["valid_loss"] == pytest.approx(plan.decoder.summary()["last"]["valid_loss"], rel=1e-3)


def test_a_resumed_decoder_equals_an_unbroken_one(whole, corpus, tmp_path, monkeypatch):
    run, changes, plan = whole
    cache = shutil.copytree(run / "stages", tmp_path / "cache", ignore=shutil.ignore_patterns("checkpoints"))
    shutil.rmtree(cache / plan.decoder.folder.name)
    events, snapshot = [], Checkpoints.snapshot
    builder = builder_for(corpus, cache, changes | {"compute.checkpoint_seconds": 0}, listener=events.append)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "snapshot", lambda *state: (snapshot(*state)(state[0].folder), sys.exit()))
        with pytest.raises(SystemExit):
            build_through(builder, "decoder")
    assert build_through(builder, "decoder").decoder.part.checksums() == plan.decoder.part.checksums()
    assert any("from step 25" in getattr(event, "text", "") for event in events)


def test_augmented_sentences_have_their_own_vectors(whole):
    rows = read_shard(whole[2].stages["augmentation"].folder / "train/00000.parquet").slice(0, 20)
    encoded = OutlineModel.load(whole[0]).encode(rows["text"].to_pylist())
    np.testing.assert_allclose(vector_matrix(rows["vector"]), encoded, atol=5e-3)


def as_worker(rank, plans, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "meet"), 2), rank=rank, world_size=2)
    for number, plan in enumerate(plans):
        save_file(first_gradients(plan, WorkerGroup(rank, 2)), folder / f"{number}-{rank}.safetensors")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_workers_give_one_workers_gradients_with_every_decoder(changes, corpus, trained, tmp_path):
    cache, plans = shutil.copytree(trained / "stages", tmp_path / "cache"), []
    for kind, size in (("lstm", 1), ("transformer", 7), ("llama", 7), ("gpt2", 1)):
        own = {
            "decoder.batch_size": size,
            "decoder.steps": 2,
            "gan.critic_learning_rate": 1e-12,
        }
        plans.append(
            build_through(builder_for(corpus, cache, changes(kind) | own | {"augmentation.copies": 0.1}), "decoder")
        )
    torch.multiprocessing.spawn(as_worker, (plans, tmp_path), nprocs=2)
    for number, plan in enumerate(plans):
        alone = first_gradients(plan, WorkerGroup())
        assert {"draft", "decoder"} <= {name.partition("/")[0] for name in alone}
        for name, gradient in load_file(tmp_path / f"{number}-1.safetensors").items():
            assert (gradient - alone[name]).norm() <= 0.03 * alone[name].norm() + 1e-5, name  # some CPUs use bfloat16


@pytest.mark.hub
@pytest.mark.parametrize(("name", "rank"), [("distilbert/distilgpt2", None), ("HuggingFaceTB/SmolLM2-135M", 4)])
def test_a_hub_model_starts_as_itself_and_learns_from_its_vector(name, rank):
    network = PretrainedDecoder(name, PretrainedShape(20, 8), "--decoder")
    vectors, tokens = batch_for(network, 8)
    with torch.no_grad():
        own = network.model(network.native[F.pad(tokens[:, :-1], (1, 0))]).logits.gather(
            2, network.native[tokens, None]
        )
        ours = network.logits(vectors, tokens).transpose(0, 1).gather(2, tokens[..., None])
        assert_close(ours, own, atol=1e-2, rtol=1e-3)
    network.prepare_to_train(rank, torch.ones(network.tokeniser.size))
    decoder, lengths = Lexical(network, 8), torch.full([3], tokens.shape[1])
    decoder.loss(vectors, tokens, lengths, Draws(WorkerGroup(), 3, 0)).backward()
    assert (network.projection.weight.grad.unflatten(0, (len(network._layers), -1)).flatten(1).norm(dim=1) > 0).all()
    assert network.tokeniser.decode([network.tokeniser.encode(["Café <|endoftext|>"])[0][:-1]]) == [
        "Café <|endoftext|>"
    ]


def test_frozen_columns_and_a_whole_sample_give_the_plain_cross_entropy():
    torch.manual_seed(0)
    features, weight, bias = (torch.randn(size, requires_grad=True) for size in ([9, 7], [20, 4], [20]))
    frozen, targets = torch.randn(20, 3), torch.randint(20, [9])
    plain = F.cross_entropy(F.linear(features, torch.cat([weight, frozen], 1), bias), targets, reduction="sum")
    expected = plain, torch.autograd.grad(plain, (features, weight, bias))
    for loss in (
        linear_cross_entropy(features, weight, bias, targets, frozen),
        sampled_cross_entropy(features, [weight, frozen], bias, targets, torch.ones(20)),
    ):
        assert_close((loss, torch.autograd.grad(loss, (features, weight, bias))), expected)


@pytest.mark.parametrize(
    ("scores", "noise"), [([40, 30, 20], 1.4), ([40, 39, 38], 2), ([40, 12, 30], 0.5), ([0, 0, 0], 2)]
)
def test_the_noise_is_the_largest_that_keeps_its_share_of_bleu(scores, noise):
    assert largest_keeping([0, 1, 2], scores, 0.65) == pytest.approx(noise)


def test_the_chosen_noise_is_reported_and_sampled_with(whole):
    """The decoder is told the radius that is sampled with, which is `sampling.noise` times the chosen one."""
    noise = whole[2].stages["noise"].summary()["noise"]
    reported = json.loads((whole[0] / "report/metrics.json").read_text())["fitted"]["noise"]
    assert f"a noise of {noise:g}," in reported
    noisy = whole[2].with_changes({"sampling.noise": 1}).trained_run()
    assert NoisyPrior.of(None, noisy.sampling_radius, noisy).scale == pytest.approx(1 / (1 + noise**2))
    assert OutlineModel.load(whole[0])._outlines.prior.scale == 1, "the demo preset adds no noise"


def test_a_users_own_width_and_noise_win():
    fitted, own = resolve_settings("cpu", {}), {"decoder.noise": 0.5, "encoder.bottleneck": 48}
    assert (fitted.decoder.keep_bleu, fitted.encoder.fit_width) == (0.65, True)
    for settings in (resolve_settings("cpu", own), change_settings(fitted, own)):
        assert (settings.decoder.keep_bleu, settings.encoder.fit_width) == (None, False)


def test_longer_sentences_get_wider_vectors(corpus, tmp_path):
    (long := tmp_path / "long.txt").write_text(
        "".join(f"{a} {b} {a}\n" for a, b in zip(demo_lines(800), demo_lines(800, 1), strict=True))
    )
    own = {"encoder.fit_width": True, "encoder.bottleneck": 64, "encoder.hidden": 256, "encoder.steps": 1}
    short, wide = (
        build_through(builder_for(file, tmp_path, own), "encoder").encoder.summary() for file in (corpus, long)
    )
    assert wide["width"] >= 2 * short["width"]
    assert f"{wide['width']} numbers" in wide["notice"]


def test_another_decoder_keeps_the_encoder_and_brings_its_own_rates(changes, trained):
    plan = RunFolder(Location.parse(trained)).plan({})
    for name in ("transformer", changes("gpt2")["decoder.name"]):
        other = plan.with_changes({"decoder.name": name})
        assert (other.encoder.key, other.prior.key) == (plan.encoder.key, plan.prior.key)
        assert other.settings.decoder.learning_rate < plan.settings.decoder.learning_rate
        assert other.with_changes({"decoder.name": "gru"}).decoder.key == plan.decoder.key


@pytest.mark.parametrize(
    ("own", "stage"),
    [
        ({"decoder.name": ""}, "decoder"),
        ({"systems": "gpt", "gpt.name": ""}, "gpt"),
        ({"evaluation.frechet_encoder": ""}, "evaluation"),
    ],
)
def test_a_model_in_a_folder_is_known_by_its_files(corpus, tmp_path, own, stage):
    def key(folder):
        return (
            builder_for(corpus, tmp_path, {name: value or str(folder) for name, value in own.items()})
            .plan.stages[stage]
            .key
        )

    first = key(save_tiny(tmp_path / "model", "gpt2"))
    assert key(shutil.copytree(tmp_path / "model", tmp_path / "moved")) == first
    assert key(save_tiny(tmp_path / "model", "gpt2", seed=1)) != first


def test_what_cannot_be_a_decoder_is_refused_before_ray_starts(nlo, corpus, tmp_path):
    command = ["train", corpus, "--out", tmp_path / "run", *flags(), "--decoder"]
    nlo(*command, save_tiny(tmp_path / "bert", "bert", causal=False)).refused("--decoder", "GPT-style")
    (empty := tmp_path / "empty").mkdir()
    nlo(*command, empty).refused("Cannot load --decoder")
    nlo(*command, "transformer", "--set", "decoder.heads=5").refused("multiple of decoder.heads")
