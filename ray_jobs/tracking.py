"""Logging a run to MLflow. All of it can be done again from the run folder, so an outage costs no training."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from nlo_core import presets
from nlo_core.events import Event, Listener, Measured, Notice, Point
from nlo_core.report import Metrics
from nlo_core.run_folder import RunFolder, Tracking
from nlo_core.stages.fit import read_curve
from nlo_core.stages.plan import Plan
from ray_jobs import store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_HEADLINE = ("fppl", "rppl", "copy_rate")


class MlflowRun:
    """One MLflow run. Logging the same thing twice adds nothing."""

    def __init__(self, client: "MlflowClient", run_id: str) -> None:
        self.client, self.id = client, run_id
        self._last_steps: dict[str, int] = {}

    def log_settings(self, settings: presets.Flat) -> None:
        from mlflow.entities import Param, RunTag

        # Parameters cannot change, and the workers may when a run is resumed.
        compute = {key: value for key, value in settings.items() if key.startswith("compute.")}
        tags = [RunTag(key, str(value)) for key, value in compute.items() if value is not None]
        params = [Param(key, str(value)) for key, value in settings.items() if key not in compute]
        self.client.log_batch(self.id, params=params, tags=tags)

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

    def log_table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if name not in {artifact.path for artifact in self.client.list_artifacts(self.id)}:  # it would append
            self.client.log_table(self.id, {column: [row[column] for row in rows] for column in rows[0]}, name)

    def end(self, status: str) -> None:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):  # MLflow prints links
            self.client.set_terminated(self.id, status)

    def _last_step(self, key: str) -> int:
        if key not in self._last_steps:
            history = self.client.get_metric_history(self.id, key)
            self._last_steps[key] = max((metric.step for metric in history), default=-1)
        return self._last_steps[key]


class Tracker:
    """Follows a pipeline. After a failure it rests until the results are in, and then tries once more."""

    def __init__(self, uri: str, folder: RunFolder, plan: Plan, listener: Listener) -> None:
        self._uri, self._folder, self._plan, self._listener = uri, folder, plan, listener
        self._has_work = not plan.finished()
        self.run: MlflowRun | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._tolerating("Training goes on without it."):
            self._open()
        try:
            yield
        except BaseException as error:
            if self.run:
                with self._tolerating("The run's status there is out of date."):
                    self.run.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise

    def __call__(self, event: Event) -> None:
        if self.run and isinstance(event, Measured):
            with self._tolerating("Training goes on without it."):
                self.run.log_curve(event.curve, f"{event.stage}/")

    def finish(self, metrics: Metrics) -> Tracking | None:
        """Returns where the results were logged, if they were."""
        later = f"nlo evaluate {self._folder.root} --tracking-uri {store.without_password(self._uri)}"
        with self._tolerating(f"The results are safe; log them later with `{later}`."):
            run = self.run or self._open()
            for stage in self._plan.training_stages():
                run.log_curve(read_curve(stage), f"{stage.name}/")
            log_results(run, metrics, self._folder)
            run.end("FINISHED")
        return self._folder.record().tracking if self.run else None

    def _open(self) -> MlflowRun:
        settings, survey = self._plan.settings, self._plan.survey
        described = self._plan.evaluation.key + settings.model_dump_json(exclude={"compute"})
        identity = hashlib.sha256(described.encode()).hexdigest()[:16]
        client, shown = store.open_store(self._uri), store.without_password(self._uri)
        experiment = store.experiment_id(client, self._uri)

        found = []
        if (earlier := self._folder.record().tracking) and (earlier.uri, earlier.identity) == (shown, identity):
            found = list(client.search_runs([experiment], f"attributes.run_id = '{earlier.run_id}'"))
        # Stages that are made again can come out differently, so they do not go into a finished run.
        if not found or (found[0].info.status == "FINISHED" and self._has_work):
            tags = {"nlo.folder": str(self._folder.root), "nlo.corpus": ", ".join(survey.names)[:1000]}
            found = [client.create_run(experiment, run_name=self._folder.root.name, tags=tags)]
        run = self.run = MlflowRun(client, found[0].info.run_id)
        self._folder.update(tracking=Tracking(uri=shown, run_id=run.id, identity=identity))
        run.log_settings(presets.flatten(settings.model_dump(mode="json")))
        run.client.update_run(run.id, "RUNNING")
        return run

    @contextmanager
    def _tolerating(self, advice: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
            self.run = None
            failure = store.describe_failure(error, self._uri)
            self._listener(Notice(f"Cannot log to MLflow at {failure}. {advice}", warning=True))


def log_results(run: MlflowRun, metrics: Metrics, folder: RunFolder) -> None:
    scores = {"step": 0, "reconstruction_bleu": metrics["reconstruction_bleu"]}
    for row in metrics["rows"]:
        name = "real" if row["system"] == "real" else f"{row['system']}/{row['decoding'].replace('=', '_')}"
        scores |= {f"{name}/{key}": row[key] for key in _HEADLINE}
        if name == "outlines/T_1.0":
            scores |= {key: row[key] for key in _HEADLINE}
    run.log_curve([scores])
    run.log_table("scores.json", metrics["rows"])
    run.log_table("samples.json", metrics["samples"])
    with folder.report.as_local_folder() as report:
        run.client.log_artifacts(run.id, report)
    run.client.log_text(run.id, folder.config.read_bytes().decode(), "config.yaml")
