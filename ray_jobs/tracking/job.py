"""What training jobs and sweeps both log to MLflow: where they came from, their results and their model."""

import shlex
from typing import NamedTuple

from nlo_core.corpus.reading.source import Source
from nlo_core.errors import RunFailedError
from nlo_core.evaluation.report import REPORT_FILES
from nlo_core.evaluation.report.figures import Metrics, figures_of
from nlo_core.events import Event, Listener, Notice
from nlo_core.pipeline.driver import Job, Tracker
from nlo_core.pipeline.plan import Plan
from nlo_core.settings.key import digest
from nlo_core.storage.lease import LeaseLostError
from nlo_core.storage.model_folder import ModelFolder
from ray_jobs.tracking import links, logged_model, provenance, store
from ray_jobs.tracking.mlflow_run import MlflowRun, RunLogger

PARTS = "nlo.parts"
"""The tag of a finished run that has a hash of its model's stages' keys."""


class Logged(NamedTuple):
    """Where in MLflow a job's results are."""

    uri: str
    run_id: str
    model: str | None
    registered: str | None
    """The model's address in the registry, if it was asked to be registered and that worked."""
    link: str | None
    """The address of the run's table in the store's UI, if the store is a server."""


def require_registered(name: str | None, logged: Logged | None) -> None:
    """Whatever waits for a model in the registry must not take a job that put none there for a success."""
    if name and not (logged and logged.registered):
        raise RunFailedError(f"The model is trained, but was not registered as {name}. Repeat the command.")


class JobTracker(RunLogger, Tracker):
    def __init__(self, uri: str, job: Job, listener: Listener, register: str | None = None) -> None:
        """`register` is the name that the model is to have in MLflow's registry."""
        super().__init__(uri, listener)
        self._job, self._register = job, register
        self._model: str | None = None
        self._registered: str | None = None
        self._link: str | None = None

    def __call__(self, event: Event) -> None:
        self.heartbeat(event)

    def logged_run(self) -> Logged | None:
        """`None` if the results were not logged."""
        if self.run is None:
            return None
        return Logged(store.without_password(self.uri), self.run.id, self._model, self._registered, self._link)

    def _origin_tags(self) -> dict[str, str]:
        plan = self._job.plan
        return provenance.code_tags() | {
            logged_model.FOLDER: str(self._job.folder.root),
            "nlo.corpus": ", ".join(plan.survey.names)[:1000],
            links.CORPUS_DIGEST: provenance.corpus_digest(plan),
        }

    def _log_corpus(self, run: MlflowRun) -> None:
        job = self._job
        source = job.corpus.text if job.corpus and not job.plan.spec.reference else None
        run.client.log_inputs(run.id, [provenance.corpus_dataset(job.plan, source)])

    def _log_results(self, run: MlflowRun, plan: Plan, metrics: Metrics, trained_in: str, step: int = 0) -> None:
        """Log the model under the run that it was `trained_in`, and the scores, tables and report under this one."""
        reference = provenance.reference_dataset(plan, self._reference_source())
        run.client.log_inputs(run.id, [reference])
        self._log_model(run, plan, trained_in)
        outside = dict.fromkeys(row["system"] for row in metrics["rows"] if row["outside_data"])
        tags = {
            PARTS: parts_digest(plan),
            logged_model.MODEL: self._model,
            "nlo.outside_data": ", ".join(outside) or None,
        }
        run.log_settings({}, tags)
        scores, model_id = self._scores(metrics)
        run.log_scores(scores, step, model_id, reference.dataset)
        run.log_curve([{"step": step} | {f"seconds/{name}": took for name, took in metrics["seconds"].items()}])
        run.log_table("scores.json", metrics["rows"])
        run.log_table("samples.json", metrics["samples"])
        for name in REPORT_FILES:
            run.log_file(self._job.report / name)
        run.client.log_text(run.id, plan.settings.to_yaml(), self._job.folder.config.name)
        if store.is_server(self.uri):
            page = links.runs_page(run.client, run.client.get_run(run.id).info.experiment_id, run.id)
            self._link = f"{store.without_password(self.uri).rstrip('/')}/{page}"

    def _scores(self, metrics: Metrics) -> tuple[dict[str, float], str | None]:
        """The scores to log, and the id of the logged model that they are about."""
        return figures_of(metrics), self._model and self._model.removeprefix("models:/")

    def _reference_source(self) -> Source | None:
        if (corpus := self._job.corpus) is None:
            return None
        return corpus.text if self._job.plan.spec.reference else corpus.reference

    def _log_model(self, run: MlflowRun, plan: Plan, trained_in: str) -> None:
        """A model may be too large for a store that takes the scores, so its failure does not hold those up."""
        folder = self._job.folder
        try:
            used = {
                key: value for key, value in provenance.used_settings(plan).items() if not key.startswith("compute.")
            }
            self._model = logged_model.log_model(run.client, ModelFolder.open(folder.root), folder, trained_in, used)
            if self._register:
                self._registered = logged_model.register(run.client, self._model, self._register)
        except LeaseLostError:
            raise
        except Exception as error:  # MLflow lets the errors of databases, HTTP and artifact stores through
            failure, later = store.describe_failure(error, self.uri), shlex.join(["nlo", "log-model", str(folder.root)])
            what = "register" if self._model else "log"
            self._listener(Notice(f"Cannot {what} the model at {failure}. Try again with `{later}`.", warning=True))


def parts_digest(plan: Plan) -> str:
    return digest({name: stage.key for name, stage in plan.parts().items()})
