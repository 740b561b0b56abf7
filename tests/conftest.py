import json
import os
import shutil
import sys

import pytest
import torch
from harness import EVERYTHING, Outcome, demo_lines, train_here, verdicts, write_lines, write_pairs
from hypothesis import settings

from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from ray_jobs.cli import main
from ray_jobs.tracking import store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _own_surroundings(tmp_path_factory):
    """No test reaches the user's cluster or MLflow store."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        os.environ.pop(name, None)
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user-data"))
    os.environ.update(store.ENVIRONMENT)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("corpus") / "corpus.txt", demo_lines(800))


@pytest.fixture(scope="session")
def trained(corpus, tmp_path_factory):
    """A finished tiny run, to be read and not changed."""
    out = tmp_path_factory.mktemp("trained") / "run"
    train_here(corpus, out)
    return out


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """A run on `verdicts` whose samples follow their label. To be read and not changed."""
    folder = tmp_path_factory.mktemp("labelled")
    rows = (json.dumps({"text": text, "label": text.split()[-1]}) for text in verdicts(1000))
    source = Source(str(write_lines(folder / "rows.jsonl", rows)), options=ReadOptions(label_column="label"))
    changes = {"encoder.steps": 250, "decoder.steps": 150, "gan.steps": 300, "decoder.noise": 0.5}
    changes |= {"tokeniser.kind": "word", "encoder.learning_rate": 0.02, "decoder.learning_rate": 0.02}
    changes |= {"gan.generator_learning_rate": 0.003, "evaluation.shifts": 40, "evaluation.candidates": 9}
    train_here(source, folder / "run", changes | {"evaluation.interpolations": 0, "evaluation.beam": None})
    return folder / "run"


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), 800)


@pytest.fixture(scope="session")
def everything(pairs, tmp_path_factory):
    """A finished tiny run with labels, pairs, a code and every baseline, to be read and not changed."""
    out = tmp_path_factory.mktemp("everything") / "run"
    train_here(pairs, out, EVERYTHING)
    return out


@pytest.fixture
def run(trained, tmp_path):
    """A copy of it that a test may change."""
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes under a name, and reads its records."""

    def call(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        call.source = Source(str(tmp_path / name), options=ReadOptions(**options))
        return [record for _, record, _ in call.source.positioned()]

    return call


@pytest.fixture
def nlo(capsys, monkeypatch):
    """The program in this process, for commands that start no Ray."""

    def no_ray(address):
        raise AssertionError("this command should not have started Ray")

    monkeypatch.setattr("ray_jobs.pipeline.connected", no_ray)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["nlo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return call
