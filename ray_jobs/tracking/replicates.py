"""Replicates in MLflow: a parent run with each figure's mean and interval, and a child for each seed."""

from nlo_core.evaluation.report.figures import Metrics
from nlo_core.events import Event, Listener
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.replicated_job import ReplicatedJob
from ray_jobs.tracking.mlflow_run import PARENT, MlflowRun
from ray_jobs.tracking.training import TrainingTracker


class ReplicatesTracker(TrainingTracker):
    """The children are logged at the end, from their folders, since events do not say which seed they are about."""

    def __init__(self, uri: str, job: ReplicatedJob, listener: Listener, register: str | None = None) -> None:
        super().__init__(uri, job, listener, register)
        self._replicated = job

    def __call__(self, event: Event) -> None:
        self.heartbeat(event)

    def _log_training(self, run: MlflowRun, plan: Plan) -> None:
        job = self._replicated
        run.log_settings({}, {"nlo.seeds": ",".join(map(str, job.seeds))})
        for seed, replicate in job.replicates.items():
            replicate.corpus = job.corpus
            child = TrainingTracker(self.uri, replicate, self._listener)
            child.finish(replicate.plan, job.metrics[seed])
            if child.run:
                child.run.log_settings({}, {PARENT: run.id})
                run.client.update_run(child.run.id, name=f"{job.folder.root.name}, seed={seed}")

    def _scores(self, metrics: Metrics) -> tuple[dict[str, float], str | None]:
        """The means, with the ends of their intervals under `low/` and `high/`. They are no single model's."""
        scores: dict[str, float] = {}
        for name, each in metrics["replicates"]["figures"].items():
            mean, margin = each["mean"], each["margin"]
            scores |= {name: mean, f"low/{name}": mean - margin, f"high/{name}": mean + margin}
        return scores, None


def tracker_for(uri: str, job: Job, listener: Listener, register: str | None = None) -> TrainingTracker:
    if isinstance(job, ReplicatedJob):
        return ReplicatesTracker(uri, job, listener, register)
    return TrainingTracker(uri, job, listener, register)
