"""nlo deletes or replaces only what it wrote itself, never one of its inputs, and nothing once it has lost its lock."""

import json
import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from harness import demo_lines, flags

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
            assert "lost its lock" in first.communicate(timeout=30)[1]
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
