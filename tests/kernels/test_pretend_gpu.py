"""The tests of `test_gpu.py`, on the pretend GPU. Each run has a process of its own, since PyTorch is patched there.

`tests/ray_jobs/test_cluster.py` runs Ray's workers on the same device.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import with_pretend_gpu

_MISTAKES = """
import pickle, threading, pytest, torch
assert torch.cuda.is_available()
gpu, cpu = torch.ones(3, device="cuda"), torch.ones(3)
lstm, inputs = torch.nn.LSTM(3, 3).cuda().eval(), gpu[None].requires_grad_()
for mistake in [
    lambda: gpu + cpu,
    lambda: torch.cat([gpu.exp(), cpu]),
    lambda: torch.nn.Linear(3, 3)(gpu),
    lambda: cpu[gpu.long()],
    lambda: gpu[1:].numpy(),
    lambda: pickle.dumps(gpu),
    lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
    lambda: lstm(inputs)[0].sum().backward(),
]:
    pytest.raises((RuntimeError, TypeError), mistake).match("(?i)cuda|cudnn|generator")
assert (gpu[cpu.long()] * cpu.sum()).cpu().numpy().tolist() == [3, 3, 3]
seen = []
(thread := threading.Thread(target=lambda: seen.append(gpu.device.type))).start()
thread.join()
assert seen == ["cuda"]
"""


def python(*arguments):
    environment = os.environ | with_pretend_gpu() | {"CUDA_VISIBLE_DEVICES": "0"}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_catches_planted_mistakes():
    python("-c", _MISTAKES)


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_gpu_tests_pass_on_it(tmp_path, marks):
    options = ["-q", "-m", marks, "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    options += ["-k", "not waits_for_the_gpu"]  # only a real GPU can be waited for
    summary = python("-m", "pytest", Path(__file__).with_name("test_gpu.py"), *options).splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary
