"""These need a CUDA device, and neither Ray, MLflow nor KenLM."""

import numpy as np
import pytest
import torch
from harness import demo_lines, train_here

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
