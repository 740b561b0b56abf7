"""How workers reach the driver's listener while the driver waits in a call of Ray's, such as `fit`.

Ray gives a driver no callback for that: Ray Train's callbacks run in its controller, and a `report` makes every
worker wait for the controller's next poll. So events travel on Ray's own `Queue`. This module imports no torch.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.errors import NloError
from nlo_core.events import Event, Listener
from nlo_core.storage.lease import Lease, guarded_by, held_leases

USERS_ERRORS = (NloError, OSError)
"""Errors that have a message for the user, and that another attempt would only repeat."""


@dataclass(frozen=True)
class Relay:
    """A listener that can be sent to a worker. It raises once the driver has stopped listening."""

    queue: Queue
    leases: list[Lease]

    def __call__(self, event: Event) -> None:
        self.queue.put(event)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds a worker's work. It writes only while the driver holds its locks, and sends the user's errors."""
        try:
            with guarded_by(self.leases):
                yield
        except USERS_ERRORS as error:
            self.queue.put(error)
            raise


@contextmanager
def relayed_to(listener: Listener) -> Iterator[Relay]:
    """Pass workers' events to `listener`. A worker's error, or the listener's, is raised in place of Ray's own."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue: Any = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    errors: list[Exception] = []
    failure: Exception | None = None

    def forward() -> None:
        try:
            while (message := queue.get()) is not None:
                if isinstance(message, Exception):
                    raise message
                listener(message)
        except Exception as error:
            errors.append(error)
        ray.kill(queue.actor)

    (forwarding := threading.Thread(target=forward, daemon=True)).start()
    try:
        yield Relay(queue, held_leases())
    except Exception as error:
        failure = error
    finally:
        with suppress(ray.exceptions.RayError):
            queue.put(None)
        forwarding.join()
    if first := next(iter(errors), failure):
        raise first
