"""What a running job tells MLflow every few seconds: its stage, its progress, its machines' load, and that it lives."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from nlo_core.events import Event, Sampled, Started, describe_count
from nlo_core.pipeline.progress import Progress
from ray_jobs.system_metrics import read_this_machine, sampling_seconds

if TYPE_CHECKING:
    from mlflow import MlflowClient

STAGE, PROGRESS, ERROR, _HEARTBEAT = "nlo.stage", "nlo.progress", "nlo.error", "nlo.heartbeat"
_ABANDONED_SECONDS = 600
"""A job that has been silent for this long is taken for killed. It allows for clocks that differ."""
_JOIN_SECONDS = 1


class Heartbeat:
    """A listener. Between `start` and `stop`, a thread of its own logs what it has heard."""

    def __init__(self) -> None:
        self._progress, self._others = Progress(), dict[str, dict[str, float]]()
        self._due = threading.Event()
        self._thread: threading.Thread | None = None
        self._stopped = False

    def __call__(self, event: Event) -> None:
        self._progress(event)
        if isinstance(event, Sampled):
            self._others[event.node] = event.readings
        elif isinstance(event, Started):
            self._due.set()

    def start(self, client: "MlflowClient", run_id: str) -> None:
        self._thread = threading.Thread(target=self._keep_beating, args=(client, run_id), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._due.set()
        if self._thread:
            self._thread.join(_JOIN_SECONDS)

    def tags(self) -> dict[str, str]:
        tags = {_HEARTBEAT: str(int(time.time()))}
        if self._progress.ray_job:
            tags["nlo.ray_job"] = self._progress.ray_job
        if stages := self._progress.running:
            tags[STAGE] = ", ".join(stage.name for stage in stages)
            tags[PROGRESS] = "; ".join(describe_count(stage.done, stage.total, stage.seconds_left) for stage in stages)
        return tags

    def _keep_beating(self, client: "MlflowClient", run_id: str) -> None:
        from mlflow.entities import Metric, RunTag

        began = None
        while not self._stopped:
            self._due.clear()
            readings = read_this_machine()
            for node in list(self._others):
                readings |= {f"{node}/{name}": value for name, value in self._others.pop(node).items()}
            with suppress(Exception):  # the job's own logging reports an outage
                began = began or client.get_run(run_id).info.start_time
                now = int(time.time() * 1000)
                step = max(0, now - began) // 1000  # in seconds, so that a resumed job's points follow the earlier ones
                metrics = [Metric(f"system/{name}", value, now, step) for name, value in readings.items()]
                client.log_batch(run_id, metrics, tags=[RunTag(*tag) for tag in self.tags().items()])
            if not self._stopped:
                self._due.wait(sampling_seconds())


def end_abandoned(client: "MlflowClient", experiment: str) -> None:
    """Mark as `KILLED` the runs, and their children, of jobs that were killed too suddenly to say so."""
    running = client.search_runs([experiment], "attributes.status = 'RUNNING'")
    heard = {run.info.run_id: int(run.data.tags[_HEARTBEAT]) for run in running if _HEARTBEAT in run.data.tags}
    for run in running:
        last = heard.get(run.info.run_id) or heard.get(run.data.tags.get("mlflow.parentRunId"))
        if last and time.time() - last > _ABANDONED_SECONDS:
            client.set_tag(run.info.run_id, ERROR, "The job fell silent. Its process or its machine was killed.")
            client.update_run(run.info.run_id, "KILLED")
