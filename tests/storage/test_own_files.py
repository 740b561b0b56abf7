"""nlo deletes or replaces only what it wrote itself, never one of its inputs, and nothing once it has lost its lock."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from harness import demo_lines, flags, train_here, write_lines

from nlo_core import OutlineModel
from nlo_core.storage import lease
from nlo_core.storage.location import Location


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("record", ['{"version": 1}', '{"name": "theirs"}', "[1]", "not JSON"])
@pytest.mark.parametrize("command", [["train"], ["train", "--overwrite"], ["sweep", "--space", "gan"]])
def test_another_programs_run_folder_is_left_alone(nlo, corpus, tmp_path, record, command):
    (tmp_path / "report").mkdir()
    for name, text in {"run.json": record, "config.yaml": "theirs: 1", "report/notes.txt": "theirs"}.items():
        (tmp_path / name).write_text(text)
    before = snapshot(tmp_path)
    outcome = nlo(*command, corpus, "--out", tmp_path, *flags())
    outcome.refused("another program's", "new folder")
    assert "version" not in outcome.err
    assert snapshot(tmp_path) == before


def test_another_programs_lock_is_left_alone(nlo, corpus, tmp_path):
    (tmp_path / ".lock").write_text("theirs")
    nlo("train", corpus, "--out", tmp_path, *flags()).refused("is not a run")
    assert (tmp_path / ".lock").read_text() == "theirs"


def test_retraining_keeps_the_users_files_in_a_run(nlo, corpus, run):
    mine = [run / "report/notes.txt", run / "model/card.md", run / "notes.txt"]
    for file in mine:
        file.write_text("mine")
    before = (run / "report/metrics.json").read_text()
    nlo("train", corpus, "--out", run, *flags({"gan.steps": 25}), "--overwrite", "--no-ray").ok()
    assert (run / "report/metrics.json").read_text() != before
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_sweep_does_not_replace_a_users_best_yaml(nlo, corpus, run):
    (run / "best.yaml").write_text("mine")
    nlo("sweep", corpus, "--out", run, "--space", "gan", "--overwrite").refused("best.yaml", "not written by a sweep")
    assert (run / "best.yaml").read_text() == "mine"


@pytest.mark.parametrize("how", ["the same path", "a link", "in a folder"])
def test_encode_never_replaces_its_corpus(nlo, trained, tmp_path, how):
    pd.DataFrame({"text": demo_lines(5), "id": range(5)}).to_parquet(file := tmp_path / "c.parquet")
    before = file.read_bytes()
    if how == "a link":
        (tmp_path / "link.parquet").symlink_to(file)
    corpus = {"the same path": file, "a link": tmp_path / "link.parquet", "in a folder": tmp_path}[how]
    nlo("encode", trained, corpus, "--out", file, "--overwrite").refused("one of this command's inputs")
    assert file.read_bytes() == before


def test_synthesize_never_replaces_the_corpus_or_a_stage(nlo, labelled):
    shard = next(labelled.glob("stages/corpus-*/train/*.parquet"))
    for file in (labelled.parent / "rows.jsonl", shard):
        before = file.read_bytes()
        nlo("synthesize", labelled, "-n", 5, "--out", file, "--overwrite").refused("would be lost")
        assert file.read_bytes() == before


@pytest.fixture(scope="module")
def with_own_splits(tmp_path_factory):
    """A folder with a run on a corpus folder, and with that run's validation and reference files."""
    folder = tmp_path_factory.mktemp("own-splits")
    (folder / "corpus").mkdir()
    for seed, name in enumerate(["corpus/a.csv", "elsewhere.csv", "valid.csv", "test.csv"]):
        pd.DataFrame({"text": demo_lines(150, seed)}).to_csv(folder / name, index=False)
    (folder / "corpus/b.csv").symlink_to(folder / "elsewhere.csv")
    (folder / "link.csv").symlink_to(folder / "test.csv")
    train_here(folder / "corpus", folder / "run", valid=folder / "valid.csv", reference=folder / "test.csv")
    np.save(folder / "vectors.npy", OutlineModel.load(folder / "run").encode(demo_lines(3)))
    return folder


@pytest.mark.parametrize(
    "name", ["corpus/a.csv", "elsewhere.csv", "valid.csv", "test.csv", "link.csv", "run/config.yaml", "run/run.json"]
)
@pytest.mark.parametrize("command", ["synthesize", "decode", "audit", "ab"])
def test_no_command_replaces_what_its_run_was_trained_on_or_consists_of(nlo, with_own_splits, corpus, command, name):
    options = {
        "synthesize": ["-n", 5, "--overwrite"],
        "decode": [with_own_splits / "vectors.npy", "--overwrite"],
        "audit": [corpus],
        "ab": [],
    }
    before = (with_own_splits / name).read_bytes()
    outcome = nlo(command, with_own_splits / "run", *options[command], "--out", with_own_splits / name)
    outcome.refused("exists" if command == "ab" else "would be lost")
    assert (with_own_splits / name).read_bytes() == before


