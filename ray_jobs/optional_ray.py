"""Ray for the commands that need none unless they are given `--address`, or run under `ray job submit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nlo_core.errors import NloError
from nlo_core.events import Listener, ignore
from nlo_core.storage.location import Location
from ray_jobs.cluster import cluster_address, connected

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner

_WAIT_SECONDS = 900
"""Long enough for an autoscaler to start a node. These commands have no `--set` to change it."""


def wants_ray(address: str | None) -> bool:
    return address == "local" or cluster_address(address) is not None


@contextmanager
def ray_runner(
    name: str, address: str | None, device: str, shared: list[Location], listener: Listener = ignore
) -> Iterator["RayRunner"]:
    """Join the cluster, or start a private Ray for `local`. Every node must be able to read the `shared` folders."""
    from nlo_core.settings.run import ComputeSettings
    from ray_jobs.destination import refuse_unshared

    if device not in ("auto", "cpu", "cuda"):
        raise NloError(f"On Ray, --device is auto, cpu or cuda; got {device!r}.")
    compute, joined = (
        ComputeSettings.model_validate({"device": device, "wait_seconds": _WAIT_SECONDS}),
        cluster_address(address),
    )
    with connected(joined):
        from ray_jobs.capacity import Capacity  # these import Ray, which has to wait for its environment
        from ray_jobs.runner import RayRunner

        advice = "Keep it on a mount that every node shares, or at an s3:// address."
        refuse_unshared({f"{folder}. {advice}": folder for folder in shared})
        capacity = Capacity(compute, can_grow=joined is not None, takes_settings=False, listener=listener)
        yield RayRunner(capacity, listener, name=name)
