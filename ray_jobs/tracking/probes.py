"""Logging what a probe found, as an MLflow run of its own."""

import re
from collections.abc import Iterator

from nlo_core.evaluation.probes.job import Findings
from nlo_core.events import Listener
from nlo_core.settings.flat import Flat
from ray_jobs.tracking import store
from ray_jobs.tracking.mlflow_run import MlflowRun, RunLogger


class ProbeTracker(RunLogger):
    def __init__(self, uri: str, folder: str, findings: Findings, listener: Listener) -> None:
        super().__init__(uri, listener)
        self._folder, self._findings = folder, findings

    def open(self) -> MlflowRun:
        client, name = store.open_store(self.uri), f"probe {self._findings['encoder']}"
        tags = {"nlo.folder": self._folder, "nlo.job": "probe"}
        created = client.create_run(store.experiment_id(client, self.uri), run_name=name, tags=tags)
        self.run = MlflowRun(client, created.info.run_id)
        return self.run

    def log(self, asked: Flat) -> str | None:
        """Returns the run's id, unless the store failed."""
        with self.surviving_failure("The results are printed all the same."):
            run = self.open()
            run.log_settings(asked | {"encoder": self._findings["encoder"]})
            scores = {re.sub(r"[^\w/ -]", "_", name): value for name, value in self._scores() if value is not None}
            run.log_curve([scores | {"step": 0}])
            run.client.log_dict(run.id, self._findings, "probe.json")
            run.end("FINISHED")
        return self.run.id if self.run else None

    def _scores(self) -> Iterator[tuple[str, float | None]]:
        glue = self._findings.get("glue", {})
        yield "sentences_a_second", glue.get("sentences_a_second")
        for row in glue.get("rows", []):
            yield from ((f"glue/{row['task']}/{metric}", value) for metric, value in row["scores"].items())
        for row in self._findings.get("analogies", {}).get("rows", []):
            section = row["section"].replace("/", "_")[:100]
            yield from ((f"analogies/{section}/{key}", row[key]) for key in ("accuracy", "coverage"))
