"""Logging a run to MLflow. All of it can be done again from the run folder, so an outage costs no training."""

import shlex
from typing import TYPE_CHECKING

from nlo_core.evaluation.report.figures import Metrics
from nlo_core.events import Event, Finished, Listener, Measured, Validated
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import Tracking
from nlo_core.settings.key import digest
from ray_jobs.tracking import provenance, store
from ray_jobs.tracking.job import PARTS, JobTracker, parts_digest
from ray_jobs.tracking.logged_model import FOLDER
from ray_jobs.tracking.mlflow_run import PARENT, MlflowRun

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_IDENTITY = "nlo.identity"


class TrainingTracker(JobTracker):
    """Logs the settings, the curves as they grow, and the results of one job.

    A job that only scores a logged model again gets a child of the run that trained it.
    """

    def __init__(self, uri: str, job: Job, listener: Listener, register: str | None = None) -> None:
        super().__init__(uri, job, listener, register)
        self._has_work = not job.finished()
        self._trains = not all(stage.finished() for plan in job.plans() for stage in plan.parts().values())
        self._identity = digest([job.plan.evaluation.key, job.plan.settings.flat("compute"), *job.seeds])
        self._parent: str | None = None

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        if self.run and not self._parent:
            with self.surviving_failure("Training goes on without it."):
                if isinstance(event, Measured):
                    self.run.log_curve(event.curve, f"{event.stage}/")
                elif isinstance(event, Validated):
                    self.run.log_validation(event)
                elif isinstance(event, Finished) and not event.reused:
                    self.run.log_curve([{"step": 0, f"seconds/{event.stage}": event.seconds}])

    def finish(self, plan: Plan, metrics: Metrics) -> None:
        root, shown = str(self._job.folder.root), store.without_password(self.uri)
        later = (
            "the same command"
            if plan.spec.reference
            else f"`{shlex.join(['nlo', 'evaluate', root, '--tracking-uri', shown])}`"
        )
        with self.surviving_failure(f"The results are safe; log them later with {later}."), self.ending():
            run = self.run or self.open()
            self._log_training(run, plan)
            self._log_results(run, plan, metrics, self._parent or run.id)

    def _log_training(self, run: MlflowRun, plan: Plan) -> None:
        for stage in [] if self._parent else plan.training_stages():
            run.log_curve(stage.curve(), f"{stage.name}/")

    def open(self) -> MlflowRun:
        job, client = self._job, store.open_store(self.uri)
        experiment, shown = store.experiment_id(client, self.uri), store.without_password(self.uri)
        earlier, recorded = job.folder.record().tracking, []
        if earlier and earlier.uri == shown:
            recorded = list(client.search_runs([experiment], f"attributes.run_id = '{earlier.run_id}'"))
        found = recorded if earlier and earlier.identity == self._identity else []
        name, tags = job.folder.root.name, self._origin_tags() | {_IDENTITY: self._identity, "nlo.job": "train"}
        if not self._can_go_on(found) and (trained := self._trained_in(client, experiment, recorded)):
            found = [trained] if trained.data.tags.get(_IDENTITY) == self._identity else []
            if not self._can_go_on(found):
                self._parent = parent = trained.info.run_id
                query = f"tags.`{PARENT}` = '{parent}' and tags.`{_IDENTITY}` = '{self._identity}'"
                found, tags = list(client.search_runs([experiment], query)), tags | {PARENT: parent}
                name = f"{trained.info.run_name}, scored again"
        if source := job.plan.spec.reference and self._reference_source():
            name = f"{job.folder.root.name}, scored on {', '.join(source.names)[:100]}"
        if self._parent or source:
            tags["nlo.job"] = "evaluate"
        if not self._can_go_on(found):
            found = [client.create_run(experiment, run_name=name, tags=tags)]
        run = self.run = MlflowRun(client, found[0].info.run_id)
        if tags["nlo.job"] == "train":
            job.folder.update(tracking=Tracking(uri=shown, run_id=run.id, identity=self._identity))
        run.log_settings(provenance.used_settings(job.plan))
        self._log_corpus(run)
        run.reopen()
        return run

    def _can_go_on(self, found: "list[Run]") -> bool:
        """Stages that are made again can come out differently, so they do not go into a finished run."""
        return bool(found) and not (found[0].info.status == "FINISHED" and self._has_work)

    def _trained_in(self, client: "MlflowClient", experiment: str, recorded: "list[Run]") -> "Run | None":
        """The finished run of the model that this job only scores. The folder may have moved since it was logged."""
        if self._trains:
            return None
        parts, root = parts_digest(self._job.plan), str(self._job.folder.root)
        alike = client.search_runs([experiment], f"tags.`{PARTS}` = '{parts}'")
        for run in [*recorded, *(run for run in alike if run.data.tags.get(FOLDER) == root)]:
            if run.data.tags.get(PARTS) == parts and run.data.tags.get("nlo.job") != "evaluate":
                return run
        return None
