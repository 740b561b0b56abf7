"""Local SGD and sparse gradients, on two real processes."""

import os
import shutil
import sys
from contextlib import suppress

import pytest
import torch
import torch.distributed as dist
from harness import build_through, builder_for, objective_of
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from nlo_core.events import ignore
from nlo_core.settings.run import DecoderSettings
from nlo_core.storage.location import Location
from nlo_core.training import loop
from nlo_core.training.checkpoints import CheckpointWriter
from nlo_core.training.optimisers import Muon
from nlo_core.training.workers import WorkerGroup

LEAN = {"decoder.name": "transformer", "decoder.lean": True, "decoder.ngrams": 3, "decoder.ngram_rows": 500}
REPLICAS = LEAN | {"decoder.muon": True, "decoder.replicas": 2, "decoder.local_steps": 7, "decoder.steps": 160}


def weights_after(plan, workers, folder, stop_at=None):
    objective = objective_of(plan, "decoder", workers)
    step = objective.step

    def stopping(number, batch):
        if number == stop_at:
            raise KeyboardInterrupt
        return step(number, batch)

    objective.step = stopping
    with suppress(KeyboardInterrupt):
        loop.train("decoder", objective, workers, CheckpointWriter(Location.parse(folder)), ignore, 0)
    workers.barrier()
    return {name: each.clone() for name, each in objective.decoder.state_dict().items()}


def table_gradient(plan, workers):
    objective = objective_of(plan, "decoder", workers)
    torch.nn.init.normal_(objective.decoder.output, generator=torch.Generator().manual_seed(0))
    objective.step(1, next(objective.batches(0)))
    return {"table": objective.decoder.ngrams.table.weight.grad.to_dense()}


def as_worker(rank, replicated, exact, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "meet"), 2), rank=rank, world_size=2)
    workers = WorkerGroup(rank, 2)
    save_file(weights_after(replicated, workers, folder / "unbroken"), folder / f"unbroken-{rank}")
    weights_after(replicated, workers, folder / "stopped", stop_at=60)
    save_file(weights_after(replicated, workers, folder / "stopped"), folder / f"resumed-{rank}")
    save_file(table_gradient(exact, workers), folder / f"gradient-{rank}")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def results(corpus, trained_stages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    plans = [build_through(builder_for(corpus, trained_stages, changes), "transform") for changes in (REPLICAS, LEAN)]
    torch.multiprocessing.spawn(as_worker, (*plans, folder), nprocs=2)
    return folder, plans[1]


@pytest.fixture(scope="module")
def trained_stages(trained, tmp_path_factory):
    return shutil.copytree(trained / "stages", tmp_path_factory.mktemp("cache") / "stages")


def test_replicas_end_with_the_same_weights_even_if_they_were_stopped_between_two_averages(results):
    folder, _ = results
    expected = load_file(folder / "unbroken-0")
    assert expected["ngrams.table.weight"].any()
    for name in ("unbroken-1", "resumed-0", "resumed-1"):
        assert_close(load_file(folder / name), expected, atol=0, rtol=0)


def test_two_workers_give_one_workers_sparse_gradient(results):
    folder, plan = results
    alone = table_gradient(plan, WorkerGroup())
    assert alone["table"].any()
    for rank in (0, 1):
        assert_close(load_file(folder / f"gradient-{rank}"), alone, atol=1e-5, rtol=1e-4)


def test_replicas_share_out_the_steps_and_each_has_a_whole_batch():
    alone, shared = (DecoderSettings(epochs=2, max_steps=None, replicas=count) for count in (1, 4))
    assert (shared.batch_for(128_000), shared.steps_for(128_000)) == (512, alone.steps_for(128_000) / 4)


def test_muon_takes_pytorchs_steps(monkeypatch):
    monkeypatch.setattr("nlo_core.training.optimisers._CPU_ITERATIONS", 5)
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((8, 24), (24, 8), (8, 24))]
    theirs, start = ([torch.nn.Parameter(each.detach().clone()) for each in ours] for _ in range(2))
    optimisers = (
        Muon(ours, {"lr": 0.01, "weight_decay": 0.1}),
        torch.optim.Muon(theirs, 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for own, other, before in zip(ours, theirs, start, strict=True):
        assert (own - other).norm() < 0.05 * (other - before).norm()
