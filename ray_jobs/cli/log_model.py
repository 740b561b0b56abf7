"""`nlo log-model`."""

import sys

from nlo_core.errors import NloError, RunFailedError
from ray_jobs.cli import options


def log_model(run: options.Run, register: options.Register = None, tracking_uri: options.TrackingUri = None) -> None:
    """Log the model to MLflow, unless its job did. Prints its URI, for `mlflow models serve`."""
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location
    from nlo_core.storage.model_folder import ModelFolder
    from ray_jobs.tracking import logged_model, store
    from ray_jobs.tracking.mlflow_run import MlflowRun

    model, folder = ModelFolder.open(Location.parse(run)), RunFolder(Location.parse(run))
    tracking = folder.tracking()
    uri = store.store_uri(tracking_uri, tracking.uri if tracking else None)
    try:
        client = store.open_store(uri)
        experiment = store.experiment_id(client, uri)
        found = client.search_runs([experiment], f"attributes.run_id = '{tracking.run_id}'") if tracking else []
        if found and found[0].info.status == "FINISHED":
            run_id = found[0].info.run_id
        else:
            run_id = client.create_run(experiment, run_name=f"model of {folder.root.name}").info.run_id
            MlflowRun(client, run_id).end("FINISHED")
        logged = logged_model.log_model(client, model, folder, run_id)
        if register:
            logged = logged_model.register(client, logged, register)
    except NloError:
        raise
    except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
        raise RunFailedError(f"Cannot log to MLflow at {store.describe_failure(error, uri)}.") from error
    print(f"Logged to {store.without_password(uri)}; set MLFLOW_TRACKING_URI to that to load it.", file=sys.stderr)
    print(logged)
