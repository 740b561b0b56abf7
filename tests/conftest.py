import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from filelock import FileLock
from harness import EVERYTHING, MARKUP, Outcome, demo_lines, run_nlo, train_here, verdicts, write_lines, write_pairs
from hypothesis import settings
from threadpoolctl import threadpool_limits

from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.reading import Record
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.evaluation.report import plots
from nlo_core.kernels.memory import collect_garbage_less_often
from nlo_core.storage import memo
from ray_jobs.cli import main
from ray_jobs.tracking import store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
collect_garbage_less_often()
torch.set_num_threads(1)
threadpool_limits(1)  # the other cores belong to pytest's other workers

_LONGEST_FILES = ["test_cluster.py", "test_sweep.py", "test_stored_formats.py", "test_faults.py", "test_on_ray.py"]


def pytest_collection_modifyitems(items):
    """The longest files begin first, so that no worker is still busy with one when the others have finished."""
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _own_surroundings(tmp_path_factory):
    """No test reaches the user's cluster or MLflow store."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of Ray's many processes would compile nlo again
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user-data"))
    os.environ[memo.FOLDER_VARIABLE] = str(tmp_path_factory.mktemp("user-cache"))
    os.environ.update(store.ENVIRONMENT)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    os.environ.update(RAY_worker_niceness="0")  # at their usual low priority, Ray's workers wait for the other tests
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


@pytest.fixture(scope="session", autouse=True)
def _migrations_once(_own_surroundings):
    """MLflow takes seconds to migrate a new SQLite store. In this process, later stores are copies of the first."""
    try:
        from mlflow.store.db import utils
    except ModuleNotFoundError:  # the GPU tests need no MLflow
        yield
        return

    migrate, first = utils._initialize_tables, sqlite3.connect(":memory:", check_same_thread=False)

    def initialise(engine):
        with closing(sqlite3.connect(engine.url.database)) as new:
            if _has_tables(new):
                migrate(engine)
            elif _has_tables(first):
                first.backup(new)
            else:
                migrate(engine)
                new.backup(first)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(utils, "_initialize_tables", initialise)
        yield


def _has_tables(database):
    return database.execute("select count(*) from sqlite_master").fetchone()[0] > 0


@pytest.fixture(scope="session", autouse=True)
def _commands_and_plots_once():
    """Tests call the program many times in this process, and most of their reports are of the same few runs."""
    draw, drawn = plots.training_curve, {}

    def training_curve(panel, curve):
        if (key := repr((panel, curve))) not in drawn:
            drawn[key] = draw(panel, curve)
        return drawn[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "training_curve", training_curve)
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Fills a folder by calling `fill` on it, once for all of pytest's workers, and returns that folder."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def call(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                (shared / name).mkdir(exist_ok=True)
                fill(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return call


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("corpus") / "corpus.txt", demo_lines(800))


@pytest.fixture(scope="session")
def trained(corpus, once):
    """A finished tiny run, to be read and not changed."""
    return once("trained", lambda folder: train_here(corpus, folder / "run")) / "run"


@pytest.fixture(scope="session")
def replicated(corpus, trained, once):
    """The tiny run under the seeds 0 and 4, logged to a store of its own. To be read and not changed."""

    def train(folder):
        run = shutil.copytree(trained, folder / "run")
        options = ["--seeds", "0, 4", "--no-ray", "--tracking-uri", f"sqlite:///{folder}/m.db"]
        run_nlo("train", corpus, "--out", run, *options).ok()

    return once("replicated", train) / "run"


@pytest.fixture(scope="session")
def labelled(once):
    """A run on `verdicts` whose samples follow their label. To be read and not changed."""
    return once("labelled", _train_labelled) / "run"


def _train_labelled(folder):
    rows = (json.dumps({"text": text, "label": text.split()[-1]}) for text in verdicts(1000))
    source = Source(str(write_lines(folder / "rows.jsonl", rows)), options=ReadOptions(label_column="label"))
    changes = {"encoder.steps": 250, "decoder.steps": 150, "gan.steps": 300, "decoder.noise": 0.5}
    changes |= {"tokeniser.kind": "word", "encoder.learning_rate": 0.02, "decoder.learning_rate": 0.02}
    changes |= {"gan.generator_learning_rate": 0.003, "evaluation.shifts": 40, "evaluation.candidates": 9}
    train_here(source, folder / "run", changes | {"evaluation.interpolations": 0, "evaluation.beam": None})


@pytest.fixture(scope="session")
def without_encoder(once):
    """A run on ready-made vectors, with no labels, and with markup in its text. To be read and not changed."""
    return once("without-encoder", _train_without_encoder) / "run"


def _train_without_encoder(folder):
    lines = [f"{MARKUP} {text}" for text in verdicts(400)]
    np.save(folder / "vectors.npy", np.random.default_rng(0).normal(size=(len(lines), 8)))
    changes = {"encoder.name": "external", "tokeniser.kind": "tokenized", "decoder.learning_rate": 0.03}
    vectors = Vectors.open(str(folder / "vectors.npy"))
    train_here(write_lines(folder / "text.txt", lines), folder / "run", changes, vectors=vectors)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"), 800)


@pytest.fixture(scope="session")
def everything(pairs, once):
    """A finished tiny run with labels, pairs, a code and every baseline, to be read and not changed."""
    return once("everything", lambda folder: train_here(pairs, folder / "run", EVERYTHING)) / "run"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*quiet, "--enable-unsafe-swiftshader"])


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
        rows = (row for _, batch in call.source.batches() for row in batch.select(Record._fields).to_pylist())
        return [Record(**row) for row in rows]

    return call


@pytest.fixture
def nlo(capsys, monkeypatch):
    """The program in this process, for commands that start no Ray."""

    def no_ray():
        raise AssertionError("this command should not have started Ray")

    monkeypatch.setattr("ray_jobs.cluster._private", no_ray)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["nlo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return call
