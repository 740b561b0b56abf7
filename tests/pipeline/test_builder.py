"""Stages side by side. Here a runner's workers are the driver's own threads; `test_on_ray.py` has Ray's."""

import threading
from dataclasses import dataclass, field, replace

import pytest
import torch
from harness import request_for

from nlo_core.errors import DivergedError, NoRoomError, RunFailedError
from nlo_core.events import Advanced, Finished, Started, ignore
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.progress import Progress
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.schedule import Layout, Schedule
from nlo_core.storage.lease import held_leases


@dataclass(frozen=True)
class TwoDevices(LocalRunner):
    layouts: dict = field(default_factory=dict)
    before_training: object = None
    name: str = ""

    @property
    def schedule(self):
        return Schedule(2, self.layouts)

    def for_stage(self, name, key, devices, listener):
        return replace(self, name=name, listener=listener)

    def train(self, work, needs, checkpoints):
        self.before_training(self)
        super().train(work, needs, checkpoints)


def builder_of(corpus, run, before_training, changes=None):
    """The decoder and the GAN are unfinished."""
    plan = request_for(corpus, run, {"decoder.steps": 30, "gan.steps": 30} | (changes or {})).plan(ignore)
    layouts, events = {stage.key: Layout(1, 1, 0) for stage in plan.networks()}, []
    runner = TwoDevices(torch.device("cpu"), layouts=layouts, before_training=before_training)
    return plan, Builder(runner, events.append), events


def test_the_decoder_and_the_prior_train_at_once_each_under_its_own_lock(corpus, run):
    both, locks = threading.Barrier(2, timeout=60), {}

    def meet(runner):
        both.wait()
        locks[runner.name] = [lease.file.name.partition("-")[0] for lease in held_leases()]

    plan, builder, events = builder_of(corpus, run, meet)
    builder.build(plan.training_stages())
    assert locks == {"decoder": ["decoder"], "gan": ["gan"]}
    assert all(stage.finished() for stage in plan.training_stages())
    progress, most_running = Progress(), 0
    for event in events:
        progress(event)
        most_running = max(most_running, len(progress.running))
    assert most_running == 2
    assert {stage.state for stage in progress.stages} == {"finished"}
    assert {event.stage for event in events if isinstance(event, Advanced)} == {"decoder", "gan"}


def test_a_failure_ends_the_other_stage_and_frees_its_lock(corpus, run):
    both = threading.Barrier(2, timeout=60)

    def fail_gan(runner):
        both.wait()
        if runner.name == "gan":
            raise RunFailedError("It broke.")

    plan, builder, _ = builder_of(corpus, run, fail_gan, {"decoder.steps": 10**6})
    with pytest.raises(RunFailedError, match="It broke"):
        builder.build(plan.training_stages())
    assert not plan.decoder.finished()
    assert not plan.decoder.lock.exists()


def test_a_stage_that_finds_no_room_waits_for_the_other(corpus, run):
    refused = threading.Event()

    def crowd(runner):
        if runner.name == "decoder":
            assert refused.wait(60)
        elif not refused.is_set():
            refused.set()
            raise NoRoomError("There is no room.")

    plan, builder, events = builder_of(corpus, run, crowd)
    builder.build(plan.training_stages())
    turns = [(type(event), event.stage) for event in events if isinstance(event, Started | Finished)]
    assert turns[-3:] == [(Finished, "decoder"), (Started, "gan"), (Finished, "gan")]


def test_past_a_divergence_the_rest_is_built_and_the_stage_is_not_trained_again(corpus, run):
    trained = []
    plan, builder, _ = builder_of(
        corpus, run, lambda runner: trained.append(runner.name), {"decoder.learning_rate": 1e30}
    )
    builder.build(plan.training_stages(), past_divergence=True)
    assert plan.prior.finished()
    with pytest.raises(DivergedError):
        builder.build(plan.training_stages())
    assert sorted(trained) == ["decoder", "gan"]
