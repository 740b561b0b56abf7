"""Logging a model to MLflow, whole: it loads and serves where nlo is not installed."""

import shutil
import warnings
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import nlo_core
from nlo_core.baselines import BASELINES
from nlo_core.decoders import loading as decoders
from nlo_core.encoders.loading import stored_kind
from nlo_core.pipeline.earlier_model import settings_file
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import MANIFEST, ModelFolder
from nlo_core.storage.parts import Part
from nlo_core.storage.scratch import scratch_folder
from nlo_core.training.component import Component

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import Model, ModelSignature

FOLDER, MODEL, DIGEST = "nlo.folder", "nlo.model", "nlo.digest"
"""The tags for the run folder that a run or a model came from, for a run's model, and for a model's hash."""
NEEDED = ("mlflow", "numpy", "pandas", "pyarrow", "pydantic", "regex", "safetensors", "tokenizers", "torch")
"""The packages that a logged model needs for sampling. nlo itself travels as code."""


def log_model(
    client: "MlflowClient", model: ModelFolder, folder: RunFolder, run_id: str, settings: Flat | None = None
) -> str:
    """Log the model of `folder` as an output of that MLflow run, unless it is one already. Returns the model's URI.

    MLflow's own `log_model` would change the process's active store and run.
    """
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    experiment, tags = (
        client.get_run(run_id).info.experiment_id,
        {DIGEST: model_digest(model), FOLDER: str(folder.root)},
    )
    query = f"source_run_id = '{run_id}' and tags.`{DIGEST}` = '{tags[DIGEST]}'"
    logged = next((each for each in client.search_logged_models([experiment], query) if each.status == "READY"), None)
    if logged is None:
        params = {key: str(value) for key, value in (settings or {}).items()}
        logged = client.create_logged_model(experiment, "nlo", run_id, tags, params)
        status: Literal["READY", "FAILED"] = "FAILED"
        try:
            with scratch_folder() as scratch:
                about = Model(logged.artifact_location, run_id, model_uuid=logged.model_id, model_id=logged.model_id)
                client.log_model_artifacts(logged.model_id, str(_save(model, Path(scratch), about)))
            client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
            status = "READY"
        finally:
            client.finalize_logged_model(logged.model_id, status)
    client.set_tag(run_id, MODEL, logged.model_uri)
    return str(logged.model_uri)


def register(client: "MlflowClient", model_uri: str, name: str) -> str:
    """Make a logged model the next version of `name` in the registry, unless it is one. Returns that version's URI."""
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    logged = client.get_logged_model(model_uri.removeprefix("models:/"))
    versions = client.search_model_versions(f"run_id = '{logged.source_run_id}'")
    version = next((each for each in versions if (each.name, each.source) == (name, model_uri)), None)
    version = version or client.create_model_version(name, model_uri, logged.source_run_id, model_id=logged.model_id)
    return f"models:/{name}/{version.version}"


def model_digest(model: ModelFolder) -> str:
    """A hash of the model, whose manifest has a checksum of each of its files."""
    return (model.root / MANIFEST).sha256()


def _save(model: ModelFolder, scratch: Path, about: "Model") -> Path:
    """Write the model in MLflow's form, and return the folder. Its run's settings go with it, for `--init`."""
    from mlflow.pyfunc import save_model

    copy, code, saved = Location.parse(scratch / "model"), scratch / "nlo_core", scratch / "saved"
    (copy / MANIFEST).write_bytes((model.root / MANIFEST).read_bytes())
    for name, entry in model.manifest.parts.items():
        model.part(name).copy_folder_to(copy / entry.folder)
    if config := settings_file(model):
        (copy / config.name).write_bytes(config.read_bytes())
    shutil.copytree(Path(nlo_core.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
    with warnings.catch_warnings(action="ignore"):  # of type hints, which a given signature makes needless
        save_model(
            str(saved),
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"model": copy.path},
            code_paths=[str(code)],
            signature=_signature(),
            pip_requirements=_requirements(model),
            mlflow_model=about,
        )
    return saved


def _signature() -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    return ModelSignature(
        Schema([ColSpec("long", "n"), *(ColSpec("string", name, required=False) for name in ("label", "given"))]),
        Schema([ColSpec("long", "row"), ColSpec("string", "text")]),
        ParamSchema(
            [
                ParamSpec("temperature", "double", -1.0),
                ParamSpec("seed", "long", -1),
                ParamSpec("system", "string", "outlines"),
            ]
        ),
    )


def _requirements(model: ModelFolder) -> list[str]:
    """The pinned packages that serving needs. It calls the encoder only for `given`, so only in a model of pairs."""
    parts = model.manifest.parts
    kinds: list[Component] = [decoders.stored_kind(Part.open(model.part("decoder")))]
    kinds += [PRIORS[name] for name in model.priors]
    kinds += [BASELINES[entry.kind] for name, entry in parts.items() if name.startswith("system/")]
    if Part.open(model.part(f"prior/{model.manifest.default_prior}")).config.get("given"):
        kinds.append(stored_kind(Part.open(model.part("encoder"))))
    names = dict.fromkeys([*NEEDED, *(name for kind in kinds for name in kind.requirements)])
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
