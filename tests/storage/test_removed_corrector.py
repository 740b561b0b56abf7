"""Up to format 4 a run could train a corrector. Such runs and models open, keep its files, and do without it."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from harness import DATA, flags

from nlo_core import OutlineModel


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The run `whole`, which has a corrector. Returns its command, which sets `corrector.enabled`, and its outputs."""
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(DATA / "runs-v3.zip") as archive:
        archive.extractall(members=[name for name in archive.namelist() if name.startswith(("whole", "labelled"))])
    return json.loads(Path("whole.json").read_text())


def corrector_files():
    return {file: file.read_bytes() for file in Path("whole").glob("*/corrector-*/**/*.*")}


def test_candidates_do_not_read_a_stored_corrector(stored):
    def decoded():
        return OutlineModel.load("whole").decode(stored["vectors"], candidates=5, seed=0)

    with_files = decoded()
    (folder,) = Path("whole/model").glob("corrector-*")
    shutil.rmtree(folder)
    assert decoded() == with_files


def test_a_model_keeps_its_correctors_files_when_it_gains_a_part(nlo, stored):
    before = corrector_files()
    assert {file.parts[1] for file in before} == {"model", "stages"}
    nlo(*stored["arguments"], "--prior", "wgan,gmm,flow,ppca", "--set", "ppca.rank=2").ok()
    assert "ppca" in OutlineModel.load("whole").priors
    assert corrector_files() == before


def test_a_run_that_was_stopped_before_its_corrector_finishes_without_it(nlo, stored):
    for pattern in ("model", "report", "stages/corrector-*", "stages/evaluation-*"):
        (folder,) = Path("whole").glob(pattern)
        shutil.rmtree(folder)
    outcome = nlo(*stored["arguments"]).ok()
    assert "no longer has a corrector" in outcome.err
    assert [line.split()[0] for line in outcome.err.splitlines() if "done in" in line] == ["evaluation"]
    assert OutlineModel.load("whole").decode(stored["vectors"]) == stored["decoded"]
    assert not corrector_files()
    assert "corrector" not in Path("whole/config.yaml").read_text()


def test_a_new_run_refuses_to_set_a_corrector_and_still_reads_a_file_that_has_one(nlo, corpus, tmp_path):
    command = ["train", corpus, "--out", tmp_path / "run", "--dry-run"]
    nlo(*command, *flags({"corrector.enabled": True})).refused("corrector.enabled", "--budget")
    (file := tmp_path / "settings.yaml").write_text("corrector: {enabled: true}")
    assert "no longer has a corrector" in nlo(*command, "--preset", "demo", "--config", file).ok().err
