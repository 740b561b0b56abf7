"""The model as MLflow hands it on."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from harness import run_nlo, train_here
from processes import watched
from servers import fetch, free_port, post
from tiny_models import save_tiny

from nlo_core import OutlineModel
from ray_jobs.private import LOOPBACK
from ray_jobs.tracking.logged_model import NEEDED, _signature
from ray_jobs.tracking.served import Sampler

pytestmark = pytest.mark.ray

_LOAD = """
import json, sys, mlflow, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
written = model.predict(pandas.DataFrame({"n": [2, 1], "label": [sys.argv[2] or None, None]}), params={"seed": 7})
inputs = model.metadata.signature.inputs.input_names()
print(json.dumps([written.values.tolist(), inputs, sys.modules["nlo_core"].__file__]))
"""
_IMPORTS = """
import sys
import pandas, pyarrow, pydantic, regex, safetensors.torch, tokenizers, torch
before = set(sys.modules)
from nlo_core import OutlineModel
OutlineModel.load(sys.argv[1]).sample(1)
print(*{name.partition(".")[0] for name in sys.modules} - {name.partition(".")[0] for name in before})
"""


@pytest.fixture(scope="module")
def logged(labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    where = {"cwd": folder, "env": os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/m.db", "PATH": path}}
    (uri,) = run_nlo("log-model", labelled / "model", **where).ok().lines
    return uri, where


def python(*arguments, **where):
    return subprocess.run(
        [sys.executable, "-c", *arguments], capture_output=True, check=True, text=True, **where
    ).stdout


def test_pyfunc_gives_the_models_own_samples_from_its_own_code(logged, labelled):
    (uri, where), model = logged, OutlineModel.load(labelled)
    written, inputs, code = json.loads(python(_LOAD, uri, model.labels[0], **where))
    first, second = model.sample(2, label=model.labels[0], seed=7), model.sample(1, seed=8)
    assert written == [[0, first[0]], [0, first[1]], [1, second[0]]]
    assert inputs == ["n", "label", "given"]
    assert code.endswith("code/nlo_core/__init__.py")


def test_a_model_whose_default_is_beam_search_is_served_with_it(corpus, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    train_here(corpus, run, {"sampling.beam": 2, "evaluation.interpolations": 0})
    (sampler := Sampler()).load_context(SimpleNamespace(artifacts={"model": run}))
    defaults = {spec.name: spec.default for spec in _signature().params}
    served = sampler.predict(None, pd.DataFrame({"n": [8]}), defaults | {"seed": 1})["text"].tolist()
    model = OutlineModel.load(run)
    assert served == model.sample(8, seed=1) != model.sample(8, seed=1, temperature=0.7)


@pytest.mark.slow
def test_a_pretrained_decoder_is_logged_whole(logged, corpus, trained, tmp_path):
    (_, where), run = logged, shutil.copytree(trained, tmp_path / "run")
    own = {"decoder.name": save_tiny(tmp_path / "gpt2", "gpt2"), "decoder.lexical": True, "decoder.steps": 20}
    train_here(corpus, run, own | {"evaluation.beam": None, "evaluation.interpolations": 0})
    expected = OutlineModel.load(run).sample(2, seed=7)
    (uri,) = run_nlo("log-model", run / "model", **where).ok().lines
    for folder in (run, tmp_path / "gpt2"):
        shutil.rmtree(folder)
    assert json.loads(python(_LOAD, uri, "", **where))[0][:2] == [[0, text] for text in expected]


def test_its_requirements_name_all_that_sampling_imports(labelled, tmp_path):
    model = shutil.copytree(labelled / "model", tmp_path / "model")  # as it is served, with no run around it
    imported = set(python(_IMPORTS, model).split()) - {"nlo_core"}
    owners = {name for module in imported for name in metadata.packages_distributions().get(module, [])}
    assert owners <= {*NEEDED, "annotated-types", "typing-inspection"}  # those two come with pydantic


def test_mlflow_serves_it(logged, labelled, tmp_path):
    (uri, where), port = logged, free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
    with watched([*command, "--host", LOOPBACK, "--port", port], tmp_path, **where) as server:
        server.until(lambda: fetch(f"http://{LOOPBACK}:{port}/ping") is not None, timeout=240)
        url = f"http://{LOOPBACK}:{port}/invocations"
        answer = post(url, {"dataframe_records": [{"n": 3}], "params": {"seed": 1, "temperature": 1.0}})
        texts = [row["text"] for row in answer["predictions"]]
        assert texts == OutlineModel.load(labelled).sample(3, seed=1, temperature=1)
        for request, words in [({"n": 1, "label": "purple"}, "no label 'purple'"), ({"n": 10**9}, "at most 10,000")]:
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                post(url, {"dataframe_records": [request]})
            assert words in json.load(refusal.value)["message"]
