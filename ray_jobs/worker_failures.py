"""What the user hears when Ray Train loses a worker. It runs in Ray Train's controller, so it imports no torch."""

from typing import Any

import ray.train

from nlo_core.errors import last_line
from nlo_core.events import Notice
from ray_jobs.relay import USERS_ERRORS, Relay
from ray_jobs.worker_exit import limit_exit_time


class ReportFailures(ray.train.UserCallback):
    """Tells the user when Ray Train starts the workers again. A callback that raises ends the run instead."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        """This is the controller's process, which nlo has no earlier hook in."""
        limit_exit_time()

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, USERS_ERRORS):
                raise error
        reason = last_line(next(iter(worker_exceptions.values())))
        self._relay(Notice(f"A worker failed ({reason}). Going on from the last checkpoint.", warning=True))
