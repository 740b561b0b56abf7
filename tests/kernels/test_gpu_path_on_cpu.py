"""As much of the GPU's path as a CPU can run. `test_gpu.py` has the rest."""

import itertools

import pytest
import torch
from harness import BASELINES, EVERYTHING, NETWORKS, builder_for, first_gradients, objective_of

from nlo_core.kernels import gru, products
from nlo_core.training.prefetch import read_ahead
from nlo_core.training.workers import WorkerGroup


@pytest.fixture
def plan(pairs, everything):
    return builder_for(pairs, everything / "stages", EVERYTHING).plan


def test_gradients_in_bfloat16_are_near_the_exact_ones(plan, monkeypatch):
    exact = first_gradients(plan, WorkerGroup())
    monkeypatch.setattr(gru, "_own", gru._stock)
    monkeypatch.setattr(products, "has_bfloat16", lambda device: True)
    rounded = first_gradients(plan, WorkerGroup())
    assert {gradient.dtype for gradient in rounded.values()} == {torch.float32}
    # The plain GRU's weights for its vector of 0 have no gradient.
    names = [name for name in exact if "/trained." in name and exact[name].any()]
    errors = {name: (rounded[name] - exact[name]).norm() / exact[name].norm() for name in names}
    assert all(0 < error < 0.03 for error in errors.values()), str(errors)


@pytest.mark.parametrize("name", NETWORKS + BASELINES)
def test_no_step_reads_a_value_from_its_device(plan, monkeypatch, name):
    """A tensor on the meta device has no values, so whatever would wait for a GPU fails here."""
    generator = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda device="cpu": generator())
    monkeypatch.setattr(gru, "_own", gru._stock)
    objective = objective_of(plan, name, WorkerGroup(device=torch.device("meta")))
    for optimiser in objective.optimisers:  # Adam's fused kernel is for real devices only
        monkeypatch.setattr(optimiser, "step", lambda: None)
    batch = next(batch for batch in objective.batches(0) if name in ("gan", "flow") or len(batch.lengths.unique()) > 1)
    assert all(loss.is_meta for loss in objective.step(1, batch).values())


def test_reading_ahead_keeps_the_order_and_passes_errors_on():
    numbers = itertools.count(-200)
    ahead = read_ahead(lambda: 1 / next(numbers))
    assert list(itertools.islice(ahead, 200)) == [1 / number for number in range(-200, 0)]
    with pytest.raises(ZeroDivisionError):
        next(ahead)
