"""Logging an audit's figures as an MLflow run, with a child run for each defence."""

from nlo_core.evaluation.audit.findings import MEASURES, Findings
from nlo_core.events import Listener
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location
from ray_jobs.tracking import store
from ray_jobs.tracking.mlflow_run import MlflowRun, RunLogger


class AuditTracker(RunLogger):
    def __init__(self, uri: str, name: str, listener: Listener) -> None:
        super().__init__(uri, listener)
        self._name = name

    def open(self) -> MlflowRun:
        self.run = self._new_run(f"audit {self._name}", {})
        return self.run

    def log(self, asked: Flat, found: Findings, page: Location | None) -> str | None:
        """Returns the run's id, unless the store failed. Only the `page` holds any of the user's sentences."""
        with self.surviving_failure("The results are printed all the same."):
            run = self.open()
            run.log_settings(asked)
            for place, row in enumerate(found["rows"]):
                run.log_curve([_figures(row)], f"{row['method']}/" * bool(place))
            for row in found["lengths"]:
                run.log_curve([_figures(row)], f"{row['words']} words/")
            for row in found.get("defences", []):
                child = self._new_run(row["defence"], {"mlflow.parentRunId": run.id})
                child.log_settings(asked | {"defence": row["defence"]})
                child.log_curve([_figures(row)])
                child.end("FINISHED")
            run.client.log_dict(run.id, found, "audit.json")
            if page:
                run.log_file(page)
            run.end("FINISHED")
        return self.run.id if self.run else None

    def _new_run(self, name: str, tags: dict[str, str]) -> MlflowRun:
        client = store.open_store(self.uri)
        created = client.create_run(
            store.experiment_id(client, self.uri), run_name=name, tags=tags | {"nlo.job": "audit"}
        )
        return MlflowRun(client, created.info.run_id)


def _figures(row: Findings) -> dict[str, float]:
    return {"step": 0} | {key: row[key] for key in (*MEASURES, "retrieval") if row.get(key) is not None}
