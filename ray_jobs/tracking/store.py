"""Which MLflow store is used, and opening it."""

import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from nlo_core.errors import NloError

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"
_SCHEMES = ("sqlite", "http", "https", "postgresql", "mysql", "mssql", "databricks")

ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's own retries would hold a run up for minutes at every call during an outage.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
"""Defaults for MLflow. The user's own values win."""


def store_uri(option: str | None, recorded: str | None = None) -> str:
    """The option; else MLFLOW_TRACKING_URI; else the store that a run recorded; else the user's own SQLite file."""
    default = f"{SQLITE}{platformdirs.user_data_path('nlo') / 'mlflow.db'}"
    uri = option or os.environ.get("MLFLOW_TRACKING_URI") or recorded or default
    scheme = uri.partition(":")[0].partition("+")[0]
    if scheme not in _SCHEMES and ("://" not in uri or scheme == "file"):
        raise NloError(
            f"The MLflow store {uri!r} is a path. Give a database or a server, such as sqlite:///mlflow.db or "
            "http://HOST:5000."
        )
    file = sqlite_file(uri)
    return f"{SQLITE}{file}" if file else uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)).expanduser().absolute() if uri.startswith(SQLITE) else None


def is_server(uri: str) -> bool:
    """Whether the store has a UI of its own."""
    return uri.startswith(("http://", "https://"))


def without_password(uri: str) -> str:
    """A store's address as it is shown and recorded, which is without its password."""
    return re.sub(r"(://[^:/@]*):[^@]*@", r"\1@", uri, count=1)


def describe_failure(error: Exception, uri: str) -> str:
    """The store, and the first line of what went wrong with it."""
    shown = without_password(uri)
    reason = str(error).strip().partition("\n")[0].replace(uri, shown)[:200]
    return f"{shown} ({reason})"


def open_store(uri: str) -> "MlflowClient":
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if file := sqlite_file(uri):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab"):  # MLflow would retry a file that it cannot open for minutes
            pass
    return MlflowClient(uri)


def experiment_id(client: "MlflowClient", uri: str) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "nlo")
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            raise NloError(f"The experiment {name!r} is deleted: restore it, or set MLFLOW_EXPERIMENT_NAME to another")
        return str(experiment.experiment_id)
    # Left to itself, a SQLite store keeps artifacts under whichever folder the command was run in.
    file = sqlite_file(uri)
    artifacts = (file.parent / "mlartifacts").as_uri() if file else None
    # Without the tag, the UI takes the experiment for one of prompts and traces.
    return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
