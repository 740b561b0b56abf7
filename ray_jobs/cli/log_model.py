"""`nlo log-model`."""

import sys

from nlo_core.errors import NloError, RunFailedError
from ray_jobs.cli import options


def log_model(run: options.Run, tracking_uri: options.TrackingUri = None) -> None:
    """Log the model to MLflow, for `mlflow.pyfunc.load_model` and `mlflow models serve`. Prints its URI."""
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location
    from nlo_core.storage.model_folder import ModelFolder
    from ray_jobs.tracking import logged_model, store

    model, tracking = ModelFolder.open(Location.parse(run)), RunFolder(Location.parse(run)).tracking()
    uri = store.store_uri(tracking_uri, tracking.uri if tracking else None)
    try:
        logged = logged_model.log_model(model, uri, tracking.run_id if tracking else None)
    except NloError:
        raise
    except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
        raise RunFailedError(f"Cannot log to MLflow at {store.describe_failure(error, uri)}.") from error
    print(f"Logged to {store.without_password(uri)}; set MLFLOW_TRACKING_URI to that to load it.", file=sys.stderr)
    print(logged)
