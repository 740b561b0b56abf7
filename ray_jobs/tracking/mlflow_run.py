"""Writing to an MLflow run so that it can be repeated, and so that an outage costs no work."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlo_core.errors import describe_error
from nlo_core.events import Listener, Notice, Point, Validated
from nlo_core.settings.flat import Flat
from nlo_core.storage.lease import LeaseLostError
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.tracking import store
from ray_jobs.tracking.heartbeat import ERROR, PROGRESS, STAGE, Heartbeat, end_abandoned

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Dataset

PARENT = "mlflow.parentRunId"
_LONGEST_TAG = 5000  # characters, which every store takes
_SCORES_A_BATCH = 100
"""MLflow's SQL store fails on a larger batch of a model's metrics if it has them already."""


class MlflowRun:
    """One MLflow run. Logging the same thing twice adds nothing."""

    def __init__(self, client: "MlflowClient", run_id: str) -> None:
        self.client, self.id = client, run_id
        self._last_steps: dict[str, int] = {}

    def log_settings(self, settings: Flat, tags: Flat | None = None) -> None:
        from mlflow.entities import Param, RunTag

        # Parameters cannot change, and the workers may when a run is resumed.
        compute = {key: value for key, value in settings.items() if key.startswith("compute.")}
        changing = [RunTag(key, str(value)) for key, value in (compute | (tags or {})).items() if value is not None]
        logged = self.client.get_run(self.id).data.params
        params = [Param(key, str(value)) for key, value in settings.items() if key not in compute and key not in logged]
        self.client.log_batch(self.id, params=params, tags=changing)

    def log_curve(self, curve: Sequence[Point], prefix: str = "") -> None:
        from mlflow.entities import Metric

        now, metrics = int(time.time() * 1000), []
        for point in curve:
            for name, value in point.items():
                key, step = prefix + name, int(point["step"])
                if name != "step" and step > self._last_step(key):
                    metrics.append(Metric(key, value, now, step))
        self.client.log_batch(self.id, metrics=metrics)
        self._last_steps |= {metric.key: metric.step for metric in metrics}

    def log_validation(self, event: Validated) -> None:
        """Log a network's speed as metrics, and its sentences as the artifact `samples/STAGE/STEP.txt`."""
        self.log_curve([{"step": event.step} | event.speed], f"{event.stage}/")
        if event.samples:
            self.client.log_text(self.id, "\n".join(event.samples), f"samples/{event.stage}/{event.step:08}.txt")

    def log_scores(self, scores: Mapping[str, float], step: int, model_id: str | None, dataset: "Dataset") -> None:
        """Log scores as those of a logged model on a data set. With a fixed time, the store drops a repeated one."""
        from mlflow.entities import Metric

        began, about = self.client.get_run(self.id).info.start_time, (model_id, dataset.name, dataset.digest)
        metrics = [Metric(key, value, began, step, *about) for key, value in scores.items()]
        for start in range(0, len(metrics), _SCORES_A_BATCH):
            self.client.log_batch(self.id, metrics[start : start + _SCORES_A_BATCH])

    def log_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if name in {artifact.path for artifact in self.client.list_artifacts(self.id)}:  # `log_table` would append
            self.client.log_dict(self.id, {"columns": list(rows[0]), "data": [[*row.values()] for row in rows]}, name)
        else:
            self.client.log_table(self.id, {column: [row[column] for row in rows] for column in rows[0]}, name)

    def log_file(self, file: Location) -> None:
        with scratch_folder() as scratch:
            (copy := Path(scratch) / file.name).write_bytes(file.read_bytes())
            self.client.log_artifact(self.id, str(copy))

    def reopen(self) -> None:
        """Mark it as running, with no trace of how an earlier attempt ended."""
        self.client.update_run(self.id, "RUNNING")
        self.delete_tags(ERROR)

    def delete_tags(self, *keys: str) -> None:
        for key in self.client.get_run(self.id).data.tags.keys() & keys:
            self.client.delete_tag(self.id, key)

    def end(self, status: str) -> None:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):  # MLflow prints links
            self.client.set_terminated(self.id, status)

    def _last_step(self, key: str) -> int:
        if key not in self._last_steps:
            history = self.client.get_metric_history(self.id, key)
            self._last_steps[key] = max((metric.step for metric in history), default=-1)
        return self._last_steps[key]


class RunLogger(ABC):
    """Logs a job to one MLflow run. After a failure it logs nothing until the job ends, and then tries once more."""

    def __init__(self, uri: str, listener: Listener) -> None:
        self.uri, self._listener = uri, listener
        self.run: MlflowRun | None = None
        self.heartbeat = Heartbeat()
        """A listener for the job's events, which it shows in MLflow while the job is `running`."""
        self._opened: MlflowRun | None = None
        """The run as it was first opened. It outlasts a failure to log, so that the run can still be ended."""

    @abstractmethod
    def open(self) -> MlflowRun:
        """Find or create the run, and set `self.run`."""

    def end(self, run: MlflowRun, status: str) -> None:
        run.end(status)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.surviving_failure("Training goes on without it."):
            self._opened = run = self.open()
            run.log_settings({}, dict(self.heartbeat.tags()))
            self.heartbeat.start(run.client, run.id)
            end_abandoned(run.client, run.client.get_run(run.id).info.experiment_id)
        try:
            yield
        except LeaseLostError:  # the folder's new holder logs to the same run
            raise
        except BaseException as error:
            with self.surviving_failure("The run's status there is out of date."):
                self._end_badly(error)
            raise
        finally:
            self.heartbeat.stop()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Surrounds the logging of the results. The run is then `FINISHED`, or `FAILED` if they could not be logged."""
        try:
            yield
            self.heartbeat.stop()
            if self.run:
                self.run.log_settings({}, dict(self.heartbeat.tags()))
                self.run.delete_tags(STAGE, PROGRESS, ERROR)
                self.end(self.run, "FINISHED")
        except LeaseLostError:
            raise
        except Exception as error:
            with suppress(Exception):  # the first error is the one to report
                self._end_badly(error)
            raise

    def _end_badly(self, error: BaseException) -> None:
        """Record where and why the job stopped."""
        self.heartbeat.stop()
        if run := self.run or self._opened:
            failed = isinstance(error, Exception)
            reason = describe_error(error).replace(self.uri, store.without_password(self.uri)) if failed else None
            run.log_settings({}, {**self.heartbeat.tags(), ERROR: reason and reason[:_LONGEST_TAG]})
            self.end(run, "FAILED" if failed else "KILLED")

    @contextmanager
    def surviving_failure(self, advice: str) -> Iterator[None]:
        try:
            yield
        except LeaseLostError:
            raise
        except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
            self.run = None
            failure = store.describe_failure(error, self.uri)
            self._listener(Notice(f"Cannot log to MLflow at {failure}. {advice}", warning=True))
