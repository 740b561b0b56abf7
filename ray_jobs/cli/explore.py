"""`nlo explore`."""

import importlib.util
import os
import secrets
import socket
import threading
from typing import Annotated

from typer import Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.cli.ui import free_port
from ray_jobs.private import LOOPBACK

_PORTS = range(8050, 8070)


def explore(
    run: options.Run,
    port: Annotated[
        int | None, Option(metavar="P", min=1, max=65535, help="Default: the first free from 8050.")
    ] = None,
    device: options.Device = "auto",
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Serve a page for trying the model, on this machine's loopback address, until Ctrl-C."""
    if not all(map(importlib.util.find_spec, ("fastapi", "plotly", "uvicorn"))):
        raise NloError('nlo explore needs its extra. In a checkout of nlo, run `pip install -e ".[explore]"`.')

    import uvicorn

    from ray_jobs.explorer.server import build_app
    from ray_jobs.explorer.session import Session

    session, port = Session(run, device, keep_personal), free_port([port] if port else list(_PORTS))
    token = secrets.token_urlsafe(24)
    with socket.create_server((LOOPBACK, port)) as listener:
        threading.Thread(target=session.build_map, daemon=True).start()
        print(f"The explorer is at http://{LOOPBACK}:{port}/?token={token} (Ctrl-C stops it)", flush=True)
        config = uvicorn.Config(
            build_app(session, token),
            log_level="critical",
            proxy_headers=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=1,
        )
        try:
            uvicorn.Server(config).run([listener])
        except KeyboardInterrupt:
            os._exit(130)  # at once: Python cannot end cleanly while the map's thread is inside PyTorch
