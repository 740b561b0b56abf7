"""`nlo ui`."""

import os
import shlex
import socket
import sys
from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.private import LOOPBACK

_PORTS = range(5000, 5020)


def ui(
    run: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="Open the store that this run was logged to.", callback=options.run_folder),
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", min=1, max=65535, help="Default: the first free from 5000.")
    ] = None,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Serve MLflow's UI on this machine's loopback address, until Ctrl-C."""
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location
    from ray_jobs.tracking import links, store

    tracking = RunFolder(Location.parse(run)).record().tracking if run else None
    if run and tracking is None and tracking_uri is None:
        raise NloError(f"{run} has not been logged to MLflow. Log it with `nlo evaluate {shlex.quote(run)}`.")
    uri = store.store_uri(tracking_uri or (tracking.uri if tracking else None))
    if (file := store.sqlite_file(uri)) and not file.is_file():
        raise NloError(f"There is no MLflow store at {file} yet. `nlo train` makes it.")

    try:
        client = store.open_store(uri)
        page = links.runs_page(client, store.experiment_id(client, uri), tracking.run_id if tracking else None)
    except Exception as error:  # each database driver has errors of its own
        failure = store.describe_failure(error, uri)
        raise NloError(f"Cannot open {failure}. Give the store's whole address with --tracking-uri.") from error
    if store.is_server(uri):
        print(f"The store is a server with a UI of its own: {store.without_password(uri).rstrip('/')}/{page}")
        return
    port = free_port([port] if port else list(_PORTS))
    print(f"MLflow's UI is starting at http://{LOOPBACK}:{port}/{page}", flush=True)
    server = ["server", "--host", LOOPBACK, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    # The store goes in the environment, since a command line would show its password to other users.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", *server, "--uvicorn-opts", "--log-level warning"], environment
    )


def free_port(ports: list[int]) -> int:
    for port in ports:
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
    raise NloError(f"Port {ports[0]} is in use. Choose another with --port.")
