"""The environment of a private Ray: one that listens on loopback only and contacts nothing outside."""

import os
import secrets
import site
import sys
from pathlib import Path

LOOPBACK = "127.0.0.1"


def private_environment(scratch: Path) -> dict[str, str]:
    """Variables for a Ray head and its drivers, to be set before `ray` is imported. `scratch` becomes HOME.

    Whatever its usage-statistics setting, a Ray head asks three clouds' metadata addresses where it runs,
    unless `~/ray_bootstrap_config.yaml` exists. That file does not belong in anyone's real home.
    """
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),  # or Ray's processes would lose packages installed with --user
        "RAY_USAGE_STATS_ENABLED": "0",
        # With statistics off, `ray start` still posts one report. This is no address, so it goes nowhere.
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        # Despite its name, this is what stops Ray on Linux from swapping loopback for a routable address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # In the environment, because workers get the real HOME back and would not find a token file.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # While actors hold every core, Ray ends a worker that is idle for a second. Each shard would start new ones.
        "RAY_idle_worker_killing_time_threshold_ms": "30000",
        # Ray warns of too many processes at four times this. Its default, the number of cores, is too low on a laptop.
        "RAY_worker_maximum_startup_concurrency": str(max(8, os.cpu_count() or 1)),
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
    }
