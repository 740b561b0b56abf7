"""From an MLflow address, `runs:/ID` or `models:/...`, to a folder that nlo can open."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nlo_core.errors import NloError
from nlo_core.storage.location import Location
from nlo_core.storage.memo import user_cache
from nlo_core.storage.model_folder import ModelFolder
from ray_jobs.tracking import store
from ray_jobs.tracking.logged_model import DIGEST, FOLDER, MODEL, model_digest

if TYPE_CHECKING:
    from mlflow import MlflowClient


def model_folder(address: str) -> str:
    """`resolve` in the store that MLFLOW_TRACKING_URI names, or in the default one. `OutlineModel.load` calls this."""
    return resolve(address, store.store_uri(None))


def resolve(address: str, uri: str, *, whole_run: bool = False) -> str:
    """The run's own folder, if this machine sees it and it still holds that model; else a copy of the logged model.

    With `whole_run`, it is the run's folder whatever that holds now, as a job that has not ended has logged no model.
    """
    with _finding(address, uri):
        client = store.open_store(uri)
        if address.startswith("runs:/"):
            tags = client.get_run(_run_id(address)).data.tags
            if whole_run:
                return _run_folder(address, tags)
            if MODEL not in tags:
                raise NloError(f"{address} has no model. It has not finished, or is a trial: name its sweep's run.")
            address = tags[MODEL]
        logged = client.get_logged_model(_model_id(client, address))
        if DIGEST not in logged.tags:
            return _downloaded(logged.model_id, logged.artifact_location, uri)
        if whole_run:
            return _run_folder(address, logged.tags)
        with suppress(NloError, OSError):
            if model_digest(ModelFolder.open(Location.parse(logged.tags[FOLDER]))) == logged.tags[DIGEST]:
                return str(logged.tags[FOLDER])
        return _downloaded(logged.model_id, logged.artifact_location, uri)


def download_run_files(address: str, uri: str, names: Collection[str], folder: str) -> str:
    """Fetch those of the named files that the run has, or that the run has which logged the model. Returns its name."""
    with _finding(address, uri):
        client = store.open_store(uri)
        if address.startswith("runs:/"):
            run_id = _run_id(address)
        else:
            run_id = str(client.get_logged_model(_model_id(client, address)).source_run_id)
        name = str(client.get_run(run_id).info.run_name)
        for artifact in client.list_artifacts(run_id):
            if artifact.path in names:
                client.download_artifacts(run_id, artifact.path, folder)
        return name


@contextmanager
def _finding(address: str, uri: str) -> Iterator[None]:
    try:
        yield
    except NloError:
        raise
    except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
        failure = store.describe_failure(error, uri)
        raise NloError(f"Cannot find {address} in {failure}. MLFLOW_TRACKING_URI names another store.") from error


def _run_id(address: str) -> str:
    return address.removeprefix("runs:/").partition("/")[0]


def _run_folder(address: str, tags: dict[str, str]) -> str:
    if FOLDER not in tags:
        raise NloError(f"{address} names no run folder. For a trial, name its sweep's run.")
    return tags[FOLDER]


def _model_id(client: "MlflowClient", address: str) -> str:
    """The address is `models:/ID`, `models:/NAME/VERSION`, `models:/NAME/latest` or `models:/NAME@ALIAS`."""
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    name, *version = get_model_name_and_version(client, address)
    return str(client.get_model_version(name, *version).source if version else name).removeprefix("models:/")


def _downloaded(model_id: str, artifacts: str, uri: str) -> str:
    """A logged model never changes, so it is fetched once, into the user's cache."""
    from mlflow.artifacts import download_artifacts

    if not (kept := Path(user_cache().path) / "models" / model_id).is_dir():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as partial:
            fetched = download_artifacts(f"{artifacts}/artifacts/model", dst_path=partial, tracking_uri=uri)
            ModelFolder.open(Location.parse(fetched))
            with suppress(OSError):  # another command has just fetched it too
                Path(fetched).rename(kept)
    return str(kept)
