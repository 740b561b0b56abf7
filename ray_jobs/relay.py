"""Carrying events from a training worker to the driver's listener."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.events import Event, Listener


class Mailbox:
    def __init__(self) -> None:
        self._events: list[Event] = []

    def put(self, event: Event) -> None:
        self._events.append(event)

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events


@contextmanager
def relayed(listener: Listener) -> Iterator[Listener]:
    """A listener that can be sent to a worker. It never makes training wait, as `ray.train.report` would."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote()
    finished = threading.Event()

    def deliver() -> None:
        last = False
        while not last:
            last = finished.wait(0.5)
            try:
                events = ray.get(mailbox.take.remote(), timeout=20)
            except ray.exceptions.RayError:  # progress is not worth failing for
                continue
            for event in events:
                listener(event)

    def send(event: Event) -> None:
        mailbox.put.remote(event)

    courier = threading.Thread(target=deliver, daemon=True)
    courier.start()
    try:
        yield send
    finally:
        finished.set()
        courier.join()
        ray.kill(mailbox)
