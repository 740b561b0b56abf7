import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import BASELINES, EVERYTHING, NETWORKS, build_through, builder_for, first_gradients, objective_of
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from nlo_core.decoders.denoising import Denoising
from nlo_core.errors import RunFailedError
from nlo_core.events import Notice
from nlo_core.networks import reconstruction
from nlo_core.settings.run import DecoderSettings
from nlo_core.training import checkpoints, workers
from nlo_core.training.checkpoints import Checkpoints
from nlo_core.training.workers import WorkerGroup


def weights(plan, name):
    return plan.stages[name].part.checksums()


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def as_worker(rank, plans, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "meet"), 2), rank=rank, world_size=2)
    workers.BUCKET_BYTES = 2000  # so that each network has several
    for number, plan in enumerate(plans):
        save_file(first_gradients(plan, WorkerGroup(rank, 2)), folder / f"{number}-{rank}.safetensors")
    dist.destroy_process_group()


def test_two_workers_give_one_workers_gradients(pairs, tmp_path):
    # Adam turns a gradient's rounding into a whole step, so the critic must stand still for the later ones to match.
    # A batch of 7 splits unevenly, and a batch of 1 leaves the second worker with nothing.
    plans = []
    for corpus, size, extras in [(pairs, 7, EVERYTHING), (pairs, 1, EVERYTHING), ("demo", 7, {"corpus.limit": 800})]:
        changes = {f"{name}.batch_size": size for name in NETWORKS + BASELINES} | extras
        changes |= {"gan.critic_learning_rate": 1e-12, "encoder.steps": 5}
        plans.append(build_through(builder_for(corpus, tmp_path, changes), "transform"))
    torch.multiprocessing.spawn(as_worker, (plans, tmp_path), nprocs=2)
    for number, plan in enumerate(plans):
        alone = first_gradients(plan, WorkerGroup())
        assert {name.partition("/")[0] for name in alone} == {stage.name for stage in plan.networks()} >= {"gan"}
        for rank in (0, 1):
            assert_close(load_file(tmp_path / f"{number}-{rank}.safetensors"), alone, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize(("name", "torn"), [*((name, False) for name in NETWORKS + BASELINES), ("gan", True)])
def test_a_resumed_run_equals_an_unbroken_one(pairs, everything, tmp_path, monkeypatch, name, torn):
    corpus, run, events = pairs, shutil.copytree(everything, tmp_path / "run"), []
    changes = EVERYTHING | {f"{name}.steps": 110, f"{name}.batch_size": 8, "compute.checkpoint_seconds": 0}
    shutil.copytree(run / "stages", run / "unbroken")
    unbroken = build_through(builder_for(corpus, run / "unbroken", changes), name)
    builder, save = builder_for(corpus, run / "stages", changes, listener=events.append), Checkpoints.snapshot

    def save_and_stop(checkpoints, step, *state):
        write = save(checkpoints, step, *state)
        if step == 75:
            write(checkpoints.folder)
            raise KeyboardInterrupt
        return write

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "snapshot", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            build_through(builder, name)
    stage = builder.plan.stages[name]
    assert not stage.finished()
    if torn:
        (latest,) = Path(stage.checkpoints().path).glob("*-step-75*")
        latest.write_bytes(latest.read_bytes()[:-100])

    assert weights(build_through(builder, name), name) == weights(unbroken, name)
    assert stage.curve() == unbroken.stages[name].curve()
    assert f"{name}: carrying on from step {50 if torn else 75} of 110" in notices(events)


@pytest.mark.parametrize(("name", "branch"), [("decoder", 25), ("gan", 50)])
def test_more_steps_carry_on_and_equal_a_run_from_the_start(corpus, run, name, branch):
    changes, events = {f"{name}.steps": 150}, []
    shutil.copytree(run / "stages", run / "fresh", ignore=shutil.ignore_patterns("checkpoints"))
    fresh = build_through(builder_for(corpus, run / "fresh", changes), name)
    longer = build_through(builder_for(corpus, run / "stages", changes, listener=events.append), name)
    assert notices(events)[1:] == [f"{name}: carrying on from step {branch} of 150"]  # the first is the corpus's
    assert weights(longer, name) == weights(fresh, name)


@pytest.mark.parametrize("setting", ["decoder.learning_rate", "gan.critic_learning_rate"])
def test_a_non_finite_loss_stops_training(corpus, run, setting):
    name, builder = setting.partition(".")[0], builder_for(corpus, run / "stages", {setting: 1e30})
    with pytest.raises(RunFailedError, match=f"{name} diverged.*by step 25.*learning rate"):
        build_through(builder, name)
    assert not builder.plan.stages[name].finished()


@pytest.mark.parametrize(("noise", "warnings"), [(0.1, 0), (1000, 1)])
def test_a_decoder_that_ignores_its_vector_draws_one_warning(corpus, run, monkeypatch, noise, warnings):
    monkeypatch.setattr(reconstruction, "_WARN_FROM_STEP", 100)
    changes, events = {"decoder.noise": noise, "decoder.steps": 150, "decoder.batch_size": 15}, []
    build_through(builder_for(corpus, run / "stages", changes, listener=events.append), "decoder")
    assert sum("Lower decoder.noise" in text for text in notices(events)) == warnings


@pytest.mark.parametrize(("name", "kept"), [("decoder", 3), ("encoder", 1)])
def test_a_decoder_keeps_later_weights_until_its_loss_has_clearly_risen(corpus, run, monkeypatch, name, kept):
    objective = objective_of(builder_for(corpus, run / "stages").plan, name, WorkerGroup())
    for number, loss in enumerate([3, 2, 2.04, 2.08, 2.12, 2.5]):
        monkeypatch.setattr(
            objective, "measure", lambda batch, *_, loss=loss: {"valid_loss": loss * batch.lengths.sum().item()}
        )
        next(objective.networks["trained"].parameters()).data.fill_(number)
        objective.validate()
    assert next(objective.networks["best"].parameters()).unique().tolist() == [kept]


def test_running_out_of_gpu_memory_names_the_setting_to_lower(corpus, run, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Denoising, "step", step)
    with pytest.raises(RunFailedError, match=r"Lower decoder\.batch_size"):
        build_through(builder_for(corpus, run / "stages", {"decoder.noise": 2}), "decoder")


def test_the_length_of_training_follows_the_corpus_within_bounds():
    settings = DecoderSettings(epochs=10, min_steps=700, max_steps=5000, batch_size=128)
    assert [settings.batch_for(rows) for rows in (100, 2048, 10**7)] == [16, 32, 128]
    assert [settings.steps_for(rows) for rows in (100, 12_800, 10**7)] == [700, 1000, 5000]


def test_training_goes_on_while_a_checkpoint_is_written_and_the_copy_stays_as_it_was(corpus, run, monkeypatch):
    changes = {"decoder.steps": 60, "compute.checkpoint_seconds": 0}
    moved_on, written, at_25, step, save = threading.Event(), [], {}, Denoising.step, checkpoints.write_tensors

    def watched_step(objective, number, batch):
        losses = step(objective, number, batch)
        if number == 25:
            at_25.update({f"network/{name}": each.clone() for name, each in objective.networks.state_dict().items()})
        if number == 30:
            moved_on.set()
        return losses

    def slow_save(file, tensors):
        assert moved_on.wait(60)
        written.append(dict(tensors))
        save(file, tensors)

    builder = builder_for(corpus, run / "stages", changes | {"decoder.decay_share": 0.1, "decoder.clip": 2})
    build_through(builder, "gaussian")
    monkeypatch.setattr(Denoising, "step", watched_step)
    monkeypatch.setattr(checkpoints, "write_tensors", slow_save)
    builder.build(builder.plan.decoder)
    assert_close({name: written[0][name] for name in at_25}, at_25, atol=0, rtol=0)
