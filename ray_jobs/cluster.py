"""Joining a Ray cluster, or starting a private one. A script that has called `ray.init` keeps its own connection."""

import atexit
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from nlo_core.errors import NloError
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.private import LOOPBACK, private_environment

_OBJECT_STORE_BYTES = 2**30  # data travels as Parquet files, so little passes through Ray's store
_QUIET = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # as later versions of Ray have it; earlier ones warn
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
}
# A private Ray has no dashboard and is never preempted, and on a laptop these cost a share of the cores.
_LEAN = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_worker_prestart": "0",  # such workers lack the job's environment, so they are never used
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "60000",
}


def cluster_address(address: str | None) -> str | None:
    """`None` asks for a private Ray. `ray job submit` gives a job its cluster in RAY_ADDRESS."""
    if _is_connected():
        return str(sys.modules["ray"].get_runtime_context().gcs_address)
    address = address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise NloError(
            f"The Ray address {address} is for jobs or clients. Use `ray job submit`, or run nlo on a node of "
            "the cluster with --address auto or --address HOST:PORT."
        )
    return None if address in (None, "", "local") else address


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, or start a private Ray for `None`, unless this process is connected already."""
    if _is_connected():
        yield
        return
    for name, value in (_QUIET | (_LEAN if address is None else {})).items():
        os.environ.setdefault(name, value)
    # A thread of Ray Data's that outlives the connection would otherwise start a Ray with the stock settings.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with _private() if address is None else _joined(address):
        _silence()
        _hide_restart_warning()
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would end the process with no clean-up
        yield


def stay_connected(address: str | None) -> None:
    """Connect until the process ends, as `ray.init` does. A script's later calls, and its data sets, need that."""
    connection = ExitStack()
    connection.enter_context(connected(address))
    atexit.register(connection.close)


def _is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":  # Ray itself would try again and again, in silence
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, ValueError, OverflowError) as error:
            raise NloError(f"No Ray cluster answers at {address} ({error}). Give `auto` or HOST:PORT.") from error
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise NloError(f"Cannot join the Ray cluster at {address}: {reason}") from error
    except RuntimeError as error:
        if not str(error).startswith("Version mismatch"):
            raise
        versions = " ".join(str(error).removeprefix("Version mismatch:").split())
        raise NloError(f"{versions}. Run nlo with the cluster's versions, or use `ray job submit`.") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private() -> Iterator[None]:
    from nlo_core.kernels.devices import cpu_count, gpu_count

    home, before = os.path.expanduser("~"), set(psutil.Process().children(recursive=True))
    with scratch_folder() as scratch:
        os.environ.update(private_environment(Path(scratch)))
        import ray
        from ray._private import ray_constants

        # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this when it is imported, which a script may have done.
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Ray 2.53 reads RAY_AUTH_MODE then too. This has it read its environment again.
        ray._raylet.Config.initialize("")  # type: ignore[attr-defined]
        try:
            ray.init(
                "local",
                # Ray heeds a container's quota, but not the affinity that a scheduler such as Slurm sets.
                num_cpus=cpu_count() if cpu_count() < (os.cpu_count() or 1) else None,
                num_gpus=gpu_count(),
                object_store_memory=min(_OBJECT_STORE_BYTES, psutil.virtual_memory().available // 8),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},  # for credentials and caches
                _node_ip_address=LOOPBACK,
            )
            os.environ["HOME"] = home
            yield
        finally:
            os.environ["HOME"] = home
            started = set(psutil.Process().children(recursive=True)) - before
            try:
                ray.shutdown()
            finally:
                _end(started)


def _silence() -> None:
    """Ray's own logs stay in its session folder. Failures reach us as exceptions."""
    import ray.data
    import ray.train

    ray.data.DataContext.get_current().enable_progress_bars = False
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _hide_restart_warning() -> None:
    """For Ray Data's first actor, Ray prints a false error that its restart may fail (ray-project/ray#57733).

    The line comes from C++, and once in a process. So an actor that is never placed sets it off here, unseen.
    """
    import ray

    class Unplaced:
        def __init__(self, argument: None) -> None: ...

    actor = ray.remote(max_restarts=1, resources={"nowhere": 1})(Unplaced)
    standard_error = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            ray.kill(actor.remote(ray.put(None)))  # type: ignore[arg-type]
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)


def _end(processes: set[psutil.Process]) -> None:
    """Ray's agents and workers outlive `ray.shutdown` by some seconds."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), timeout=2)
