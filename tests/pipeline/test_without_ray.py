"""`OutlineModel.train` and `nlo train --no-ray`."""

import json
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from harness import TINY_FILE, demo_lines, flags
from nbclient import NotebookClient

from nlo_core import NloError, OutlineModel


def parts(run):
    return json.loads((run / "model/manifest.json").read_text())["parts"]


@pytest.mark.slow
def test_python_and_the_shell_write_the_same_run(nlo, corpus, trained, tmp_path, capsys):
    """`trained` has the weights of one worker: `test_faults.py` holds it equal to Ray's."""
    model = OutlineModel.train(pd.Series(demo_lines(800)), out=tmp_path / "python", preset="demo", config=TINY_FILE)
    assert "Train the decoder" in capsys.readouterr().err
    outcome = nlo("train", corpus, "--out", tmp_path / "shell", *flags(), "--no-ray").ok()
    assert outcome.out.index("Verdict") < outcome.out.index("Samples at") < outcome.out.index("Scores of")
    assert parts(tmp_path / "python") == parts(tmp_path / "shell") == parts(trained)
    assert model.sample(3, seed=0) == OutlineModel.load(trained).sample(3, seed=0)
    assert "would run" not in nlo("train", corpus, "--out", tmp_path / "python", *flags(), "--dry-run").ok().out
    with pytest.raises(NloError, match="overwrite=True"):
        OutlineModel.train(demo_lines(800), out=tmp_path / "python", preset="demo", config={"seed": 1})


@pytest.mark.parametrize(
    ("sentences", "more", "words"),
    [
        (pd.DataFrame({"text": ["a"]}), {}, "one column"),
        ("corpus.txt", {}, "list of strings"),
        (pd.Series(["a", None]), {}, "item 1"),
        (["a", "b"], {"labels": ["x"]}, "2 sentences and 1 labels"),
        (["a", "b"], {}, "too small"),
        (["a", "b"], {"config": {"decoder": {"nose": 1}}}, "decoder.noise"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, sentences, more, words):
    with pytest.raises(NloError, match=words):
        OutlineModel.train(sentences, out=tmp_path / "run", **more)
    assert not (tmp_path / "run").exists()


def test_no_ray_takes_no_workers(nlo, corpus, tmp_path):
    nlo("train", corpus, "--out", tmp_path, "--no-ray", "--workers", 2).refused("--no-ray")


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_progress(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/quickstart.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert "Train the decoder" in str([cell.get("outputs") for cell in notebook.cells])
    assert OutlineModel.load(tmp_path / "runs/reviews").labels == ["negative", "positive"]
