"""These need a CUDA device, and neither Ray, MLflow nor KenLM."""

import numpy as np
import pytest
import torch
from harness import EVERYTHING, demo_lines, train_here

from nlo_core import OutlineModel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_model_trained_on_a_gpu_works_on_both_devices(corpus, tmp_path):
    plan = train_here(corpus, tmp_path, {"encoder.bidirectional": True}, device="cuda")
    assert plan.decoder.summary()["last"]["valid_loss"] < np.log(plan.tokens.summary()["vocabulary"])
    gpu, cpu = (OutlineModel.load(tmp_path, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(gpu.encode(demo_lines(20)), cpu.encode(demo_lines(20)), atol=1e-2)
    for how in ({"temperature": 1}, {"top_p": 0.9}, {"beam": 3}):
        pairs = zip(gpu.sample(50, seed=0, **how), cpu.sample(50, seed=0, **how), strict=True)
        assert sum(left == right for left, right in pairs) >= 40


def test_steering_baselines_and_interpolation_work_on_a_gpu(pairs, tmp_path):
    train_here(pairs, tmp_path, EVERYTHING, device="cuda")
    gpu, cpu = (OutlineModel.load(tmp_path, device=device) for device in ("cuda", "cpu"))
    first, second = demo_lines(2)
    for system in gpu.systems:
        how = {"label": "same", "given": first} if system in ("outlines", "seq2seq") else {}
        samples = (model.sample(50, seed=0, system=system, **how) for model in (gpu, cpu))
        assert sum(left == right for left, right in zip(*samples, strict=True)) >= 40
    assert gpu.interpolate(first, second)[0] == gpu.decode(gpu.encode([first]))[0]
