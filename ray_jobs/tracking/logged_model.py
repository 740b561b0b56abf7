"""Logging a model to MLflow, whole: it loads and serves where nlo is not installed."""

import shutil
import sys
import warnings
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path

import nlo_core
from nlo_core.baselines import BASELINES
from nlo_core.decoders import loading as decoders
from nlo_core.encoders.loading import stored_kind
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import MANIFEST, ModelFolder
from nlo_core.storage.parts import Part
from nlo_core.storage.scratch import scratch_folder
from nlo_core.training.component import Component
from ray_jobs.tracking import store

NEEDED = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "regex", "safetensors", "tokenizers", "torch")
"""The packages that a logged model needs for sampling. nlo itself travels as code."""


def log_model(model: ModelFolder, uri: str, run_id: str | None) -> str:
    """Into that MLflow run if the store has it, and else into a new one. Returns the model's URI."""
    client = store.open_store(uri)
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    signature = ModelSignature(
        Schema([ColSpec("long", "n"), *(ColSpec("string", name, required=False) for name in ("label", "given"))]),
        Schema([ColSpec("long", "row"), ColSpec("string", "text")]),
        ParamSchema(
            [
                ParamSpec("temperature", "double", DEFAULT_TEMPERATURE),
                ParamSpec("seed", "long", -1),
                ParamSpec("system", "string", "outlines"),
            ]
        ),
    )
    experiment = store.experiment_id(client, uri)
    if run_id and not client.search_runs([experiment], f"attributes.run_id = '{run_id}'"):
        run_id = None
    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment(experiment_id=experiment)
    # MLflow prints links, and warns of type hints that a given signature makes needless.
    with (
        scratch_folder() as scratch,
        redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore"),
    ):
        copy, code = Path(scratch) / "model", Path(scratch) / "nlo_core"
        (Location.parse(copy) / MANIFEST).write_bytes((model.root / MANIFEST).read_bytes())
        for name, entry in model.manifest.parts.items():
            model.part(name).copy_folder_to(Location.parse(copy / entry.folder))
        shutil.copytree(Path(nlo_core.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
        with mlflow.start_run(run_id):
            logged = mlflow.pyfunc.log_model(
                name="nlo",
                python_model=str(Path(__file__).with_name("served.py")),
                artifacts={"model": str(copy)},
                code_paths=[str(code)],
                signature=signature,
                pip_requirements=_requirements(model),
            )
    return str(logged.model_uri)


def _requirements(model: ModelFolder) -> list[str]:
    """Serving calls the encoder only for `given`, and so only in a model of pairs."""
    parts = model.manifest.parts
    kinds: list[Component] = [decoders.stored_kind(Part.open(model.part("decoder")))]
    kinds += [BASELINES[entry.kind] for name, entry in parts.items() if name.startswith("system/")]
    if Part.open(model.part(f"prior/{model.manifest.default_prior}")).config.get("given"):
        kinds.append(stored_kind(Part.open(model.part("encoder"))))
    names = dict.fromkeys([*NEEDED, *(name for kind in kinds for name in kind.requirements)])
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