@pytest.mark.parametrize("name", ["corpus/a.csv", "valid.csv", "test.csv"])
def test_a_runs_files_are_safe_after_the_project_has_moved(nlo, with_own_splits, tmp_path, name):
    moved = shutil.copytree(with_own_splits, tmp_path / "moved")
    nlo("synthesize", moved / "run", "-n", 5, "--overwrite", "--out", moved / name).refused("would be lost")


def test_encode_leaves_another_programs_lock_alone(nlo, trained, corpus, tmp_path):
    (tmp_path / ".lock").write_text("theirs")
    nlo("encode", trained, corpus, "--out", f"{tmp_path}/").refused(".lock")
    assert (tmp_path / ".lock").read_text() == "theirs"


def test_a_sheet_is_not_written_over_its_key_through_a_link(nlo, trained, tmp_path):
    (tmp_path / "here").symlink_to(tmp_path)
    (tmp_path / "sheet.csv").symlink_to(tmp_path / "key.json")
    for sheet in ("here/key.json", "sheet.csv"):
        options = ["--systems", "outlines,outlines:T=0.5", "--out", tmp_path / sheet, "--key", tmp_path / "key.json"]
        nlo("ab", trained, *options).refused("would be lost")
    assert not (tmp_path / "key.json").exists()


def test_overwriting_keeps_a_mode_and_a_link_and_writes_into_a_pipe(nlo, with_own_splits, tmp_path):
    command = ["decode", with_own_splits / "run", with_own_splits / "vectors.npy"]
    expected = nlo(*command).ok().out
    (private := tmp_path / "private.txt").touch(0o600)
    (link := tmp_path / "link.txt").symlink_to(private)
    nlo(*command, "--out", link, "--overwrite").ok()
    assert (link.is_symlink(), private.stat().st_mode & 0o777, private.read_text()) == (True, 0o600, expected)
    os.mkfifo(pipe := tmp_path / "pipe.txt")
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(pipe.read_text)
        nlo(*command, "--out", pipe, "--overwrite").ok()
    assert (pipe.is_fifo(), received.result()) == (True, expected)


def test_a_stopped_decoding_keeps_its_lines_and_the_earlier_file(nlo, with_own_splits, tmp_path, monkeypatch):
    def stopped_at_the_third(*_):
        yield from [{}, {}]
        raise KeyboardInterrupt

    command = ["decode", with_own_splits / "run", with_own_splits / "vectors.npy"]
    lines, out = nlo(*command).ok().lines, write_lines(tmp_path / "out.txt", ["earlier"])
    monkeypatch.setattr("ray_jobs.cli.decode._positions", stopped_at_the_third)
    outcome = nlo(*command, "--out", out, "--overwrite")
    assert (outcome.status, out.read_text(), "out.txt.partial" in outcome.err) == (130, "earlier\n", True)
    assert (tmp_path / "out.txt.partial").read_text().splitlines() == lines[:2]


def test_a_stray_key_in_the_settings_file_does_not_stop_the_model(nlo, run, tmp_path):
    expected = nlo("sample", run, "--seed", 0).ok().out
    (run / "config.yaml").write_text((run / "config.yaml").read_text() + "note: mine\n")
    assert nlo("sample", run, "--seed", 0).ok().out == expected
    nlo("synthesize", run, "-n", 5, "--out", tmp_path / "a.csv").ok()
    assert OutlineModel.load(run).recover(np.ones((1, 8)))[0]["nearest"]


HOLDER = """
import sys, time
from nlo_core.storage.lease import lease
from nlo_core.storage.location import Location
folder = Location.parse(sys.argv[1])
with lease(folder / "lock", folder):
    while True:
        (folder / "written").write_bytes(b"first")
        time.sleep(0.2)
"""


def test_a_suspended_holder_writes_nothing_once_its_lease_is_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0)
    folder, written = Location.parse(tmp_path), tmp_path / "written"
    first = subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stderr=subprocess.PIPE, text=True)
    try:
        while not written.exists():
            assert first.poll() is None
            time.sleep(0.01)
        first.send_signal(signal.SIGSTOP)
        with lease.lease(folder / "lock", folder):
            (folder / "written").write_bytes(b"second")
            first.send_signal(signal.SIGCONT)
            assert "lost its lock" in first.communicate(timeout=30)[1], first.returncode
            assert written.read_bytes() == b"second"
            assert json.loads((tmp_path / "lock").read_text())["pid"] == os.getpid()
    finally:
        first.kill()


def test_a_worker_is_held_to_its_drivers_lease(tmp_path):
    folder = Location.parse(tmp_path / "run")
    with lease.lease(folder / "lock", folder):
        sent = [lease.Lease(held.file, held.folder, held.token) for held in lease.held_leases()]
    with lease.guarded_by(sent):
        Location.parse(tmp_path / "elsewhere").write_bytes(b"")
        with pytest.raises(lease.LeaseLostError):
            (folder / "checkpoint").write_bytes(b"")
    assert not (folder / "checkpoint").exists()
